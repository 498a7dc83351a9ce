package leasetest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/resolvetest"
)

// The terms of every lease.
const (
	TTL    = time.Minute
	MaxTTL = 10 * time.Minute
)

var errGone = providers.Errorf(providers.NotFound, "the lease is gone")

// An Issuer is a providers.Issuer in memory. Each value is a user, who works until the lease ends or is revoked.
type Issuer struct {
	resolvetest.Store

	mu       sync.Mutex
	leases   []*lease
	failures map[string]error
	// stuck keeps every user in spite of revocation.
	stuck bool
}

type lease struct {
	user        string
	until, ends time.Time
	revoked     bool
}

func (l *lease) isAlive() bool { return !l.revoked && time.Now().Before(l.until) }

// FailCalls makes the methods of these names return err, and no others. Issue still makes its user.
func (i *Issuer) FailCalls(err error, methods ...string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.failures = map[string]error{}
	for _, method := range methods {
		i.failures[method] = err
	}
}

// SetStuck says whether users outlast their revocation.
func (i *Issuer) SetStuck(stuck bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.stuck = stuck
}

// RevokeAll is an administrator's.
func (i *Issuer) RevokeAll() {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, l := range i.leases {
		l.revoked = true
	}
}

// Users returns those that work, and how many there have ever been.
func (i *Issuer) Users() (working []string, ever int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, l := range i.leases {
		if l.user == "" {
			continue
		}
		if ever++; l.isAlive() {
			working = append(working, l.user)
		}
	}
	return working, ever
}

// with takes a while, as a call to a store does.
func (i *Issuer) with(method string, held providers.Lease, do func(*lease) error) error {
	time.Sleep(10 * time.Millisecond)
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := i.failures[method]; err != nil && method != "Issue" {
		return err
	}
	n := slices.IndexFunc(i.leases, func(l *lease) bool { return tokenOf(l) == held.Token })
	if n < 0 || !i.leases[n].isAlive() {
		return errGone
	}
	return do(i.leases[n])
}

func tokenOf(l *lease) providers.Token { return providers.Token(fmt.Sprintf("token-%p", l)) }

func (l *lease) issue() providers.Issue {
	return providers.Issue{
		Secret: providers.Secret{Data: providers.Bytes(`{"username":"` + l.user + `"}`)},
		Lease:  providers.Lease{Token: tokenOf(l), ID: providers.Token("lease-of-" + l.user), Renewable: true}, Ends: l.ends,
	}
}

// Begin is as providers.Issuer says.
func (i *Issuer) Begin(context.Context, providers.Request) (providers.Lease, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	l := &lease{until: time.Now().Add(TTL), ends: time.Now().Add(MaxTTL)}
	i.leases = append(i.leases, l)
	return providers.Lease{Token: tokenOf(l)}, i.failures["Begin"]
}

// Issue is as providers.Issuer says.
func (i *Issuer) Issue(_ context.Context, _ providers.Request, held providers.Lease) (issue providers.Issue, _ error) {
	err := i.with("Issue", held, func(l *lease) error {
		l.user = fmt.Sprint("user-", slices.Index(i.leases, l))
		issue = l.issue()
		return i.failures["Issue"]
	})
	return issue, err
}

// Recall is as providers.Issuer says.
func (i *Issuer) Recall(_ context.Context, held providers.Lease) (issue providers.Issue, _ error) {
	err := i.with("Recall", held, func(l *lease) error {
		if issue = l.issue(); l.user == "" {
			return errGone
		}
		return nil
	})
	return issue, err
}

// Look is as providers.Issuer says.
func (i *Issuer) Look(_ context.Context, held providers.Lease) (term providers.Term, _ error) {
	err := i.with("Look", held, func(l *lease) error {
		term.Until = l.until
		return nil
	})
	return term, err
}

// Renew is as providers.Issuer says.
func (i *Issuer) Renew(_ context.Context, held providers.Lease) (term providers.Term, _ error) {
	err := i.with("Renew", held, func(l *lease) error {
		if l.until = time.Now().Add(TTL); l.until.After(l.ends) {
			l.until, term.Final = l.ends, true
		}
		term.Until = l.until
		return nil
	})
	return term, err
}

// Revoke is as providers.Issuer says.
func (i *Issuer) Revoke(_ context.Context, held providers.Lease) error {
	err := i.with("Revoke", held, func(l *lease) error {
		l.revoked = true
		return nil
	})
	if providers.ClassOf(err) == providers.NotFound {
		return nil
	}
	return err
}

// Survives is as providers.Issuer says.
func (i *Issuer) Survives(context.Context, providers.Lease) (bool, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.stuck, i.failures["Survives"]
}
