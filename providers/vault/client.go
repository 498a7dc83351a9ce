package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/transport"
)

const peer transport.Peer = "Vault"

// A client makes single calls to one Vault, each with the token that it is given.
type client struct {
	api  *api.Client
	http *http.Client
}

func newClient(settings *v1alpha1.VaultStore) (*client, error) {
	trust, err := transport.TrustOnly(settings.CABundle)
	if err != nil {
		return nil, err
	}
	httpClient := transport.NewClient(trust)
	vault, err := api.NewClient(&api.Config{Address: string(settings.Address), HttpClient: httpClient})
	if err != nil {
		return nil, providers.Errorf(providers.Invalid,
			"the source's address is not a URL, or a VAULT_* variable in keyferry's environment is malformed: correct the one or remove the other")
	}
	// Whatever its config, a new client takes a token, headers and response wrapping from the environment.
	vault.ClearToken()
	vault.SetHeaders(http.Header{api.RequestHeaderName: {"true"}})
	vault.SetWrappingLookupFunc(func(_, _ string) string { return "" })
	if settings.Namespace != "" {
		vault.SetNamespace(settings.Namespace)
	}
	return &client{api: vault, http: httpClient}, nil
}

// A reply is Vault's envelope around an answer or a refusal.
type reply struct {
	Data          json.RawMessage `json:"data"`
	Auth          *api.SecretAuth `json:"auth"`
	LeaseID       string          `json:"lease_id"`
	LeaseDuration seconds         `json:"lease_duration"`
	Renewable     bool            `json:"renewable"`
	Errors        []string        `json:"errors"`
	Warnings      []string        `json:"warnings"`

	status int
}

// seconds is how Vault gives a length of time.
type seconds int64

func (s seconds) duration() time.Duration { return time.Duration(s) * time.Second }

func (r reply) says(text string) bool {
	return slices.ContainsFunc(r.Errors, func(message string) bool { return strings.Contains(message, text) })
}

// tokenIsGone tells a dead token from a denied path or address, and from a proxy's refusal.
func (r reply) tokenIsGone() bool {
	return r.status == http.StatusForbidden && (r.says("invalid token") || r.says("bad token"))
}

// decode reads the data of a successful reply.
func decode[T any](r reply) (T, error) {
	var data T
	if r.status != http.StatusOK {
		return data, peer.Status(r.status, nil)
	}
	if json.Unmarshal(r.Data, &data) != nil {
		return data, peer.Garbled()
	}
	return data, nil
}

func (c *client) get(ctx context.Context, token, path string, query url.Values) (reply, error) {
	return parse(c.as(token).ReadRawWithDataWithContext(ctx, path, query))
}

func (c *client) post(ctx context.Context, token, path string, fields map[string]string) (reply, error) {
	return postJSON(ctx, c, token, path, fields)
}

func postJSON[T any](ctx context.Context, c *client, token, path string, content T) (reply, error) {
	body, err := json.Marshal(content)
	if err != nil {
		return reply{}, peer.Failure(err)
	}
	return parse(c.as(token).WriteRawWithContext(ctx, path, body))
}

func (c *client) as(token string) *api.Logical {
	return c.api.WithRequestCallbacks(func(request *api.Request) { request.ClientToken = token }).Logical()
}

// parse has no error only for Vault's own 200, 400, 403 and 404, whose meaning depends on the call.
// With any other status it still returns the reply, for the calls that expect a 204 or can explain a 500.
func parse(response *api.Response, err error) (reply, error) {
	if response == nil {
		return reply{}, cmp.Or(peer.Failure(err), peer.Garbled())
	}
	defer func() { _ = response.Body.Close() }()
	if _, refused := errors.AsType[*api.ResponseError](err); err != nil && !refused {
		return reply{}, peer.Failure(err)
	}
	r := reply{status: response.StatusCode}
	fromVault := json.Unmarshal(transport.Body(response.Response), &r) == nil && (r.Data != nil || r.Errors != nil)
	switch {
	case r.says("Vault is sealed"):
		return reply{}, providers.Errorf(providers.Unavailable, "Vault is sealed: unseal it")
	case r.says("Upgrading from non-versioned to versioned"), r.says("Waiting for the primary to upgrade"):
		return reply{}, providers.Errorf(providers.Unavailable, "Vault is upgrading the mount to KV version 2: wait for it to finish")
	case fromVault && slices.Contains([]int{http.StatusOK, http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound}, r.status):
		return r, nil
	}
	return r, peer.Status(r.status, response.Header)
}
