package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/vault/engine"
)

// readEngine reads what all share. For an endpoint that issues, it only asks whether the caller may.
func (p *provider) readEngine(ctx context.Context, request providers.Request) (providers.Secret, error) {
	var endpoint engine.Endpoint
	r, _, err := p.call(ctx, request, func(ctx context.Context, token string, m mount) (_ reply, err error) {
		if endpoint, err = endpointOf(request, m); err != nil {
			return reply{}, err
		}
		if endpoint.Kind == engine.Issued {
			return p.client.require(ctx, token, request, p.rightsToIssue(request, endpoint))
		}
		return p.client.callEngine(ctx, token, request, endpoint)
	})
	if err != nil {
		return providers.Secret{}, err
	}
	var secret providers.Secret
	switch endpoint.Kind {
	case engine.Issued:
		secret.Issued = true
	case engine.Static:
		secret, err = p.staticRole(request.Path, r)
	case engine.Public:
		secret.Data, err = content(r)
	case engine.Plaintext:
		secret, err = plaintext(r)
	}
	if err != nil {
		return providers.Secret{}, err
	}
	return secret.WithinLimit(request.Path)
}

func endpointOf(request providers.Request, m mount) (engine.Endpoint, error) {
	endpoint, err := engine.Find(m.Type, m.rest(request.Path), request.Parameters)
	if err != nil {
		return endpoint, providers.Errorf(providers.Invalid, "%q: %v", request.Path, err)
	}
	return endpoint, nil
}

// callEngine has no error only for Vault's 200.
func (c *client) callEngine(ctx context.Context, token string, request providers.Request, endpoint engine.Endpoint) (r reply, err error) {
	parameters, _ := url.ParseQuery(request.Parameters) // engine.Find has checked them.
	fields := map[string]string{}
	for name := range parameters {
		fields[name] = parameters.Get(name)
	}
	if endpoint.Method == http.MethodGet {
		r, err = c.get(ctx, token, request.Path, parameters)
	} else {
		r, err = c.post(ctx, token, request.Path, fields)
	}
	if err == nil && r.status == http.StatusOK {
		return r, nil
	}
	return r, engineRefusal(r, err, token, request, endpoint)
}

// content is a reply's data without the named fields. Each of the others keeps its text, but a chain of certificates becomes one.
func content(r reply, without ...string) (providers.Bytes, error) {
	fields, err := decode[map[string]json.RawMessage](r)
	if err != nil || len(fields) == 0 {
		return nil, peer.Garbled()
	}
	for _, name := range without {
		delete(fields, name)
	}
	var chain []string
	if json.Unmarshal(fields["ca_chain"], &chain) == nil {
		fields["ca_chain"], _ = json.Marshal(strings.Join(chain, "\n")) // Text always marshals.
	}
	text, err := json.Marshal(fields)
	return providers.Bytes(needlessEscapes.Replace(string(text))), peer.Failure(err)
}

func plaintext(r reply) (providers.Secret, error) {
	data, err := decode[struct{ Plaintext []byte }](r)
	if err != nil || data.Plaintext == nil {
		return providers.Secret{}, peer.Garbled()
	}
	return providers.Secret{Fields: map[string]providers.Bytes{"plaintext": data.Plaintext}}, nil
}

func (p *provider) staticRole(path string, r reply) (secret providers.Secret, err error) {
	role, err := decode[struct {
		TTL          *float64  `json:"ttl"`
		LastRotation time.Time `json:"last_vault_rotation"`
		// Expiration is all that the aws engine says.
		Expiration time.Time `json:"expiration"`
	}](r)
	if err != nil {
		return secret, err
	}
	if version := cmp.Or(role.LastRotation, role.Expiration); !version.IsZero() {
		secret.Version = version.UTC().Format(time.RFC3339)
	}
	now, due := time.Now(), role.Expiration
	if role.TTL != nil {
		due = now.Add(seconds(*role.TTL).duration())
	}
	if !due.IsZero() {
		secret.Rotates = p.overdue.nextRead(path, due, now)
	}
	secret.Data, err = content(r, "ttl")
	return secret, err
}

// overdueRotations has, for each static role that Vault is late to rotate, when that was first seen.
// Vault's reply does not say, for a role with a schedule.
type overdueRotations struct {
	mu    sync.Mutex
	since map[string]time.Time
}

// nextRead asks each second for the few that Vault always takes, and ever less often if the rotation keeps failing.
func (o *overdueRotations) nextRead(path string, due, now time.Time) time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	if due.After(now) {
		delete(o.since, path)
		return due
	}
	if o.since == nil {
		o.since = map[string]time.Time{}
	}
	o.since[path] = earliest(o.since[path], now)
	return now.Add(min(max(now.Sub(o.since[path])/5, time.Second), time.Minute))
}
