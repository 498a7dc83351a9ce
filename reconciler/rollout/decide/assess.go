package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
)

const (
	// downFor is how long pods must be unready to count as down, and startGrace how long one that has never been ready gets on top.
	downFor, startGrace = 10 * time.Second, 20 * time.Second
	// stuckAfter is how long a restart may go without making a pod.
	stuckAfter = 10 * time.Second
	// maxDoublings bounds the backoff at 32 times its setting.
	maxDoublings = 5
	maxRepeats   = 3
	// maxChanges bounds the rotations and subjects of one workload.
	maxChanges = 30
)

// Progress is how a workload has fared since its last update.
type Progress int

// The kinds of progress.
const (
	Idle Progress = iota
	// Stuck means that no new pod could be made, which says nothing of the values.
	Stuck
	Rolling
	// Proving means that all pods are ready, but not yet for long enough.
	Proving
	Steady
	Broken
)

// A Preference orders the workloads that could go first.
type Preference int

// The preferences, best first.
const (
	alreadyBroken Preference = iota
	preferred
	noDowntime
	withDowntime
	refusesPods
	never
)

// A Wait is why a stale workload is not updated now. It ends by Until, if that is known.
type Wait struct {
	Problem
	Until time.Time
	// Trial is the workload that it waits for.
	Trial *v1alpha1.Workload
}

// An Assessment is all that pacing needs to know of a workload.
type Assessment struct {
	// Stale has the changes that any pod lacks, and Present those of all that it uses.
	Stale, Present []Change
	Values         string
	// Unread is set while its values cannot be read. Its rotations then carry on as they were.
	Unread bool

	// Wants is the update that it asks for, which brings the changes in For. It is due unless it has a Wait of its own.
	Wants Remedy
	For   []Change
	Wait  Wait
	// A workload that is released or down waits for no trial.
	Released, Down bool
	Preference     Preference
	Replicas       int32

	Last     Update
	Progress Progress
	// InFlight is set while its restart holds a slot, and Moving while stale pods are being replaced or given new files.
	InFlight, Moving bool
	// Reached is set when a pod has got what the last update was to bring.
	Reached bool

	// Next is when time alone may change any of this.
	Next time.Time
}

// IsDue reports whether only other workloads could keep it from its update.
func (a *Assessment) IsDue() bool { return a.Wants != Reported && a.Wait.Reason == "" }

// Assess decides all that does not depend on other workloads.
func Assess(w *Workload, s Settings, now time.Time) Assessment {
	heard := w.withoutLostPods(now)
	a := Assessment{
		Present: w.Present, Values: w.Values, Released: w.Released || w.isUrgent(now), Replicas: w.Replicas, Last: w.Last,
		Unread: w.hasLatest(func(p Pod) bool { return p.Unreadable }),
		Stale:  w.changes(func(Pod, Stale) bool { return true }),
		Down:   w.isDown(now), Progress: heard.progress(s, now), Next: w.next(s, now),
	}
	a.InFlight = a.Progress == Rolling && now.Before(w.Last.Time.Add(s.Timeout)) && w.Last.isRestart()
	a.Moving = w.hasPod(func(p Pod) bool { return len(p.Stale) > 0 && (p.Terminating || !p.Latest || p.Lacks(UnderWay)) })
	a.Reached = w.hasLatest(func(p Pod) bool { return !p.Unstarted && (!w.Last.isRestart() || !w.predates(p)) })
	a.Last.Trial = w.Last.Trial && a.Progress != Steady // What befalls it later is not the value's doing.
	broken := w.Last.Trial && heard.hasLatest(func(p Pod) bool { return !w.predates(p) && p.isDown(now) || w.isBroken(p, s, now) })
	if !a.Unread || w.isUrgent(now) && !w.hasLatest(func(p Pod) bool { return p.Unreadable && !p.MayFallBack }) {
		a.Wants, a.Wait = w.request(s, a.Down || broken, now)
	}
	a.For = w.changes(func(p Pod, stale Stale) bool {
		return !p.Terminating && (a.Wants == Restart || a.Wants == Reload && stale.Remedy == Reload)
	})
	switch {
	case broken:
		a.Preference = alreadyBroken
	case w.Trial == declaration.Never:
		a.Preference = never
	case w.Refused != "":
		a.Preference = refusesPods
	case w.Trial == declaration.Prefer:
		a.Preference = preferred
	case w.Downtime && a.Wants == Restart:
		a.Preference = withDowntime
	default:
		a.Preference = noDowntime
	}
	return a
}

func (w *Workload) changes(counts func(Pod, Stale) bool) (changes []Change) {
	for _, p := range w.Pods {
		for _, stale := range p.Stale {
			if counts(p, stale) && len(changes) < maxChanges && !lists(changes, stale.Rotation) {
				changes = append(changes, stale.Change)
			}
		}
	}
	return changes
}

func lists(changes []Change, rotation string) bool {
	return slices.ContainsFunc(changes, func(change Change) bool { return change.Rotation == rotation })
}

// request returns the update that the workload needs, and any reason of its own to wait. A reload need not wait for a restart that does.
func (w *Workload) request(s Settings, urgent bool, now time.Time) (Remedy, Wait) {
	wants := w.Needs()
	if settled := w.Noticed.Add(s.Settle); wants != Reported && now.Before(settled) && !w.isUrgent(now) {
		return wants, waitFor(reasonSettling, "", settled)
	}
	if wants != Restart {
		return wants, Wait{}
	}
	wait := w.restartWait(s, urgent, now)
	switch {
	case wait.Reason != "" && wait.Reason != reasonSettling && w.hasPod(func(p Pod) bool { return p.needs(Reload) }):
		return Reload, Wait{}
	case wait.State == v1alpha1.Pending:
		return Reported, wait
	default:
		return Restart, wait
	}
}

func (w *Workload) restartWait(s Settings, urgent bool, now time.Time) Wait {
	repeats, rested := w.repeats(s), w.Last.Time.Add(w.Last.pause(s))
	switch {
	case w.Blocked != "":
		return pending(w.Blocked)
	case w.isFailing(now) && !w.needsRestartFor(isChange):
		return pending("none of its newest pods is ready, so they are evicted as their values end: see why, or roll it back")
	case w.Behind:
		return waitFor(reasonSettling, "", time.Time{})
	case now.Before(w.NotBefore):
		return waitFor(v1alpha1.ReasonBackoff, "the API server has refused its restart, as its events say", w.NotBefore)
	case w.Last.Values == w.Values && !w.hasPod(func(p Pod) bool { return p.needs(Restart) && !w.predates(p) }):
		return pending("it has been restarted for this change, in vain: unless it was rolled back on purpose, check that nothing undoes the annotation " + v1alpha1.RestartAnnotation + ", and restart it yourself")
	case w.Released || w.isUrgent(now) && !w.needsRestartFor(isLoss):
		return Wait{}
	case repeats > maxRepeats:
		return pending(fmt.Sprintf("its new pods have got an old value %d times: see what keeps changing it, and restart it yourself", repeats))
	case now.Before(rested):
		return waitFor(v1alpha1.ReasonBackoff, "its values keep changing", rested)
	case !urgent && !w.isUrgent(now) && !w.Window.IsOpen(now):
		return waitFor(v1alpha1.ReasonWindow, "the maintenance window is "+w.Window.String(), w.Window.Opens(now))
	default:
		return Wait{}
	}
}

func waitFor(reason, message string, until time.Time) Wait {
	return Wait{Problem: Problem{v1alpha1.Stale, reason, message}, Until: until}
}

func pending(message string) Wait {
	return Wait{Problem: Problem{v1alpha1.Pending, v1alpha1.ReasonPending, message}}
}

// predates allows for Kubernetes dropping the fraction of a second.
func (w *Workload) predates(p Pod) bool { return p.Created.Before(w.Last.Time.Truncate(time.Second)) }

// Blocks reports whether an unready pod is in the way of the last restart. Only one from before that is, so none is evicted twice for one change.
func (w *Workload) Blocks(p Pod) bool {
	return p.Lacks(Restart) && !p.Ready && !p.Latest && !p.Terminating && w.predates(p) && !w.Behind && w.Last.Values == w.Values
}

// isFailing reports whether a Deployment's newest revision does not work. A restart would make it the one that a rollback returns to.
func (w *Workload) isFailing(now time.Time) bool {
	return w.Kind == "Deployment" && w.isStuck(now) && !w.hasLatest(func(p Pod) bool { return p.Ready })
}

func (w *Workload) isStuck(now time.Time) bool {
	return w.hasLatest(func(p Pod) bool { return p.isDown(now) && !p.AwaitsSecrets })
}

// Stranded returns the index of a Deployment's pod to evict, or -1: one whose value is about to end, and that no rollout is going to replace.
// Its own ReplicaSet then makes one with a new value. Of those that may be serving, the next waits until that is ready.
func (w *Workload) Stranded(now time.Time) int {
	if w.Behind || w.Blocked != "" || !w.isStuck(now) && w.Refused == "" {
		return -1
	}
	failing, busy := w.isFailing(now), w.hasPod(func(p Pod) bool { return !p.Latest && (p.Terminating || !p.Ready && len(p.Stale) == 0) })
	return slices.IndexFunc(w.Pods, func(p Pod) bool {
		return !p.Terminating && (p.Latest && failing || !p.Latest && !busy) &&
			slices.ContainsFunc(p.Stale, func(s Stale) bool { return s.Remedy == Restart && hasCome(s.LastCall, now) })
	})
}

// repeats is how many restarts in a row, for the present values, have made a stale pod that no outage explains.
func (w *Workload) repeats(s Settings) int {
	if w.Last.Values != w.Values || !w.hasPod(func(p Pod) bool {
		return p.needsRestartFor(isChange) && !p.Fallback && p.Created.Before(w.Last.Time.Add(s.Timeout))
	}) {
		return 0
	}
	return w.Last.Repeats + 1
}

// pause is the least time to the next restart. The second of a run comes at once, since it is often the correction.
func (u Update) pause(s Settings) time.Duration {
	if u.Streak < 1 {
		return 0
	}
	return s.Backoff << min(u.Streak-1, maxDoublings)
}

// NextUpdate returns the record of carrying out what a workload wants.
func NextUpdate(w *Workload, a Assessment, trial bool, s Settings, now time.Time) Update {
	next := Update{Time: now.UTC().Round(0), Subjects: subjectsOf(a.For), Trial: trial}
	if w.Last.Values == w.Values { // It goes on speaking for the values that it was trying.
		next.Subjects = append(next.Subjects, w.Last.Subjects...)
	}
	slices.Sort(next.Subjects)
	next.Subjects = slices.Compact(next.Subjects)
	next.Subjects = next.Subjects[:min(len(next.Subjects), maxChanges)]
	if a.Wants == Restart {
		next.Values, next.Repeats, next.Unpaced = w.Values, w.repeats(s), a.Released
		if w.Last.isRestart() && (w.needsRestartFor(isChange) || w.needsRestartFor(isLoss)) && now.Sub(w.Last.Time) <= 2*w.Last.pause(s)+4*s.Backoff {
			next.Streak = w.Last.Streak + 1
		}
	}
	return next
}
