package secretsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/record"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	// orderTimeout allows for an issue that another leader abandoned.
	orderTimeout = 2 * leases.IssueTimeout
	// orderPause is the least time between orders. The ledger says when more is needed.
	orderPause = time.Second
)

// orders are a Secret's issued values, which are obtained in the background.
type orders struct {
	mu   sync.Mutex
	last map[expr.Reference]*order
}

// An order is for one reference. It has a value, or an error, once it has been answered.
type order struct {
	identity string
	value    leases.Value
	err      error
	busy     bool
	retryAt  time.Time
}

// Holder is what the values in a Secret are issued for. Its UID is empty if the namespace is gone.
func (s *Syncer) Holder(namespace, name string) v1alpha1.Holder {
	holder := v1alpha1.Holder{Kind: v1alpha1.SecretHolder, Namespace: namespace, Name: name}
	if found := s.Catalog.Namespaces.Get("", namespace); found != nil {
		holder.UID = found.UID
	}
	return holder
}

// Recheck has a Secret's issued values looked at again.
func (s *Syncer) Recheck(namespace, name string) {
	s.secrets.Add(key{Namespace: namespace, Name: name})
}

// Holds reports whether a Secret has an issued value, or is to get it. If not, written is when its data last changed, unless it is gone.
func (s *Syncer) Holds(issued *v1alpha1.IssueRecord, value v1alpha1.IssuedValue) (holds bool, written time.Time) {
	name := key{Namespace: issued.Holder.Namespace, Name: issued.Holder.Name}
	r := record.Of(s.informers.secrets.Get(name.Namespace, name.Name))
	asks := slices.ContainsFunc(s.informers.claims(name), func(o *owner) bool {
		return o.recipe != nil && slices.ContainsFunc(o.recipe.References, func(ref expr.Reference) bool { return ref.Whole().String() == value.Reference })
	})
	newest := leases.Newest(issued, value.Reference, v1alpha1.Live)
	return r.Versions[value.Reference] == value.ID || asks && newest != nil && newest.ID == value.ID, r.Written.Time
}

// issuedIn maps each reference whose value in a Secret was issued to its ID.
func issuedIn(secret *corev1.Secret) map[string]string { return onlyIssued(record.Of(secret).Versions) }

func onlyIssued(versions map[string]string) map[string]string {
	issued := maps.Clone(versions)
	maps.DeleteFunc(issued, func(_, version string) bool { return !leases.IsID(version) })
	return issued
}

// ends returns when the first issued value does that the Secret has after this pass.
func (p *pass) ends() (first time.Time) {
	held := issuedIn(p.current)
	if p.wrote && p.versions != nil {
		held = onlyIssued(p.versions)
	}
	for _, id := range held {
		if value := leases.Find(p.Ledger.Cached(p.Holder(p.name.Namespace, p.name.Name)), id); value != nil {
			first = leases.Earliest(first, leases.EndOf(value))
		}
	}
	return first
}

// fill puts the Secret's own values in the snapshot. It is not ready while one is being obtained.
func (p *pass) fill(ctx context.Context) (ready bool, err error) {
	grants := p.snapshot.Grants()
	p.orders.mu.Lock()
	defer p.orders.mu.Unlock()
	maps.DeleteFunc(p.orders.last, func(ref expr.Reference, o *order) bool {
		return !slices.ContainsFunc(grants, func(g resolve.Grant) bool { return g.Reference == ref && g.Identity() == o.identity })
	})
	if len(grants) == 0 {
		return true, nil
	}
	// Nothing is issued for a Secret that could not be written anyway.
	if _, err := p.owner.recipe.Collect(p.snapshot.Outline()); err != nil {
		return false, err
	}
	if p.orders.last == nil {
		p.orders.last = map[expr.Reference]*order{}
	}
	for _, grant := range grants {
		if p.orders.last[grant.Reference] == nil {
			p.orders.last[grant.Reference] = &order{identity: grant.Identity()}
		}
		if ready, err := p.fillOne(ctx, grant, p.orders.last[grant.Reference]); !ready {
			return false, err
		}
	}
	return true, nil
}

func (p *pass) fillOne(ctx context.Context, grant resolve.Grant, o *order) (ready bool, err error) {
	holder, now := p.Holder(p.name.Namespace, p.name.Name), time.Now()
	if o.value.ID != "" {
		issued, err := p.Ledger.Covering(ctx, holder, []string{o.value.ID})
		if err != nil {
			return false, err
		}
		stored := leases.Find(issued, o.value.ID)
		schedule := leases.ScheduleOf(stored)
		if stored != nil && stored.State == v1alpha1.Live && stored.Message != "" {
			p.notReplaced = &obstacle{"NotRenewed", stored.Reference + ": " + stored.Message}
		}
		isDue := leases.HasCome(schedule.Due, now)
		if ready = !isDue || o.value.NotReplaced != nil; ready {
			p.snapshot.Fill(grant, o.value.Secret)
		}
		if !isDue {
			p.next = leases.Earliest(p.next, schedule.Due)
			return true, nil
		}
	}
	if now.Before(o.retryAt) {
		p.next = leases.Earliest(p.next, o.retryAt)
	} else if !o.busy {
		o.busy = true
		syncer, all, name := p.Syncer, &p.orders, p.name
		p.background(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, orderTimeout)
			defer cancel()
			value, err := syncer.Ledger.Obtain(ctx, leases.Order{Holder: holder, Grant: grant, Actor: work.Actor})
			all.answer(o, value, err)
			syncer.secrets.Hurry(name)
		})
	}
	if o.err != nil {
		return false, fmt.Errorf("%s: %w", grant.Reference, o.err)
	}
	if ready {
		p.notReplaced = fmt.Errorf("%s is due, and cannot be replaced: %w", grant.Reference, o.value.NotReplaced)
	}
	return ready, nil
}

func (all *orders) answer(o *order, value leases.Value, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	o.busy, o.value, o.err, o.retryAt = false, value, err, time.Now().Add(orderPause)
	if failure, ok := errors.AsType[*providers.Error](cmp.Or(err, value.NotReplaced)); ok && failure.RetryAfter > 0 {
		o.retryAt = time.Now().Add(failure.RetryAfter)
	}
}
