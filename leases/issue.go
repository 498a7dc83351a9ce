package leases

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
)

const (
	// minLife is the least in which a value can be used and replaced.
	minLife = 10 * time.Second
	// maxPause bounds how long a corrected role goes unnoticed, and maxOutagePause a store's recovery.
	maxPause, maxOutagePause = time.Minute, 8 * time.Second
	// cacheTimeout is how long the cache gets to show a write.
	cacheTimeout = 3 * time.Second
)

// issue has a value made, unless the holder's last one is no longer that with the ID after.
func (l *Ledger) issue(ctx context.Context, record *v1alpha1.IssueRecord, after string, order Order) (Value, error) {
	value := v1alpha1.IssuedValue{
		ID: idPrefix + strings.ToLower(rand.Text()[:8]), Reference: order.reference(), Identity: order.Grant.Identity(), State: v1alpha1.Issuing,
	}
	// A replacement is not refused, since the value that it replaces is about to go.
	isFirst := Newest(record, value.Reference, v1alpha1.Live) == nil
	if isFirst && l.count(order.Holder.Namespace, SourceOf(value)) >= order.Grant.MaxLeases() {
		return Value{}, l.report(order, value, overCap(order)) // It is not recorded, or each pod that waits would cost writes.
	}
	lease, err := order.Grant.Begin(ctx)
	if err != nil {
		return Value{}, l.abandon(ctx, record, value, order, err)
	}
	ctx = context.WithoutCancel(ctx) // From here on, a caller that leaves must not leave it half done.
	value.IssueTime, value.Lease = metav1.Now().Rfc3339Copy(), seal(l.key(), order.Holder, value, lease)
	if err := l.claim(ctx, record, after, value); err != nil {
		_, _ = resolve.OnLease(ctx, l.resolver, SourceOf(value), Revoke, lease) // It has no value, and ends by itself.
		return Value{}, l.report(order, value, err)
	}
	var issued providers.Issue
	if isFirst {
		err = l.checkCap(ctx, order, value)
	}
	if err == nil {
		issued, err = order.Grant.Issue(ctx, lease)
	}
	if err != nil {
		return Value{}, l.abandon(ctx, record, value, order, err)
	}
	return l.finish(ctx, record, value, issued, order)
}

// Revoke is the Issuer's, as a resolve.LeaseMethod.
func Revoke(issuer providers.Issuer, ctx context.Context, lease providers.Lease) (struct{}, error) { //nolint:revive // As in a method expression.
	return struct{}{}, issuer.Revoke(ctx, lease)
}

// claim puts the value on record. Of several processes that try at once, one succeeds.
func (l *Ledger) claim(ctx context.Context, record *v1alpha1.IssueRecord, after string, value v1alpha1.IssuedValue) error {
	return l.edit(ctx, record, func(record *v1alpha1.IssueRecord) error {
		last := cmp.Or(Newest(record, value.Reference, v1alpha1.Issuing, v1alpha1.Live), &v1alpha1.IssuedValue{})
		if last.ID != after {
			return errAnotherIssues
		}
		if last.State == v1alpha1.Issuing {
			last.State = v1alpha1.Revoking
		}
		record.Values = append(record.Values, value)
		return nil
	})
}

// checkCap counts once the cache has the claim, and so every claim that came before it.
func (l *Ledger) checkCap(ctx context.Context, order Order, value v1alpha1.IssuedValue) error {
	ctx, cancel := context.WithTimeout(ctx, cacheTimeout)
	defer cancel()
	behind := providers.Errorf(providers.Unavailable, "keyferry's view of its IssueRecords is behind the API server")
	if kube.Await(ctx, func() error {
		if Find(l.Cached(order.Holder), value.ID) == nil {
			return behind
		}
		return nil
	}) != nil {
		return behind
	}
	if l.count(order.Holder.Namespace, SourceOf(value)) > order.Grant.MaxLeases() {
		return overCap(order)
	}
	return nil
}

func overCap(order Order) error {
	return &providers.Error{Class: providers.Throttled, RetryAfter: maxOutagePause, Message: fmt.Sprintf(
		"this namespace has all the %d issued values that it may have from the SecretSource %q: run fewer pods, share one value through a SyncedSecret, "+
			"or ask an administrator to raise maxLeasesPerNamespace", order.Grant.MaxLeases(), order.Grant.Reference.Source)}
}

// finish makes a claim a live value. No value leaves before that.
func (l *Ledger) finish(ctx context.Context, record *v1alpha1.IssueRecord, value v1alpha1.IssuedValue, issued providers.Issue, order Order) (Value, error) {
	value.Leased, value.Lease = issued.Lease.ID != "", seal(l.key(), order.Holder, value, issued.Lease)
	if !issued.Ends.IsZero() {
		if time.Until(issued.Ends) < minLife-2*time.Second { // The store rounds to whole seconds.
			return Value{}, l.abandon(ctx, record, value, order, providers.Errorf(providers.Invalid,
				"the value would end within %s, which leaves no time to replace it: raise the maximum TTL of its role, or of the role that logs in", minLife))
		}
		SetEnd(&value, issued.Ends)
	}
	value.State = v1alpha1.Live
	errFinished := errors.New("another process has finished it")
	err := l.edit(ctx, record, func(record *v1alpha1.IssueRecord) error {
		switch stored := Find(record, value.ID); {
		case stored != nil && stored.State == v1alpha1.Issuing:
			*stored, record.Failure = value, nil
			return nil
		case stored != nil && stored.State == v1alpha1.Live:
			value = *stored
			return errFinished
		default:
			return providers.Errorf(providers.Unavailable, "the issue took over %s, and its value is being revoked", IssueTimeout)
		}
	})
	if !errors.Is(err, errFinished) && l.report(order, value, err) != nil {
		return Value{}, err
	}
	return withContent(value, issued), nil
}

// SetEnd has a value replaced by two thirds of its life. Values that were issued together are spread over the time before that.
func SetEnd(value *v1alpha1.IssuedValue, ends time.Time) {
	used := wait.Jitter(ends.Sub(value.IssueTime.Time)/10*6, 1.0/9)
	value.ReplaceTime, value.EndTime = metav1.NewTime(value.IssueTime.Add(used)).Rfc3339Copy(), metav1.NewTime(ends).Rfc3339Copy()
}

// abandon leaves any claim of a failed issue for the reconciler to revoke, and its cause as the answer to the next tries.
func (l *Ledger) abandon(ctx context.Context, record *v1alpha1.IssueRecord, value v1alpha1.IssuedValue, order Order, cause error) error {
	class, longest := providers.ClassOf(cause), maxPause
	if class.IsOutage() {
		longest = maxOutagePause
	}
	// If this fails, the claim is abandoned once it is old enough.
	_ = l.edit(ctx, record, func(record *v1alpha1.IssueRecord) error {
		if stored := Find(record, value.ID); stored != nil && stored.State == v1alpha1.Issuing {
			*stored = value
			stored.State = v1alpha1.Revoking
		}
		count := cmp.Or(record.Failure, &v1alpha1.IssueFailure{}).Count + 1
		pause := wait.Jitter(min(time.Second<<min(count-1, 8), longest), 0.25)
		record.Failure = &v1alpha1.IssueFailure{
			Reference: value.Reference, Reason: string(class), Message: fmt.Sprintf("%.1000s", cause), Count: count, RetryTime: metav1.NewMicroTime(time.Now().Add(pause)),
		}
		return nil
	})
	return l.report(order, value, cause)
}

// report writes the audit line of an issue, and returns its failure.
func (l *Ledger) report(order Order, value v1alpha1.IssuedValue, failure error) error {
	line := AuditLine(audit.Issue, order.Actor, order.Holder, value)
	if failure != nil {
		line.References[0].Version = ""
		line.Fail(failure)
	}
	if !errors.Is(failure, errAnotherIssues) {
		l.audit.Write(line)
	}
	return failure
}
