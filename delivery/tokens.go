package delivery

import (
	"context"
	"slices"
	"sync"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/providers"
)

var (
	errNoCall       = providers.Errorf(providers.Unavailable, "no pod of the ServiceAccount is asking just now, so keyferry has no token to read with")
	errNewAudience  = providers.Errorf(providers.Unavailable, "the SecretSource has just changed: the agent will ask again")
	errForeignToken = providers.Errorf(providers.Denied, "the token that the pod forwarded for the store is not its own, has expired, or is for another audience: create the pod again")
)

// storeTokens are what one call has forwarded for the stores. Outside a call, a pod has none.
type storeTokens struct {
	forwarded map[string]string
	// verdicts has the outcome of each review, by audience.
	verdicts map[string]error
}

// check says why the pod may not use its ServiceAccount's identity with an audience.
func (t storeTokens) check(audience string) error {
	if verdict, reviewed := t.verdicts[audience]; reviewed {
		return verdict
	}
	if t.forwarded[wire.StoreTokenName(audience)] != "" {
		return errNewAudience
	}
	return providers.Errorf(providers.Denied, "the access rule for this path has identity: workload, and the pod has no token for the audience %q, "+
		"as happens when it is older than the rule: create the pod again", audience)
}

// borrowTokens lets the resolver read with those of a call's tokens that are the caller's own, until giveBack is called.
// A bad one fails only the references that need it.
func (s *Server) borrowTokens(ctx context.Context, c *call) (_ context.Context, giveBack func()) {
	if len(c.request.StoreTokens) == 0 {
		return ctx, func() {}
	}
	caller := *c.pod // Other calls share the cache's copy.
	caller.tokens = storeTokens{forwarded: c.request.StoreTokens, verdicts: map[string]error{}}
	c.pod = &caller
	valid := loan{}
	for _, audience := range s.catalog.Audiences() {
		if token := c.request.StoreTokens[wire.StoreTokenName(audience)]; token != "" {
			if caller.tokens.verdicts[audience] = s.checkOwner(ctx, &caller, token, audience); caller.tokens.verdicts[audience] == nil {
				valid[audience] = providers.Token(token)
			}
		}
	}
	return context.WithValue(ctx, ownLoan{}, &valid), s.loans.add(providers.ServiceAccount{Namespace: caller.Namespace, Name: caller.serviceAccount}, &valid)
}

// A loan is one call's valid tokens, by audience.
type loan map[string]providers.Token

// ownLoan is the key of a call's *loan in its context.
type ownLoan struct{}

// loans are those of the calls in progress, oldest first.
type loans struct {
	mu        sync.Mutex
	byAccount map[providers.ServiceAccount][]*loan
}

func (l *loans) add(account providers.ServiceAccount, lent *loan) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byAccount == nil {
		l.byAccount = map[providers.ServiceAccount][]*loan{}
	}
	l.byAccount[account] = append(l.byAccount[account], lent)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.byAccount[account] = slices.DeleteFunc(l.byAccount[account], func(other *loan) bool { return other == lent }); len(l.byAccount[account]) == 0 {
			delete(l.byAccount, account)
		}
	}
}

// token is the resolver's Tokens. An issue shows the pod's own. For a shared read, the pod that came last is the least likely to be gone by the time the store checks.
func (l *loans) token(ctx context.Context, account providers.ServiceAccount, audience string) (providers.Token, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own, _ := ctx.Value(ownLoan{}).(*loan)
	for _, lent := range slices.Backward(l.byAccount[account]) {
		if token, found := (*lent)[audience]; found && (own == nil || own == lent) {
			return token, nil
		}
	}
	return "", errNoCall
}
