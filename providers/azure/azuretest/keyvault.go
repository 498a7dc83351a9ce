// Package azuretest serves the SDK's own fake Key Vault over HTTPS, with a stand-in for Microsoft Entra ID.
package azuretest

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	azfake "github.com/Azure/azure-sdk-for-go/sdk/azcore/fake"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azsecrets"
	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azsecrets/fake"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers/providertest"
)

// The one tenant, the token of keyferry's own pod, and the audience of its federated credentials.
const (
	Tenant   = "example-tenant"
	PodToken = "pod-token"
	Audience = "api://AzureADTokenExchange"
)

const pageSize = 5

// A Vault is one Key Vault and its tenant.
type Vault struct {
	*providertest.Server
	Tokens providertest.Tokens
	// Trust is the federated credentials of each client ID.
	Trust providertest.Trust

	fake *fake.ServerTransport

	// mu is held throughout each call to the fake.
	mu       sync.Mutex
	secrets  map[string][]string
	refusals map[string]string
	reader   string
}

// Start serves at address until the test ends.
func Start(t testing.TB, address string) *Vault {
	t.Helper()
	v := &Vault{secrets: map[string][]string{}, refusals: map[string]string{}}
	v.fake = fake.NewServerTransport(&fake.Server{GetSecret: v.get, NewListSecretPropertiesPager: v.list})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /"+Tenant+"/v2.0/.well-known/openid-configuration", v.describe)
	mux.HandleFunc("POST /"+Tenant+"/oauth2/v2.0/token", v.grant)
	mux.HandleFunc("GET /secrets", v.dispatch)
	mux.HandleFunc("GET /secrets/{name}", v.dispatch)
	mux.HandleFunc("GET /secrets/{name}/{version...}", v.dispatch)
	v.Server = providertest.Serve(t, address, mux)
	return v
}

// Settings point the store here, with the credentials in the Secret of that name.
func (v *Vault) Settings(secretName string) *v1alpha1.AzureStore {
	return &v1alpha1.AzureStore{
		Address: v1alpha1.HTTPSURL(v.URL), AuthorityHost: v1alpha1.HTTPSURL(v.URL), CABundle: v.CABundle,
		Auth: v1alpha1.AzureAuth{TenantID: Tenant, ClientID: "keyferry", SecretRef: &v1alpha1.SecretRef{Name: secretName}},
	}
}

// Credentials is the data of that Secret.
func (*Vault) Credentials() map[string]string {
	return map[string]string{"AZURE_CLIENT_SECRET": providertest.Canary}
}

// Put adds a version to a secret, and returns it.
func (v *Vault) Put(name string, value []byte) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	name = strings.ToLower(name)
	v.secrets[name] = append(v.secrets[name], string(value))
	return versionID(len(v.secrets[name]) - 1)
}

// Refuse answers reads of a secret with 403 and an inner error code, such as SecretDisabled. The empty name stands for listings.
func (v *Vault) Refuse(name, code string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.refusals[strings.ToLower(name)] = code
}

// Reader returns the client ID that made the latest call.
func (v *Vault) Reader() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.reader
}

func versionID(index int) string { return fmt.Sprintf("%032x", index) }

func (v *Vault) describe(w http.ResponseWriter, r *http.Request) {
	const document = `{"issuer":"%[1]s/v2.0","authorization_endpoint":"%[1]s/oauth2/v2.0/authorize","token_endpoint":"%[1]s/oauth2/v2.0/token"}`
	providertest.Reply(http.StatusOK, fmt.Sprintf(document, v.URL+"/"+Tenant))(w, r)
}

func (v *Vault) grant(w http.ResponseWriter, r *http.Request) {
	if code := v.refusal(r); code != 0 {
		const refusal = `{"error":"invalid_client","error_description":%q,"error_codes":[%d]}`
		providertest.Reply(http.StatusUnauthorized, fmt.Sprintf(refusal, providertest.Canary, code))(w, r)
		return
	}
	token := v.Tokens.Issue(r.PostFormValue("client_id"))
	providertest.Reply(http.StatusOK, fmt.Sprintf(`{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, token))(w, r)
}

// refusal returns the AADSTS number for a request that gets no token.
func (v *Vault) refusal(r *http.Request) int {
	assertion := r.PostFormValue("client_assertion")
	switch subject := providertest.Subject(assertion, Audience); {
	case r.PostFormValue("client_secret") == providertest.Canary, assertion == PodToken:
		return 0
	case assertion == "", r.PostFormValue("client_assertion_type") != "urn:ietf:params:oauth:client-assertion-type:jwt-bearer":
		return 7000215
	case subject == "":
		return 700212
	case !v.Trust.Allows(subject, r.PostFormValue("client_id")):
		return 700213
	}
	return 0
}

// dispatch hands a request to the fake, and adds the refusals that the fake cannot word.
func (v *Vault) dispatch(w http.ResponseWriter, r *http.Request) {
	method, name := "Client.GetSecret", strings.ToLower(r.PathValue("name"))
	if name == "" || strings.HasPrefix(name, "fake_page_") {
		method = "Client.NewListSecretPropertiesPager"
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.reader = v.Tokens.Holder(r.Header.Get("Authorization")); v.reader == "" {
		providertest.Reply(http.StatusUnauthorized, `{"error":{"code":"Unauthorized"}}`, "WWW-Authenticate", `Bearer authorization="x", resource="x"`)(w, r)
		return
	}
	if code := v.refusals[name]; code != "" {
		const refusal = `{"error":{"code":"Forbidden","message":%q,"innererror":{"code":%q}}}`
		providertest.Reply(http.StatusForbidden, fmt.Sprintf(refusal, providertest.Canary, code))(w, r)
		return
	}
	r.URL.Scheme, r.URL.Host = "https", r.Host
	response, err := v.fake.Do(r.WithContext(context.WithValue(r.Context(), runtime.CtxAPINameKey{}, method)))
	if err != nil {
		providertest.Reply(http.StatusNotFound, `{"error":{"code":"SecretNotFound"}}`)(w, r)
		return
	}
	defer response.Body.Close()
	_, _ = io.Copy(w, response.Body)
}

func (v *Vault) id(name, version string) *azsecrets.ID {
	return new(azsecrets.ID(string(v.URL) + path.Join("/secrets", name, version)))
}

func (v *Vault) get(_ context.Context, name, version string, _ *azsecrets.GetSecretOptions) (reply azfake.Responder[azsecrets.GetSecretResponse], refusal azfake.ErrorResponder) {
	for index, value := range slices.Backward(v.secrets[strings.ToLower(name)]) {
		if version == "" || version == versionID(index) {
			reply.SetResponse(http.StatusOK, azsecrets.GetSecretResponse{Secret: azsecrets.Secret{ID: v.id(name, versionID(index)), Value: &value}}, nil)
			return reply, refusal
		}
	}
	refusal.SetResponseError(http.StatusNotFound, "SecretNotFound")
	return reply, refusal
}

// list starts with an empty page.
func (v *Vault) list(*azsecrets.ListSecretPropertiesOptions) (pager azfake.PagerResponder[azsecrets.ListSecretPropertiesResponse]) {
	for _, names := range slices.AppendSeq([][]string{nil}, slices.Chunk(slices.Sorted(maps.Keys(v.secrets)), pageSize)) {
		var page azsecrets.ListSecretPropertiesResponse
		for _, name := range names {
			enabled := v.refusals[name] != "SecretDisabled"
			page.Value = append(page.Value, &azsecrets.SecretProperties{ID: v.id(name, ""), Attributes: &azsecrets.SecretAttributes{Enabled: &enabled}})
		}
		pager.AddPage(http.StatusOK, page, nil)
	}
	return pager
}
