package vault

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/vault/engine"
)

const (
	capabilitiesPath = "sys/capabilities-self"
	createOrphanPath = "auth/token/create-orphan"
	lookupSelfPath   = "auth/token/lookup-self"
	renewSelfPath    = "auth/token/renew-self"
	revokeSelfPath   = "auth/token/revoke-self"
	lookupLeasePath  = "sys/leases/lookup"
	renewLeasePath   = "sys/leases/renew"
	cubbyholePath    = "cubbyhole/keyferry"
)

// A right is one line of a policy.
type right struct{ path, capability string }

// rightsToKeep are what the token of an issued value needs. Vault's policy "default" has them all.
var rightsToKeep = []right{
	{cubbyholePath, "create"}, {cubbyholePath, "read"},
	{lookupSelfPath, "read"}, {renewSelfPath, "update"}, {revokeSelfPath, "update"},
	{lookupLeasePath, "update"}, {renewLeasePath, "update"}, {capabilitiesPath, "update"},
}

func (p *provider) rightsToIssue(request providers.Request, endpoint engine.Endpoint) []right {
	rights := []right{{request.Path, endpoint.Capability()}}
	if p.settings.Auth.TokenSecretRef != nil {
		rights = append(rights, right{createOrphanPath, "update"})
	}
	return append(rights, rightsToKeep...)
}

// require asks Vault whether a token has each of the rights.
func (c *client) require(ctx context.Context, token string, request providers.Request, rights []right) (reply, error) {
	var paths []string
	for _, needed := range rights {
		paths = append(paths, needed.path)
	}
	r, err := postJSON(ctx, c, token, capabilitiesPath, map[string][]string{"paths": slices.Compact(paths)})
	if err != nil {
		return r, err
	}
	if r.status == http.StatusForbidden {
		return r, right{capabilitiesPath, "update"}.missing(roleOf(request))
	}
	granted, err := decode[map[string][]string](r)
	if err != nil {
		return r, err
	}
	for _, needed := range rights {
		switch has := granted[needed.path]; {
		case has == nil:
			return r, peer.Garbled()
		case !slices.Contains(has, needed.capability) && !slices.Contains(has, "root"):
			return r, needed.missing(roleOf(request))
		}
	}
	return r, nil
}

func (r right) missing(role string) error {
	line := fmt.Sprintf("path %q { capabilities = [%q] }", r.path, r.capability)
	if slices.Contains(rightsToKeep, r) {
		return providers.Errorf(providers.Denied, `Vault denies %q to %s, so an issued value cannot be kept: `+
			`give the role the policy "default" with token_no_default_policy=false, or allow it %s`, r.path, role, line)
	}
	return providers.Errorf(providers.Denied, "Vault's policy denies %q: add to the policy of %s: %s", r.path, role, line)
}
