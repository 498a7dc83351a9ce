package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/reconciler/work"
)

// freshenPoll is how often a turn looks whether its synced Secrets have been read again.
const freshenPoll = 25 * time.Millisecond

// A turn decides what to do about one assessment, and does it.
type turn struct {
	*assessment
	now time.Time
	// causes and subjects are those of the latest pods, which only a restart will replace.
	causes   []audit.Reference
	subjects []string
	// again is when time alone may call for another turn.
	again time.Duration
}

func (t *turn) take(ctx context.Context) (time.Duration, error) {
	t.notice()
	own := standing{changed: t.changed, replicas: t.workload.replicas, subjects: t.subjects, last: t.last}
	t.weighLastRestart(&own)
	status := t.consider(&own)

	var err error
	v := t.pacer.submit(t.key, own)
	t.confirming = t.confirming && v.decision == proceed
	switch v.decision {
	case proceed:
		if !t.confirm() {
			return t.again, nil
		}
		if err = t.restart(ctx, v.trial); err == nil {
			status = state{name: restarting}
		}
	case awaitSlot:
		status = state{waiting, fmt.Sprintf("%d other restarts are in flight", t.settings.MaxConcurrent)}
	case awaitTrial:
		status = state{waiting, fmt.Sprintf("the %s is trying the new value first", v.by)}
	case hold:
		status = state{held, fmt.Sprintf("the %s has not been healthy since it got the new value: correct the value, "+
			"or let this one go on with 'keyferry release', which sets the annotation %s", v.by, v1alpha1.ReleaseAnnotation)}
	case undecided:
		if own.due {
			return t.again, nil
		}
	}
	t.report(status)
	err = errors.Join(err, t.unblock(ctx), t.markPods(ctx, status))
	return t.again, err
}

func (t *turn) recheckAt(at time.Time) {
	if wait := at.Sub(t.now) + time.Millisecond; at.After(t.now) && (t.again == 0 || wait < t.again) {
		t.again = wait
	}
}

// hasPassed also arranges a turn for when it has.
func (t *turn) hasPassed(at time.Time) bool {
	t.recheckAt(at)
	return !t.now.Before(at)
}

func (t *turn) hasPod(matches func(finding) bool) bool {
	return slices.ContainsFunc(t.findings, matches)
}

// isBehind reports whether the workload's controller, or the mirror, is yet to catch up with its spec.
func (t *turn) isBehind() bool { return t.workload.observed < max(t.workload.Generation, t.generation) }

func (t *turn) isUnreadable() bool {
	return t.hasPod(func(f finding) bool { return f.latest && f.failure != nil })
}

// notice notes when the values changed, and when that left the workload stale.
func (t *turn) notice() {
	for _, f := range t.findings {
		if f.latest && t.workload.Generation >= t.generation {
			t.causes, t.subjects = addCauses(t.causes, f.causes...), addSubjects(t.subjects, f.subjects...)
		}
	}
	if change := t.change(); change != "" && change != t.present && !t.isUnreadable() {
		t.present, t.changed = change, t.now
		if change != t.last.Change {
			t.last.Change = "" // A return to those values is then another change.
		}
	}
	switch {
	case len(t.causes) == 0:
		t.noticed = time.Time{}
		if !t.isUnreadable() && !t.hasPod(finding.isStale) {
			t.spentRelease = t.workload.release // One left over must not skip a later trial.
		}
	case t.noticed.IsZero():
		t.noticed = t.now
	}
}

// consider goes through all that is the workload's own reason not to restart, and makes it due if there is none.
func (t *turn) consider(own *standing) state {
	switch {
	case t.isUnreadable():
		t.recheckAt(t.now.Add(work.FailureRetry))
		return state{name: unknown}
	case len(t.causes) == 0 && !t.hasPod(finding.isStale) && !own.inFlight:
		return state{name: current}
	case len(t.causes) == 0 && !t.staleSince.IsZero() && t.hasPassed(work.Latest(t.staleSince, t.last.Time).Add(t.settings.Timeout)):
		return state{pending, fmt.Sprintf("its rollout has not finished in %s: see why its new pods are not ready", t.settings.Timeout)}
	case len(t.causes) == 0:
		return state{name: restarting}
	case !t.hasPassed(t.noticed.Add(t.settings.Settle)):
		return state{name: stale}
	case t.workload.blocked != "":
		return state{pending, t.workload.blocked}
	case t.hasPod(func(f finding) bool { return f.optedOut }):
		return state{pending, "it has on-change: ignore, so restart it yourself"}
	case t.isBehind():
		return state{name: stale}
	case t.last.Change == t.present && !t.wasMisled():
		return state{pending, "it has been restarted for this change, in vain: check that nothing undoes the annotation " + noteAnnotation + ", and restart it yourself"}
	}
	released := t.workload.release != "" && t.workload.release != t.spentRelease
	unhealthy := t.isUnhealthy()
	own.skipsTrials = released || unhealthy || own.open && t.last.Trial
	if rested := t.last.Time.Add(t.pause()); !released && !t.hasPassed(rested) {
		return state{deferred, "its values keep changing, so its next restart is not before " + rested.UTC().Format(time.RFC3339)}
	}
	if !released && !unhealthy && !t.settings.Window.isOpen(t.now) {
		t.recheckAt(t.now.Truncate(time.Minute).Add(time.Minute))
		return state{deferred, "the maintenance window is " + t.settings.Window.String()}
	}
	own.due = t.hasPassed(t.retryAt)
	return state{name: stale}
}

// wasMisled reports whether a pod since the last restart met an outage or an edit. Another restart can mend that.
func (t *turn) wasMisled() bool {
	return t.hasPod(func(f finding) bool { return f.latest && f.isStale() && f.misled && !t.predatesRestart(f) })
}

func (t *turn) predatesRestart(f finding) bool {
	return f.CreationTimestamp.Time.Before(t.last.Time.Truncate(time.Second))
}

// confirm has everything that the workload uses read again, just before it restarts. So changes that
// land together cause one restart, and none is let through for a value that has since been replaced.
func (t *turn) confirm() (done bool) {
	if !t.confirming {
		t.confirming, t.confirmAt = true, t.now
		t.wake()
		return false
	}
	done = t.hasPassed(t.visible)
	for name, secret := range t.secrets {
		if secret != nil && !t.synced.Freshen(t.key.namespace, name, t.confirmAt) {
			t.recheckAt(t.now.Add(freshenPoll))
			done = false
		}
	}
	// A Secret may have been written between the assessment and now, so it takes one more.
	if done && !t.confirmed.Equal(t.confirmAt) {
		t.confirmed = t.confirmAt
		t.wake()
		return false
	}
	return done
}

// isUnhealthy reports whether the old value may be what is wrong, so that waiting would protect nothing.
func (t *turn) isUnhealthy() bool {
	for _, f := range t.findings {
		if f.isStale() && !f.ready {
			t.recheckAt(f.CreationTimestamp.Add(startGrace))
		}
	}
	return !t.hasPod(func(f finding) bool { return f.ready }) || t.hasPod(func(f finding) bool { return f.isStale() && f.isUnhealthy(t.now) })
}
