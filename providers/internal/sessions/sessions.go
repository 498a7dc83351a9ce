// Package sessions keeps a cloud's short-lived credentials, apart for each identity that a request can name.
package sessions

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
)

// workloadLife is short because there is a session for each pod.
const workloadLife = 10 * time.Minute

// OrNone ends the error of a source that finds no credentials, since it may need none.
const OrNone = "; if every access rule has identity: workload, set auth.none instead"

// A Cloud says how one source logs in.
type Cloud[T comparable] struct {
	// NoIdentity is the source's auth.none.
	NoIdentity bool
	// CheckRole refuses, with cause and fix, text that is not a role in this cloud.
	CheckRole func(role string) error
	// Login gets a session for a Role, ServiceAccount and Token, any of which may be empty. The zero time is no expiry.
	Login func(ctx context.Context, as providers.Request) (T, time.Time, error)
}

// A Cache has one source's sessions.
type Cache[T comparable] struct {
	cloud Cloud[T]
	held  *memo.Cache[T]
}

// New returns an empty cache.
func New[T comparable](cloud Cloud[T]) *Cache[T] {
	return &Cache[T]{cloud, memo.New(func(ctx context.Context, key string) (T, time.Time, error) {
		as := memo.Identity(key)
		session, expiry, err := cloud.Login(ctx, as)
		if latest := time.Now().Add(workloadLife); as.Token != "" && (expiry.IsZero() || expiry.After(latest)) {
			expiry = latest
		}
		return session, expiry, err
	})}
}

// Use calls use with the session of whom the request is made as. If use says that it has died early, it is called once more with a new one.
func (c *Cache[T]) Use(ctx context.Context, as providers.Request, use func(T) (dead bool, err error)) error {
	if as.Role != "" {
		if err := c.cloud.CheckRole(as.Role); err != nil {
			return err
		}
	}
	switch {
	case as.Token == "" && as.ServiceAccount.Name != "":
		// Its key would be that of keyferry's own identity, with a role that a tenant may have picked.
		return providers.Errorf(providers.Denied, "keyferry has no token of the ServiceAccount %q to show: restart the pod", as.ServiceAccount)
	case as.Token == "" && c.cloud.NoIdentity:
		return providers.Errorf(providers.Denied,
			"the source has auth.none, so keyferry has no identity of its own to read with: ask an administrator to give the access rule identity: workload")
	}
	return c.held.Use(ctx, memo.KeyOf(as), use)
}

// OrRole gives a request the source's role if it has none. That role is keyferry's, so a workload never gets it.
func OrRole(request providers.Request, role string) providers.Request {
	if request.Token == "" {
		request.Role = cmp.Or(request.Role, role)
	}
	return request
}

// Who names, for an error, whom the store saw.
func Who(as providers.Request) string {
	switch {
	case as.Token == "":
		return "keyferry"
	case as.Role == "":
		return fmt.Sprintf("the ServiceAccount %q", as.ServiceAccount)
	}
	return fmt.Sprintf("the ServiceAccount %q (as %q)", as.ServiceAccount, as.Role)
}

// Subject is a ServiceAccount as its tokens name it.
func Subject(account providers.ServiceAccount) string {
	return "system:serviceaccount:" + account.Namespace + ":" + account.Name
}
