package keeper

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/work"
)

const (
	// revokeWithin is how long the store gets to take a value back before that is reported.
	revokeWithin = 5 * time.Second
	// slack allows for the store's whole seconds.
	slack = 2 * time.Second
)

// upkeep is what the calls for one value have shown in this term.
type upkeep struct {
	busy bool
	// began is when the last call did, and err is how it ended. failures counts those in a row that did not settle the matter.
	began    time.Time
	err      error
	failures int

	// seen is when the last call that found the value working began, and shown is the same once the record says so.
	seen, shown time.Time
	term        providers.Term
	// stops is the end of the term, once the store seems set on not renewing it.
	stops time.Time
	// renewAt is zero if no renewal is needed, once anything has been seen.
	renewAt time.Time

	// revoking is set once the calls are for that. revoked is when the store first took one, and gone is set once the value is.
	revoking, gone bool
	revoked        time.Time
}

// advance returns a value as it should be on record, if it should be. It is a pure function.
func advance(value v1alpha1.IssuedValue, u upkeep, released, now time.Time) (_ v1alpha1.IssuedValue, kept bool) {
	switch {
	case value.State == v1alpha1.Revoking || value.State == v1alpha1.NotRevoked:
		return advanceRevoked(value, u, now)
	case leases.HasCome(released, now):
		value.State, value.Message = v1alpha1.Revoking, ""
		return value, true
	case value.State == v1alpha1.Live:
		return advanceLive(value, u, now), true
	default:
		return value, true
	}
}

func isGone(err error) bool { return err != nil && providers.ClassOf(err) == providers.NotFound }

func advanceLive(value v1alpha1.IssuedValue, u upkeep, now time.Time) v1alpha1.IssuedValue {
	over := leases.HasCome(value.EndTime.Time, now)
	switch {
	case over && !value.Leased, isGone(u.err) && value.Leased && leases.HasCome(value.EndTime.Time, now.Add(slack)):
		value.State, value.Message = v1alpha1.Ended, "it has reached the end of its life"
	case isGone(u.err) && value.Leased:
		value.State, value.Message, value.EndTime = v1alpha1.Ended, work.Shorten(u.err.Error()), stamp(u.began)
	case isGone(u.err):
		value.Lease = nil // It works on without.
	case !value.Leased || u.began.IsZero():
	case u.err != nil:
		value.Message = work.Shorten("its lease cannot be renewed or checked: " + u.err.Error())
		if value.StopTime.IsZero() && !u.stops.IsZero() {
			value.StopTime = stamp(u.stops)
		}
	default:
		value.Message, value.StopTime = "", metav1.Time{}
		if u.term.Final && (value.EndTime.IsZero() || u.term.Until.Before(value.EndTime.Add(-slack))) { // The maximum has been lowered.
			leases.SetEnd(&value, u.term.Until)
		}
	}
	return value
}

func advanceRevoked(value v1alpha1.IssuedValue, u upkeep, now time.Time) (_ v1alpha1.IssuedValue, kept bool) {
	switch {
	case value.Lease == nil || u.revoking && (u.gone || isGone(u.err)):
		return value, false
	case !u.revoking || u.began.IsZero():
	case u.err != nil:
		// Past its end the store takes it back unasked. A token with no leased value under it is not worth long.
		value.Message = work.Shorten("it cannot be revoked yet: " + u.err.Error())
		return value, !leases.HasCome(value.EndTime.Time, now.Add(-time.Hour)) && (value.Leased || now.Before(value.IssueTime.Add(time.Hour)))
	case u.began.Sub(u.revoked) >= revokeWithin:
		value.State, value.Message = v1alpha1.NotRevoked, fmt.Sprintf("the store has not been able to take back the value that it issued at %s, which may still work: "+
			"see the store's log, remove what is in the way, such as a table that a database user owns, and revoke the lease there", value.IssueTime.UTC().Format(time.RFC3339))
	}
	return value, true
}

// stamp drops what the API server would.
func stamp(t time.Time) metav1.Time { return metav1.NewTime(t).Rfc3339Copy() }
