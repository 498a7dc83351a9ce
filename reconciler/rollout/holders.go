package rollout

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/reconciler/usage"
	"github.com/keyferry/keyferry/reconciler/work"
)

// OnHolder sets whom to tell when Released may give another answer.
func (r *Roller) OnHolder(changed func(v1alpha1.Holder)) { r.holderChanged.Store(&changed) }

func (r *Roller) tellOf(holder v1alpha1.Holder) {
	if changed := r.holderChanged.Load(); changed != nil {
		(*changed)(holder)
	}
}

// tellOfPod names the holders whose values a pod may have.
func (r *Roller) tellOfPod(p *pod) {
	if p.injection != nil {
		r.tellOf(p.holder())
	}
	for _, use := range p.usesUnder(p.policy) {
		if use.Object.Kind == declaration.Secret {
			r.tellOf(r.syncer.Holder(p.Namespace, use.Object.Name))
		}
	}
}

// RecordChanged queues whatever has a holder's values.
func (r *Roller) RecordChanged(holder v1alpha1.Holder) {
	if holder.Kind == v1alpha1.PodHolder {
		r.podChanged(r.informers.pods.Get(holder.Namespace, holder.Name))
	} else {
		r.syncer.Recheck(holder.Namespace, holder.Name)
	}
}

// Released returns from when nothing holds an issued value, or zero while something may.
func (r *Roller) Released(ctx context.Context, record *v1alpha1.IssueRecord, value v1alpha1.IssuedValue) (time.Time, error) {
	if record.Holder.Kind == v1alpha1.PodHolder {
		return r.releasedByPod(ctx, record, value)
	}
	return r.releasedBySecret(record, value)
}

func (r *Roller) releasedByPod(ctx context.Context, record *v1alpha1.IssueRecord, value v1alpha1.IssuedValue) (never time.Time, _ error) {
	holder := record.Holder
	p := r.informers.pods.Get(holder.Namespace, holder.Name)
	if p == nil || p.details == nil || p.UID != holder.UID {
		// The cache may be behind, so the API server has the last word. A pod that drains is still there.
		var live corev1.Pod
		if err := r.Cluster.Get(ctx, client.ObjectKey{Namespace: holder.Namespace, Name: holder.Name}, &live); client.IgnoreNotFound(err) != nil {
			return never, err
		} else if err == nil && live.UID == holder.UID && !kube.HasEnded(&live) {
			return never, nil
		}
		return leases.Already, nil
	}
	successor := leases.Newest(record, value.Reference, v1alpha1.Live)
	if successor == nil || successor.ID == value.ID || p.injection == nil || slices.Contains(issuedIn(p.injection.Receipt), value.ID) {
		return never, nil
	}
	since := successor.IssueTime.Time
	if receipt := r.informers.receipts.Get(holder.Namespace, string(holder.UID)); receipt != nil {
		if slices.Contains(append(issuedIn(receipt.files), issuedIn(receipt.sent)...), value.ID) {
			return never, nil
		}
		since = work.Latest(since, receipt.time)
	}
	return since.Add(leases.Grace(value)), nil
}

func (r *Roller) releasedBySecret(record *v1alpha1.IssueRecord, value v1alpha1.IssuedValue) (never time.Time, _ error) {
	holder := record.Holder
	holds, written := r.syncer.Holds(record, value)
	released := leases.Already
	if !written.IsZero() {
		released = written.Add(time.Second + leases.Grace(value))
	}
	if r.syncer.Holder(holder.Namespace, holder.Name) == holder && (holds || slices.ContainsFunc(r.informers.podsUsing(holder.Namespace+"/"+holder.Name), func(p *pod) bool {
		// One that started later than this cannot have it, whatever else is known of it.
		return r.mayHold(p, holder.Name, value, p.couldHave(value) && (written.IsZero() || p.created.Before(released)))
	})) {
		return never, nil
	}
	// A cache that is not in touch with the API server shows nothing to be gone.
	return released, kube.Caches{r.Catalog, r.informers.pods, r.syncer.Caches()}.Synced()
}

// couldHave is for a pod of which it is not known which values it has. Of those that have ended, it keeps no more on record than it started with.
func (p *pod) couldHave(value v1alpha1.IssuedValue) bool {
	return value.State == v1alpha1.Live || value.State == v1alpha1.Ended && slices.ContainsFunc(p.starts, func(s start) bool { return !s.at.Before(value.IssueTime.Time) })
}

// mayHold goes by a pod's record of a Secret, and gives inDoubt where that does not tell.
func (r *Roller) mayHold(p *pod, secret string, value v1alpha1.IssuedValue, inDoubt bool) bool {
	recorded := holdsOf(p.conditions, r.DigestKey)
	return slices.ContainsFunc(p.usesUnder(p.policy), func(use usage.Use) bool {
		if use.Object != (declaration.Object{Kind: declaration.Secret, Name: secret}) {
			return false
		}
		h := recorded.Uses[nameOf(use)]
		restarted := slices.ContainsFunc(p.starts, func(s start) bool { return s.container == use.Container && s.restarts != h.Restarts })
		return slices.Contains(h.Issued, value.ID) || inDoubt && (!h.isKnown() || restarted && use.Way != usage.Volume)
	})
}
