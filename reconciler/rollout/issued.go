package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/reconciler/usage"
	"github.com/keyferry/keyferry/resolve/expr"
)

// slowRollout is how long a rollout may leave a pod with a value that is about to end before that is reported.
const slowRollout = 30 * time.Second

func (p *pod) holder() v1alpha1.Holder {
	return v1alpha1.Holder{Kind: v1alpha1.PodHolder, Namespace: p.Namespace, Name: p.Name, UID: p.UID}
}

func issuedIn(receipt string) []string {
	parsed, _ := payload.ParseReceipt(receipt)
	_, issued := payload.SplitDigest(parsed.Digest)
	return issued
}

// observeIssued goes by the pod's record, so that a value is replaced in time even if nothing else can be read.
func (o *observation) observeIssued(ctx context.Context, p *observedPod, v *values, restart decide.Remedy) error {
	held := issuedIn(p.cached.injection.Receipt)
	if receipt := o.roller.informers.receipts.Get(o.key.Namespace, string(p.cached.UID)); receipt != nil {
		held = append(held, issuedIn(receipt.files)...)
	}
	if v.plan == nil || len(held) == 0 && (v.snapshot == nil || len(v.snapshot.Grants()) == 0) {
		return nil
	}
	record, err := o.roller.Ledger.Covering(ctx, p.cached.holder(), held)
	if err != nil {
		return err
	}
	replaceable, seen := v.plan.Replaceable(p.cached.injection.OneOff), map[expr.Reference]bool{}
	issuerAnswers := v.snapshot != nil
	for _, ref := range v.plan.References() {
		value := leases.Among(record, held, ref)
		if value == nil && (v.snapshot == nil || !v.snapshot.IsIssued(ref)) {
			continue
		}
		issuerAnswers = issuerAnswers && v.snapshot.IsIssued(ref)
		change := o.change([]string{ref.Whole().String()}, "end")
		if p.present = append(p.present, change); value == nil && !slices.ContainsFunc(held, func(id string) bool { return leases.Find(record, id) == nil }) {
			continue // It has yet to get one, or its sidecar to say which.
		}
		remedy := restart
		if replaceable(ref) {
			remedy = decide.UnderWay
		}
		schedule := o.holdsIssued(p, useKey{reference: ref.String()}, ref.Whole().String(), value, remedy)
		if leases.HasCome(schedule.Due, o.now) && !seen[ref.Whole()] {
			seen[ref.Whole()] = true
			stale := p.lacks(change, remedy, ignored, audit.Reference{Reference: ref.Whole().String()})
			stale.Cause, stale.End = describeEnd(ref.Whole().String(), value, o.now), o.end(schedule)
		}
	}
	p.MayFallBack = issuerAnswers && providers.ClassOf(v.err).IsOutage()
	return nil
}

// observeIssuedIn returns the schedule of the values that a container has of a synced Secret.
func (o *observation) observeIssuedIn(ctx context.Context, p *observedPod, use usage.Use, followed *object, h held, remedy decide.Remedy) (first leases.Schedule, _ error) {
	if followed.synced == nil {
		return first, nil
	}
	if followed.synced.Kept {
		remedy = decide.Reported
	}
	holder := o.roller.syncer.Holder(o.key.Namespace, use.Object.Name)
	record, err := o.roller.Ledger.Covering(ctx, holder, h.Issued)
	if err != nil {
		return first, err
	}
	for _, value := range record.Values {
		if !h.isKnown() && p.cached.couldHave(value) {
			first = first.Or(leases.ScheduleOf(&value))
		}
	}
	for _, id := range h.Issued {
		value, name := leases.Find(record, id), "a value in "+use.Object.String()
		if value != nil {
			name = value.Reference
		}
		first = first.Or(o.holdsIssued(p, useKey{use.Object.Name, name}, name, value, remedy))
		for _, ref := range followed.origins(use.Key) {
			if value != nil && ref.Whole().String() == value.Reference {
				o.endsBy(useKey{use.Object.Name, ref.String()}, value)
			}
		}
	}
	o.next = decide.Earliest(o.now, o.next, first.Due)
	return first, nil
}

// holdsIssued notes what follows for a pod from one value. That is nil if it is on no record.
func (o *observation) holdsIssued(p *observedPod, use useKey, name string, value *v1alpha1.IssuedValue, remedy decide.Remedy) leases.Schedule {
	schedule := leases.ScheduleOf(value)
	o.next = decide.Earliest(o.now, o.next, schedule.Due, schedule.Urgent, schedule.Ends)
	if value != nil {
		o.endsBy(use, value)
	}
	byHand := remedy == decide.Reported || remedy == decide.Restart && o.workload.blocked != ""
	switch {
	case leases.HasCome(schedule.Ends, o.now):
		p.Expired = cmp.Or(p.Expired, "the pod "+p.Name+" needs a new value, since "+describeEnd(name, value, o.now))
	case byHand && !schedule.Ends.IsZero() && (leases.HasCome(schedule.Due, o.now) || o.runsUntil(p.cached).After(schedule.Ends)):
		p.outlives = fmt.Sprintf("%s, and keyferry will not replace it in this pod: replace the pod before that, or have it take the value as a file with on-change: reload.",
			describeEnd(name, value, o.now))
	case !p.Latest && remedy == decide.Restart && leases.HasCome(schedule.Urgent, o.now):
		slow := cmp.Or(o.tracked.staleSince, o.now).Add(slowRollout)
		if o.next = decide.Earliest(o.now, o.next, slow); !o.now.Before(slow) {
			p.outlives = describeEnd(name, value, o.now) + ", and the rollout has yet to replace this pod: see why its new pods are not ready."
		}
	}
	if value != nil && value.State == v1alpha1.Live && value.Message != "" {
		p.has(v1alpha1.Unknown, "NotRenewed", name+": "+value.Message)
	}
	return schedule
}

func (o *observation) endsBy(use useKey, value *v1alpha1.IssuedValue) {
	if ends := leases.EndOf(value); !ends.IsZero() {
		o.ends[use] = leases.Earliest(o.ends[use], ends)
	}
}

func (o *observation) firstEnd(use useKey) *metav1.Time {
	if ends, found := o.ends[use]; found {
		return &metav1.Time{Time: ends}
	}
	return nil
}

// runsUntil is zero for a pod that may end at any time.
func (o *observation) runsUntil(p *pod) time.Time {
	if limit := leases.Earliest(p.stopsAt, o.workload.stopsAt); !limit.IsZero() || !p.restartsAlways || kindOf(o.key) != podKind {
		return limit
	}
	return o.now.AddDate(100, 0, 0)
}

// end is empty until a value is due. Its deadline leaves a rollout its whole time, where the value lives long enough for that.
func (o *observation) end(schedule leases.Schedule) decide.End {
	if !leases.HasCome(schedule.Due, o.now) {
		return decide.End{}
	}
	return decide.End{
		Deadline: leases.Earliest(schedule.Urgent, schedule.Ends.Add(-o.roller.settings.Timeout)), LastCall: schedule.Urgent, Lost: schedule.Ends.Equal(leases.Already),
	}
}

// rotated is the end of a value that the store has replaced by itself.
var rotated = decide.End{Deadline: leases.Already, LastCall: leases.Already}

func describeEnd(name string, value *v1alpha1.IssuedValue, now time.Time) string {
	switch {
	case value == nil:
		return name + " has lost its IssueRecord, so nothing renews it"
	case value.State != v1alpha1.Live:
		return name + " has ended (" + cmp.Or(value.Message, "it is being revoked") + ")"
	case leases.HasCome(leases.EndOf(value), now):
		return name + " ended at " + leases.EndOf(value).UTC().Format(time.RFC3339)
	default:
		return name + " ends at " + leases.EndOf(value).UTC().Format(time.RFC3339)
	}
}
