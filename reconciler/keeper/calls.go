package keeper

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
)

const (
	// minPause and maxPause bound the time between calls that do not settle the matter.
	minPause, maxPause = 250 * time.Millisecond, 30 * time.Second
	// blindPause is the most after a failure, if it is not known how long the lease has left.
	blindPause = 3 * time.Second
	// minRenewal is the least time between two renewals, and the least that one is given.
	minRenewal = 2 * time.Second
	// overdue is how late a look at a lease may be before its namespace is left out of ReadTimes.
	overdue = 30 * time.Second
)

func (k *Keeper) upkeepOf(holder v1alpha1.Holder, id string) upkeep {
	k.mu.Lock()
	defer k.mu.Unlock()
	if u := k.upkeep[holder][id]; u != nil {
		return *u
	}
	return upkeep{}
}

// markShown is for a holder whose record says all that is known.
func (k *Keeper) markShown(holder v1alpha1.Holder) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, u := range k.upkeep[holder] {
		u.shown = u.seen
	}
}

// startCalls goes by what is on record, so that a value is never revoked while it could still be handed out. It returns when the next call is due.
func (k *Keeper) startCalls(record *v1alpha1.IssueRecord) (wake time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, holder, present := time.Now(), record.Holder, map[string]*upkeep{}
	for _, value := range record.Values {
		revoking := value.State == v1alpha1.Revoking || value.State == v1alpha1.NotRevoked
		if value.Lease == nil || value.State != v1alpha1.Live && !revoking {
			continue
		}
		u := k.upkeep[holder][value.ID]
		if u == nil || u.revoking != revoking {
			u = &upkeep{revoking: revoking}
		}
		present[value.ID] = u
		if at, needed := k.nextCall(value, u); u.busy || !needed {
			continue
		} else if at.After(now) {
			wake = leases.Earliest(wake, at)
			continue
		}
		u.busy = true
		before := *u
		k.background(func(ctx context.Context) {
			after := k.call(ctx, holder, value, before)
			k.mu.Lock()
			after.busy, after.shown = false, u.shown
			*u = after
			k.mu.Unlock()
			k.loop.Add(holder)
		})
	}
	if k.upkeep[holder] = present; len(present) == 0 {
		delete(k.upkeep, holder)
	}
	return wake
}

// nextCall needs mu held.
func (k *Keeper) nextCall(value v1alpha1.IssuedValue, u *upkeep) (at time.Time, needed bool) {
	switch {
	case u.began.IsZero():
		return at, true
	case u.failures > 0:
		pause := min(minPause<<min(u.failures-1, 16), maxPause)
		if left := u.term.Until.Sub(u.began); left > 0 {
			pause = min(pause, max(left/8, minPause)) // The nearer its end, the sooner it is tried again.
		} else if u.err != nil {
			pause = min(pause, blindPause)
		}
		return u.began.Add(pause), true
	case value.Leased:
		return leases.Earliest(u.renewAt, k.lookAt(value, u.seen), ahead(value.EndTime.Add(slack), u.began)), true
	default:
		return u.renewAt, !u.renewAt.IsZero()
	}
}

// lookAt is when a lease must be known to work again, as a secret must be read again. It needs mu held.
func (k *Keeper) lookAt(value v1alpha1.IssuedValue, seen time.Time) time.Time {
	source := leases.SourceOf(value)
	if refreshed := k.refreshed[source]; seen.Before(refreshed) {
		return refreshed
	}
	return seen.Add(max(k.Catalog.Summary(source).RefreshInterval, time.Second) / 10 * 9)
}

// call makes the one that is due, and returns what is then known.
func (k *Keeper) call(ctx context.Context, holder v1alpha1.Holder, value v1alpha1.IssuedValue, u upkeep) upkeep {
	source := leases.SourceOf(value)
	leave, err := k.slots.Take(ctx, source+"/"+holder.Namespace)
	if err != nil {
		return u
	}
	defer leave()
	u.began = time.Now()
	lease, err := leases.Open(k.DigestKey, holder, value)
	switch {
	case err != nil:
		u.err = err
	case u.revoking:
		u.gone, u.err = k.revoke(ctx, source, lease, &u)
	default:
		u.err = k.renew(ctx, holder, value, lease, &u)
	}
	if u.failures++; u.err == nil && !u.revoking {
		u.failures, u.seen = 0, u.began
	}
	return u
}

// revoke asks after the value even if the store refuses, since it may be gone all the same.
func (k *Keeper) revoke(ctx context.Context, source string, lease providers.Lease, u *upkeep) (gone bool, _ error) {
	_, refusal := resolve.OnLease(ctx, k.Catalog.Resolver, source, leases.Revoke, lease)
	if lease.ID == "" || providers.ClassOf(refusal).IsOutage() {
		return refusal == nil, refusal
	}
	u.revoked = leases.Earliest(u.revoked, u.began)
	survives, err := resolve.OnLease(ctx, k.Catalog.Resolver, source, providers.Issuer.Survives, lease)
	if err == nil && !survives {
		return true, nil
	}
	return false, cmp.Or(refusal, err)
}

// renew only looks at a lease until a third of its term has passed. That of an earlier leader is not known, so it is renewed at once.
func (k *Keeper) renew(ctx context.Context, holder v1alpha1.Holder, value v1alpha1.IssuedValue, lease providers.Lease, u *upkeep) error {
	ask := func(method resolve.LeaseMethod[providers.Term]) (providers.Term, error) {
		ctx := ctx
		if left := time.Until(u.term.Until); left > 0 { // A call that hangs must leave time for another.
			bounded, cancel := context.WithTimeout(ctx, max(left/3, minRenewal))
			defer cancel()
			ctx = bounded
		}
		return resolve.OnLease(ctx, k.Catalog.Resolver, leases.SourceOf(value), method, lease)
	}
	due := leases.HasCome(u.renewAt, u.began) || u.seen.IsZero() && (value.IssueTime.Time.Before(k.Began) || u.failures > 0)
	method := providers.Issuer.Look
	if due {
		method = providers.Issuer.Renew
	}
	term, err := ask(method)
	if err != nil {
		// A store that answers, but has refused several times and for half of the time that there was, is not going to renew it.
		if due && !isGone(err) && u.failures >= 3 && u.began.Sub(u.renewAt) > u.term.Until.Sub(u.began) {
			if term, failure := ask(providers.Issuer.Look); failure == nil {
				if u.term, u.renewAt = term, leases.Earliest(u.renewAt, u.began); u.began.Sub(u.renewAt) > term.Until.Sub(u.began) {
					u.stops = leases.Earliest(u.stops, term.Until)
				}
			}
		}
		return err
	}
	if u.term, u.stops = term, (time.Time{}); due || u.seen.IsZero() {
		if u.renewAt = (time.Time{}); !term.Until.IsZero() {
			u.renewAt = u.began.Add(max(wait.Jitter(term.Until.Sub(u.began)*3/10, 1.0/9), minRenewal/2))
		}
	}
	if due && value.Leased {
		k.Audit.Write(leases.AuditLine(audit.Renewal, work.Actor, holder, value))
	}
	return nil
}

// ReadTimes is as the resolver's, for the leases: one that the store has revoked is as stale as a secret that has changed.
func (k *Keeper) ReadTimes() (since map[string]time.Time, behind []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	since, late, now := map[string]time.Time{}, map[string]bool{}, time.Now()
	for _, record := range k.Ledger.List() {
		for _, value := range record.Values {
			if value.State != v1alpha1.Live || !value.Leased || value.Message != "" {
				continue
			}
			seen, source := value.IssueTime.Time, leases.SourceOf(value)
			if u := k.upkeep[record.Holder][value.ID]; u != nil {
				seen = work.Latest(seen, u.shown)
			}
			if now.Sub(k.lookAt(value, seen)) > overdue {
				late[record.Holder.Namespace] = true
			} else {
				since[source] = leases.Earliest(since[source], seen)
			}
		}
	}
	return since, slices.Collect(maps.Keys(late))
}
