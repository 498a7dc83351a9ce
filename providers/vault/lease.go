package vault

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/keyferry/keyferry/providers"
)

var (
	errTokenGone = providers.Errorf(providers.NotFound, "the Vault token that kept the value has expired or been revoked: a new value is needed")
	errLeaseGone = providers.Errorf(providers.NotFound, "the value's lease in Vault has expired or been revoked: a new value is needed")
)

// A tokenInfo is what Vault says of a token.
type tokenInfo struct {
	Type           string  `json:"type"`
	NumUses        int     `json:"num_uses"`
	Renewable      bool    `json:"renewable"`
	TTL            seconds `json:"ttl"`
	CreationTTL    seconds `json:"creation_ttl"`
	CreationTime   int64   `json:"creation_time"`
	Period         seconds `json:"period"`
	ExplicitMaxTTL seconds `json:"explicit_max_ttl"`
}

func (p *provider) Look(ctx context.Context, lease providers.Lease) (providers.Term, error) {
	_, token, err := p.client.lookToken(ctx, string(lease.Token))
	if err != nil {
		return providers.Term{}, err
	}
	value, err := p.client.lookLease(ctx, lease)
	if err != nil {
		return providers.Term{}, err
	}
	return shorter(token, value), nil
}

// Renew renews both the token and the lease, since neither renews the other, and each even if the other is refused.
func (p *provider) Renew(ctx context.Context, lease providers.Lease) (providers.Term, error) {
	token, tokenErr := p.client.renewToken(ctx, lease, 0)
	if providers.ClassOf(tokenErr) == providers.NotFound {
		return providers.Term{}, tokenErr
	}
	var value providers.Term
	var err error
	if lease.Renewable {
		value, err = p.client.renewLease(ctx, lease, 0)
	} else {
		value, err = p.client.lookLease(ctx, lease)
	}
	if providers.ClassOf(err) != providers.NotFound {
		err = cmp.Or(tokenErr, err)
	}
	if err != nil {
		return providers.Term{}, err
	}
	return shorter(token, value), nil
}

// shorter is Final only if the term that ends first is, since otherwise a renewal still gains time.
func shorter(token, value providers.Term) providers.Term {
	if earliest(token.Until, value.Until).Equal(value.Until) {
		return value
	}
	return token
}

func (p *provider) Revoke(ctx context.Context, lease providers.Lease) error {
	r, err := p.client.post(ctx, string(lease.Token), revokeSelfPath, map[string]string{})
	if r.status == http.StatusNoContent || r.tokenIsGone() {
		return nil
	}
	return leaseRefusal(r, err, revokeSelfPath)
}

// Survives asks as the source itself, since the lease's own token is gone.
func (p *provider) Survives(ctx context.Context, lease providers.Lease) (survives bool, err error) {
	if lease.ID == "" {
		return false, nil
	}
	err = p.tokens.Use(ctx, "", func(token string) (dead bool, err error) {
		r, err := p.client.post(ctx, token, lookupLeasePath, map[string]string{"lease_id": string(lease.ID)})
		switch {
		case r.leaseIsGone():
			return false, nil
		case err != nil:
			return false, err
		case r.status == http.StatusForbidden:
			return r.tokenIsGone(), providers.Errorf(providers.Denied,
				`Vault denies %q to keyferry's role, so keyferry cannot tell whether a revocation worked: give the role the policy "default"`, lookupLeasePath)
		}
		_, err = leaseTTL(r)
		survives = err == nil
		return false, err
	})
	return survives, peer.Failure(err)
}

func (r reply) leaseIsGone() bool {
	return r.status == http.StatusBadRequest && slices.ContainsFunc(r.Errors, func(message string) bool {
		return slices.Contains([]string{"invalid lease", "invalid lease ID", "lease not found", "lease expired", "token not found"}, message) ||
			strings.HasPrefix(message, "lease is expired")
	})
}

func (c *client) lookToken(ctx context.Context, token string) (tokenInfo, providers.Term, error) {
	started := time.Now()
	r, err := c.get(ctx, token, lookupSelfPath, nil)
	if err != nil || r.status != http.StatusOK {
		return tokenInfo{}, providers.Term{}, leaseRefusal(r, err, lookupSelfPath)
	}
	info, err := decode[tokenInfo](r)
	if err != nil || info.CreationTime == 0 {
		return tokenInfo{}, providers.Term{}, peer.Garbled()
	}
	return info, providers.Term{Until: started.Add(info.TTL.duration())}, nil
}

// lookLease shows that the lease, if there is one, is alive. Its term is empty unless it needs renewing.
func (c *client) lookLease(ctx context.Context, lease providers.Lease) (providers.Term, error) {
	if lease.ID == "" {
		return providers.Term{}, nil
	}
	started := time.Now()
	r, err := c.post(ctx, string(lease.Token), lookupLeasePath, map[string]string{"lease_id": string(lease.ID)})
	if err != nil || r.status != http.StatusOK {
		return providers.Term{}, leaseRefusal(r, err, lookupLeasePath)
	}
	ttl, err := leaseTTL(r)
	switch {
	case err != nil:
		return providers.Term{}, err
	case ttl <= 0: // Vault lists a lease until it has managed to revoke it.
		return providers.Term{}, errLeaseGone
	case !lease.Renewable:
		return providers.Term{}, nil
	}
	return providers.Term{Until: started.Add(ttl.duration())}, nil
}

func leaseTTL(r reply) (seconds, error) {
	info, err := decode[struct{ TTL *seconds }](r)
	if err != nil || info.TTL == nil {
		return 0, peer.Garbled()
	}
	return *info.TTL, nil
}

// renewToken and renewLease take an increment of 0 for the usual term.
func (c *client) renewToken(ctx context.Context, lease providers.Lease, increment seconds) (providers.Term, error) {
	started := time.Now()
	r, err := postJSON(ctx, c, string(lease.Token), renewSelfPath, renewalBody{Increment: increment})
	if err == nil && r.Auth != nil {
		r.LeaseDuration = seconds(r.Auth.LeaseDuration)
	}
	return renewed(r, err, started, renewSelfPath, "renew the value's token")
}

func (c *client) renewLease(ctx context.Context, lease providers.Lease, increment seconds) (providers.Term, error) {
	started := time.Now()
	r, err := postJSON(ctx, c, string(lease.Token), renewLeasePath, renewalBody{string(lease.ID), increment})
	return renewed(r, err, started, renewLeasePath, "renew the value's lease")
}

type renewalBody struct {
	LeaseID   string  `json:"lease_id,omitempty"`
	Increment seconds `json:"increment,omitempty"`
}

func renewed(r reply, err error, started time.Time, path, task string) (providers.Term, error) {
	switch {
	case err == nil && r.status == http.StatusOK && r.LeaseDuration > 0:
		cutShort := slices.ContainsFunc(r.Warnings, func(warning string) bool { return strings.Contains(warning, "TTL value is capped") })
		return providers.Term{Until: started.Add(r.LeaseDuration.duration()), Final: cutShort}, nil
	case r.says("past the max TTL"): // It is in its last second.
		return providers.Term{Until: started, Final: true}, nil
	case r.status == http.StatusNoContent: // This is how some engines answer once the role is deleted.
		return providers.Term{}, providers.Errorf(providers.Invalid, "Vault declined to %s: check that its role still exists", task)
	case !r.leaseIsGone() && len(r.Errors) > 0 && (r.status == http.StatusBadRequest || r.status == http.StatusInternalServerError):
		return providers.Term{}, engineFailure(r, task)
	}
	return providers.Term{}, leaseRefusal(r, err, path)
}

// leaseRefusal explains a call under a value's own token that did not succeed. err is what came with the reply.
func leaseRefusal(r reply, err error, path string) error {
	switch {
	case err != nil:
		return err
	case r.tokenIsGone():
		return errTokenGone
	case r.leaseIsGone():
		return errLeaseGone
	case r.status == http.StatusForbidden:
		return providers.Errorf(providers.Denied, `Vault, or a proxy on the way, denies %q to the value's token: check that its role has the policy "default", `+
			"and that token_bound_cidrs allows all of keyferry's pods. OpenBao also answers so for a token that has ended", path)
	}
	return peer.Garbled()
}
