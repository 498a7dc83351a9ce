package providers

import (
	"context"
	"time"
)

// An Issuer is a Provider that also makes values on request. Each has a Lease of its own, which any of keyferry's
// processes can use. It never retries, and every error it returns is an *Error. NotFound means that the store itself
// said that the lease is gone, and nothing else does.
type Issuer interface {
	// Begin makes a lease that has no value yet, and refuses one under which a value could not be kept or renewed.
	Begin(ctx context.Context, request Request) (Lease, error)
	// Issue makes one value, and has the store keep it for Recall. Whatever a failed one made, Revoke takes back.
	Issue(ctx context.Context, request Request, lease Lease) (Issue, error)
	// Recall returns what Issue returned, given the lease from either call. It is NotFound if nothing is kept, or if that no longer works.
	Recall(ctx context.Context, lease Lease) (Issue, error)
	// Look returns the lease's present term, and changes nothing.
	Look(ctx context.Context, lease Lease) (Term, error)
	// Renew extends the lease by its usual term, or as far as it goes.
	Renew(ctx context.Context, lease Lease) (Term, error)
	// Revoke has the store take back all that was made under the lease. One that is gone already is no error.
	Revoke(ctx context.Context, lease Lease) error
	// Survives reports whether the store still has the value after Revoke: it may not have finished, or may have failed.
	Survives(ctx context.Context, lease Lease) (bool, error)
}

// A Lease is all that it takes to keep or end one issued value, so it is as secret as that.
type Lease struct {
	Token Token
	// ID is empty until a value is issued, and for one that works on without the lease, such as a certificate.
	ID Token
	// Renewable is set if the value, and not only the token, needs renewing.
	Renewable bool
}

// An Issue is one issued value.
type Issue struct {
	Secret Secret
	Lease  Lease
	// Ends is when the value stops working, however it is renewed. It is zero for one that never does.
	Ends time.Time
}

// A Term is how long a lease lasts unless it is renewed.
type Term struct {
	// Until is zero for one that needs no renewal.
	Until time.Time
	// Final is set by a renewal that the lease's maximum cut short.
	Final bool
}
