package vault

import (
	"context"
	"net/http"
	"time"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
	"github.com/keyferry/keyferry/providers/vault/engine"
)

var _ providers.Issuer = (*provider)(nil)

// orphanTTL is the usual term of a token that a source's static token makes.
const orphanTTL = time.Hour

// kept is what the cubbyhole of an issued value's token holds.
type kept struct {
	// Data is JSON in a string, so that Vault does not decode it.
	Data      string    `json:"data"`
	LeaseID   string    `json:"lease_id"`
	Renewable bool      `json:"renewable"`
	Ends      time.Time `json:"ends"`
}

func (k kept) issue(token providers.Token) providers.Issue {
	return providers.Issue{
		Secret: providers.Secret{Data: providers.Bytes(k.Data)},
		Lease:  providers.Lease{Token: token, ID: providers.Token(k.LeaseID), Renewable: k.Renewable},
		Ends:   k.Ends,
	}
}

// Begin logs in for one value alone, since a lease dies with the token that made it.
func (p *provider) Begin(ctx context.Context, request providers.Request) (providers.Lease, error) {
	key, err := p.keyOf(request)
	if err != nil {
		return providers.Lease{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, memo.Timeout) // An AppRole login has its turn for no longer.
	defer cancel()
	token, _, err := p.login(ctx, key)
	if err == nil && p.settings.Auth.TokenSecretRef != nil {
		token, err = p.client.createOrphan(ctx, token)
	}
	if err != nil {
		return providers.Lease{}, peer.Failure(err)
	}
	lease := providers.Lease{Token: providers.Token(token)}
	if err := p.client.checkToken(ctx, token, request); err != nil {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), memo.Timeout)
		defer cancel()
		_ = p.Revoke(cleanup, lease) // One that cannot be revoked has nothing under it, and ends with its TTL.
		return providers.Lease{}, err
	}
	return lease, nil
}

// createOrphan makes a token that outlives the replacement of its parent.
func (c *client) createOrphan(ctx context.Context, parent string) (string, error) {
	r, err := c.post(ctx, parent, createOrphanPath, map[string]string{"ttl": orphanTTL.String(), "display_name": "keyferry"})
	switch {
	case err != nil:
		return "", err
	case r.tokenIsGone():
		return "", providers.Errorf(providers.Denied, "Vault refused the source's token as expired or revoked: put a new one in its Secret")
	case r.status == http.StatusForbidden:
		return "", right{createOrphanPath, "update"}.missing("the source's token")
	case r.status != http.StatusOK:
		return "", providers.Errorf(providers.Invalid,
			"Vault lets the source's token make no other, and each issued value needs one: give the source a service token with no limit on its uses")
	case r.Auth == nil || r.Auth.ClientToken == "":
		return "", peer.Garbled()
	}
	return r.Auth.ClientToken, nil
}

// checkToken refuses a token under which a value could not be kept or renewed.
func (c *client) checkToken(ctx context.Context, token string, request providers.Request) error {
	role := roleOf(request)
	r, err := c.get(ctx, token, lookupSelfPath, nil)
	if err != nil {
		return err
	}
	if r.status == http.StatusForbidden && !r.tokenIsGone() {
		return right{lookupSelfPath, "read"}.missing(role)
	}
	info, err := decode[tokenInfo](r)
	switch {
	case r.tokenIsGone(), info.NumUses != 0: // The look-up may have been its only use.
		return providers.Errorf(providers.Invalid, "%s gives tokens that are used up, and an issued value dies with its token: set token_num_uses=0 on the role", role)
	case err != nil:
		return err
	case info.Type == "batch", !info.Renewable:
		return providers.Errorf(providers.Invalid,
			"%s gives batch tokens or others that cannot be renewed, and an issued value dies with its token: set token_type=service on the role", role)
	}
	_, err = c.require(ctx, token, request, rightsToKeep)
	return err
}

// Issue writes the cubbyhole last, so that Recall finds only a value whose lease is in order.
func (p *provider) Issue(ctx context.Context, request providers.Request, lease providers.Lease) (providers.Issue, error) {
	token, started := string(lease.Token), time.Now()
	r, err := p.mint(ctx, token, request)
	if err != nil {
		return providers.Issue{}, err
	}
	data, err := content(r)
	if err != nil {
		return providers.Issue{}, err
	}
	value := kept{Data: string(data), LeaseID: r.LeaseID, Renewable: r.LeaseID != "" && r.Renewable}
	if value.Ends, err = p.client.deadline(ctx, token, r, started); err != nil {
		return providers.Issue{}, err
	}
	issue := value.issue(lease.Token)
	if _, err := issue.Secret.WithinLimit(request.Path); err != nil {
		return providers.Issue{}, err
	}
	if r, err = postJSON(ctx, p.client, token, cubbyholePath, value); r.status != http.StatusNoContent {
		return providers.Issue{}, leaseRefusal(r, err, cubbyholePath)
	}
	return issue, nil
}

// mint calls the request's endpoint exactly once.
func (p *provider) mint(ctx context.Context, token string, request providers.Request) (reply, error) {
	var endpoint engine.Endpoint
	_, _, err := p.call(ctx, request, func(_ context.Context, _ string, m mount) (_ reply, err error) {
		if endpoint, err = endpointOf(request, m); err == nil && endpoint.Kind != engine.Issued {
			err = providers.Errorf(providers.Invalid, "%q issues nothing: check that its mount has not been replaced", request.Path)
		}
		return reply{}, err
	})
	if err != nil {
		return reply{}, err
	}
	// Go repeats a GET when a connection that it has used before breaks, so this call gets a new one.
	once, err := newClient(p.settings)
	if err != nil {
		return reply{}, err
	}
	defer once.http.CloseIdleConnections()
	return once.callEngine(ctx, token, request, endpoint)
}

func (p *provider) Recall(ctx context.Context, lease providers.Lease) (providers.Issue, error) {
	r, err := p.client.get(ctx, string(lease.Token), cubbyholePath, nil)
	switch {
	case err == nil && r.status == http.StatusNotFound && len(r.Errors) == 0:
		return providers.Issue{}, providers.Errorf(providers.NotFound, "Vault keeps no value under this token, since its issue did not finish: a new one is needed")
	case err != nil, r.status != http.StatusOK:
		return providers.Issue{}, leaseRefusal(r, err, cubbyholePath)
	}
	value, err := decode[kept](r)
	if err != nil || value.Data == "" {
		return providers.Issue{}, peer.Garbled()
	}
	if !value.Ends.IsZero() && time.Now().After(value.Ends) {
		return providers.Issue{}, providers.Errorf(providers.NotFound, "the value that Vault issued has reached its end: a new one is needed")
	}
	issue := value.issue(lease.Token)
	if _, err := p.client.lookLease(ctx, issue.Lease); err != nil {
		return providers.Issue{}, err
	}
	return issue, nil
}
