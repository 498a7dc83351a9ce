// Package keeper renews issued values for as long as anything holds them, and then revokes them.
package keeper

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/reconciler/work"
)

const (
	// batch lets one step cover several changes of a Secret's pods.
	batch = 100 * time.Millisecond
	// callsAtOnce is for each namespace at each source, so that a slow database or a silent store holds up no other.
	callsAtOnce = 8
	// keepFailure is how long the count of a holder's failed issues outlasts the last.
	keepFailure = 2 * time.Minute
)

// Holders know who has which value.
type Holders interface {
	// Released returns from when nothing holds a value, which may be yet to come, or zero while something may.
	Released(ctx context.Context, record *v1alpha1.IssueRecord, value v1alpha1.IssuedValue) (time.Time, error)
	// RecordChanged is told of each change to a holder's record.
	RecordChanged(holder v1alpha1.Holder)
	// OnHolder sets whom to tell when Released may give another answer.
	OnHolder(changed func(v1alpha1.Holder))
}

// A Keeper works for one term of leadership, and starts it knowing nothing that is not in the cluster.
type Keeper struct {
	*work.Term
	holders Holders
	loop    *work.Loop[v1alpha1.Holder]
	slots   *fair.Semaphores
	// background runs a call to a store, so that no worker waits for one.
	background func(func(context.Context))

	mu sync.Mutex
	// upkeep has that of each holder's values, by ID.
	upkeep map[v1alpha1.Holder]map[string]*upkeep
	// refreshed has when each source was last asked to read again.
	refreshed map[string]time.Time
}

// New returns a Keeper that has queued all that there is, and queues each change until ctx ends.
func New(ctx context.Context, term *work.Term, holders Holders) *Keeper {
	k := &Keeper{
		Term: term, holders: holders, slots: fair.NewSemaphores(callsAtOnce, fair.Unbounded), background: func(call func(context.Context)) { go call(ctx) },
		upkeep: map[v1alpha1.Holder]map[string]*upkeep{}, refreshed: map[string]time.Time{},
	}
	k.loop = work.NewLoop("leases", term.Watchdog, func(holder v1alpha1.Holder) string { return holder.Namespace }, k.step)
	holders.OnHolder(func(holder v1alpha1.Holder) {
		if len(k.Ledger.Cached(holder).Values) > 0 {
			k.loop.AddAfter(holder, batch)
		}
	})
	k.Ledger.Follow(ctx, func(change kube.Change[*v1alpha1.IssueRecord]) {
		holders.RecordChanged(change.Object().Holder)
		k.loop.Add(change.Object().Holder)
	})
	k.Catalog.Sources.Follow(ctx, k.sourceChanged)
	return k
}

// Queue is that of the holders.
func (k *Keeper) Queue() work.Queue { return k.loop }

// Run works until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	defer work.Measure(k.measure, issuedValues)()
	k.loop.Run(ctx)
}

// sourceChanged has a source's leases looked at again along with its secrets.
func (k *Keeper) sourceChanged(change kube.Change[*v1alpha1.SecretSource]) {
	before, after := change.Before, change.After
	if before == nil || after == nil || before.Annotations[v1alpha1.RefreshAnnotation] == after.Annotations[v1alpha1.RefreshAnnotation] {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.refreshed[after.Name] = time.Now()
	for holder := range k.upkeep {
		k.loop.Add(holder)
	}
}

// step brings one record up to date, and starts the calls that are due.
func (k *Keeper) step(ctx context.Context, holder v1alpha1.Holder) (again time.Duration, err error) {
	cached := k.Ledger.Cached(holder)
	next, wake, doubt := k.decide(ctx, cached, time.Now())
	isEmpty := cached.ResourceVersion != "" && len(next.Values) == 0 && next.Failure == nil
	if !isEmpty && equality.Semantic.DeepEqual(cached, next) {
		k.markShown(holder)
		k.loop.Answered(holder)
		if wake = leases.Earliest(wake, k.startCalls(cached)); !wake.IsZero() {
			again = max(time.Until(wake), 0) + time.Millisecond
		}
		return again, doubt
	}
	if isEmpty {
		err = k.Cluster.Delete(ctx, cached, client.Preconditions{UID: &cached.UID, ResourceVersion: &cached.ResourceVersion})
	} else {
		err = k.Cluster.Update(ctx, next)
	}
	if err == nil { // Its echo brings the next step.
		k.announce(cached, next)
	} else { // Renewals go on whatever cannot be written.
		k.startCalls(cached)
	}
	return 0, client.IgnoreNotFound(err)
}

// decide returns the record as it should be, and when time alone may change that. A value that is in doubt counts as held.
func (k *Keeper) decide(ctx context.Context, record *v1alpha1.IssueRecord, now time.Time) (next *v1alpha1.IssueRecord, wake time.Time, doubt error) {
	next = record.DeepCopy()
	next.Values = nil
	for _, value := range record.Values {
		var released time.Time
		switch value.State {
		case v1alpha1.Issuing:
			released = value.IssueTime.Add(leases.IssueTimeout)
		case v1alpha1.Live, v1alpha1.Ended:
			var err error
			if released, err = k.holders.Released(ctx, record, value); err != nil {
				released, doubt = time.Time{}, err
			}
		default:
		}
		if value, kept := advance(value, k.upkeepOf(record.Holder, value.ID), released, now); kept {
			next.Values = append(next.Values, value)
			wake = leases.Earliest(wake, ahead(released, now), ahead(value.EndTime.Time, now))
		}
	}
	if failure := next.Failure; failure != nil {
		if wake = leases.Earliest(wake, failure.RetryTime.Add(keepFailure)); now.After(failure.RetryTime.Add(keepFailure)) {
			next.Failure = nil
		}
	}
	return next, wake, doubt
}

func ahead(t, now time.Time) time.Time {
	if t.After(now) {
		return t
	}
	return time.Time{}
}
