package leases

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
)

const (
	// IssueTimeout is how long after it began an issue counts as abandoned. The store has had its whole time by then.
	IssueTimeout = 15 * time.Second
	// poll is how often an issue by another process is looked at.
	poll = 200 * time.Millisecond
	// minSpacing keeps a value that is lost at once from being issued on every try.
	minSpacing = 5 * time.Second
)

var (
	errAnotherIssues = providers.Errorf(providers.Throttled, "another of keyferry's processes is having the value issued")
	errTooMany       = providers.Errorf(providers.Throttled, "too many values are being issued for this namespace at once: they will be served in turn")
	errJustIssued    = providers.Errorf(providers.Throttled, "the last value was issued a moment ago, so the next must wait")
	errMayNotReplace = providers.Errorf(providers.Unavailable, "the store no longer has the value that the pod started with, and only a new pod can get another")
)

// An Order asks for a holder's value.
type Order struct {
	Holder v1alpha1.Holder
	Grant  resolve.Grant
	// Actor is who asks, for the audit log.
	Actor string
	// Keep asks for the value that the holder has, even if another is due.
	Keep bool
}

func (o Order) reference() string { return o.Grant.Reference.String() }

// Obtain returns the holder's value. It has one issued only if there is none that works and is not yet due.
func (l *Ledger) Obtain(ctx context.Context, order Order) (Value, error) {
	leave, err := l.turns.Take(ctx, order.Grant.Reference.Source+"/"+order.Holder.Namespace)
	if err != nil {
		return Value{}, errTooMany
	}
	defer leave()
	for {
		value, err := l.try(ctx, order)
		if !errors.Is(err, errAnotherIssues) {
			return value, err
		}
		select {
		case <-time.After(poll):
		case <-ctx.Done():
			return Value{}, err
		}
	}
}

func (l *Ledger) try(ctx context.Context, order Order) (Value, error) {
	record, err := l.fetch(ctx, order.Holder)
	if err != nil {
		return Value{}, err
	}
	now, last := time.Now(), Newest(record, order.reference(), v1alpha1.Issuing, v1alpha1.Live)
	isOwn := last != nil && (order.Keep || last.Identity == order.Grant.Identity())
	isDue := isOwn && !order.Keep && last.State == v1alpha1.Live && HasCome(ScheduleOf(last).Due, now)
	if isOwn && !isDue {
		if value, err := l.recall(ctx, record, *last, order); err == nil || providers.ClassOf(err) != providers.NotFound {
			return value, err
		}
		if last.State == v1alpha1.Issuing && now.Sub(last.IssueTime.Time) < IssueTimeout {
			return Value{}, errAnotherIssues
		}
	}
	previous := *cmp.Or(last, &v1alpha1.IssuedValue{})
	value, failure := l.replace(ctx, record, previous, order)
	// The holder's other values must not wait for this one.
	if isDue && failure != nil && !errors.Is(failure, errAnotherIssues) {
		if old, err := l.recall(ctx, record, previous, order); err == nil {
			old.NotReplaced = failure
			return old, nil
		}
	}
	return value, failure
}

// replace has a value issued after the previous one, which may be empty, unless that must wait.
func (l *Ledger) replace(ctx context.Context, record *v1alpha1.IssueRecord, previous v1alpha1.IssuedValue, order Order) (Value, error) {
	latest := cmp.Or(Newest(record, order.reference(), v1alpha1.Live, v1alpha1.Ended), &v1alpha1.IssuedValue{})
	switch failure := record.Failure; {
	case order.Keep:
		return Value{}, errMayNotReplace
	case failure != nil && failure.Reference == order.reference() && time.Now().Before(failure.RetryTime.Time):
		return Value{}, asError(failure)
	case time.Since(latest.IssueTime.Time) < minSpacing:
		return Value{}, errJustIssued
	default:
		return l.issue(ctx, record, previous.ID, order)
	}
}

// asError says when it is worth asking again.
func asError(failure *v1alpha1.IssueFailure) error {
	return &providers.Error{Class: providers.Class(failure.Reason), Message: failure.Message, RetryAfter: time.Until(failure.RetryTime.Time)}
}

// recall also finishes an issue that worked, but whose process did not live to say so.
func (l *Ledger) recall(ctx context.Context, record *v1alpha1.IssueRecord, value v1alpha1.IssuedValue, order Order) (Value, error) {
	lease, err := Open(l.key(), order.Holder, value)
	if err != nil {
		return Value{}, err
	}
	issued, err := resolve.OnLease(ctx, l.resolver, SourceOf(value), providers.Issuer.Recall, lease)
	switch {
	case err != nil:
		return Value{}, err
	case value.State == v1alpha1.Issuing:
		return l.finish(ctx, record, value, issued, order)
	default:
		return withContent(value, issued), nil
	}
}

func withContent(value v1alpha1.IssuedValue, issued providers.Issue) Value {
	issued.Secret.Version, value.Lease = value.ID, nil
	return Value{IssuedValue: value, Secret: issued.Secret}
}
