package resolve

import (
	"cmp"
	"context"
	"strings"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/expr"
)

const defaultMaxLeases = 1000

// A Grant is one caller's right to a value of its own. Only a Snapshot makes one, so none is issued unchecked.
type Grant struct {
	// Reference is whole.
	Reference expr.Reference
	key       key
	source    *source
}

// Identity is as in an IssuedValue. It is empty for the source's own.
func (g Grant) Identity() string {
	return strings.TrimSuffix(g.key.Role+" "+g.key.ServiceAccount.Name, " ")
}

// MaxLeases is how many values one namespace may have from the source.
func (g Grant) MaxLeases() int {
	return int(cmp.Or(g.source.spec.MaxLeasesPerNamespace, defaultMaxLeases))
}

type newLogin struct{}

// IsForNewLogin tells a Resolver's Tokens that the store will check the token, so that one from before its ServiceAccount was made anew will not do.
func IsForNewLogin(ctx context.Context) bool { return ctx.Value(newLogin{}) != nil }

// Begin is that of providers.Issuer.
func (g Grant) Begin(ctx context.Context) (providers.Lease, error) {
	return ask(ctx, g.source.connection, func(ctx context.Context, issuer providers.Issuer) (providers.Lease, error) {
		request, err := g.source.connection.request(context.WithValue(ctx, newLogin{}, true), g.key)
		if err != nil {
			return providers.Lease{}, err
		}
		return issuer.Begin(ctx, request)
	})
}

// Issue is that of providers.Issuer.
func (g Grant) Issue(ctx context.Context, lease providers.Lease) (providers.Issue, error) {
	return ask(ctx, g.source.connection, func(ctx context.Context, issuer providers.Issuer) (providers.Issue, error) {
		request, err := g.source.connection.request(ctx, g.key)
		if err != nil {
			return providers.Issue{}, err
		}
		return issuer.Issue(ctx, request, lease)
	})
}

// A LeaseMethod is one of providers.Issuer that needs nothing but the lease.
type LeaseMethod[T any] func(providers.Issuer, context.Context, providers.Lease) (T, error)

// OnLease calls a method at a source's store. It checks no access: the lease is the proof, and a value must work for as long as it is held.
func OnLease[T any](ctx context.Context, r *Resolver, source string, method LeaseMethod[T], lease providers.Lease) (result T, err error) {
	found := r.source(source)
	if found == nil || found.store.Connect == nil {
		return result, providers.Errorf(providers.Unavailable, "the SecretSource %q is gone: put it back", source)
	}
	return ask(ctx, found.connection, func(ctx context.Context, issuer providers.Issuer) (T, error) { return method(issuer, ctx, lease) })
}

func ask[T any](ctx context.Context, c *connection, do func(context.Context, providers.Issuer) (T, error)) (result T, err error) {
	err = c.call(ctx, func(ctx context.Context, provider providers.Provider) (err error) {
		issuer, issues := provider.(providers.Issuer)
		if !issues {
			return providers.Errorf(providers.Unavailable, "the SecretSource %q now names a store that issues nothing: put the earlier one back", c.source)
		}
		result, err = do(ctx, issuer)
		return err
	})
	return result, err
}
