package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/sessions"
	"github.com/keyferry/keyferry/providers/internal/spelling"
	"github.com/keyferry/keyferry/providers/internal/transport"
)

const entraPeer transport.Peer = "Microsoft Entra ID"

const audience = "api://AzureADTokenExchange"

var isClientID = spelling.Of(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`, 36)

// Audience is that of a workload's token, if the source names the tenant that is to take it.
func Audience(settings *v1alpha1.AzureStore) string {
	if settings.Auth.TenantID == "" {
		return ""
	}
	return audience
}

func checkClientID(role string) error {
	if !isClientID(role) {
		return providers.Errorf(providers.Invalid, "the role %.200q is not a client ID: write it like 00000000-0000-0000-0000-000000000000", role)
	}
	return nil
}

// An identity sends requests to one vault with the source's token or a workload's. It takes the place of the SDK's
// challenge, which lets the server choose the tenant, repeats a token that has died, and panics on a malformed header.
type identity struct {
	settings *v1alpha1.AzureStore
	http     *http.Client
	host     string
	// clientSecret is empty where the identity is the pod's.
	clientSecret string
	tokens       *sessions.Cache[string]
}

func newIdentity(ctx context.Context, settings *v1alpha1.AzureStore, secrets providers.Credentials) (*identity, error) {
	trust, err := transport.TrustAlso(settings.CABundle)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(string(settings.Address))
	if err != nil {
		return nil, peer.BadAddress()
	}
	id := &identity{settings: settings, http: transport.NewClient(trust), host: address.Hostname()}
	id.tokens = sessions.New(sessions.Cloud[string]{NoIdentity: settings.Auth.None, CheckRole: checkClientID, Login: id.login})
	if ref := settings.Auth.SecretRef; ref != nil {
		id.clientSecret, err = secrets.Require(ctx, ref.Name, "AZURE_CLIENT_SECRET")
	}
	return id, err
}

func withoutRetries(sender policy.Transporter) azcore.ClientOptions {
	return azcore.ClientOptions{Transport: sender, Retry: policy.RetryOptions{MaxRetries: -1}}
}

// A signer is an identity for the calls of one read or listing.
type signer struct {
	*identity
	as providers.Request
}

// Do signs and sends a request that has no body.
func (s signer) Do(request *http.Request) (response *http.Response, err error) {
	// The address of a listing's next page comes from the server.
	if request.URL.Scheme != "https" || !strings.EqualFold(request.URL.Hostname(), s.host) {
		return nil, peer.Garbled()
	}
	err = s.tokens.Use(request.Context(), s.as, func(token string) (dead bool, err error) {
		request.Header.Set("Authorization", "Bearer "+token)
		if response, err = s.http.Do(request); err != nil || response.StatusCode != http.StatusUnauthorized { //nolint:gosec,bodyclose // The host is checked above, and the SDK closes the body.
			return false, err
		}
		response.Body.Close()
		return true, providers.Errorf(providers.Denied, "%s does not accept the token of %s: check that the vault is in the identity's tenant", peer, sessions.Who(s.as))
	})
	if err != nil {
		return nil, err
	}
	return response, nil
}

// scope is the vault's domain, which differs from cloud to cloud.
func scope(host string) string {
	_, domain, _ := strings.Cut(strings.ToLower(host), ".")
	return "https://" + domain + "/.default"
}

// login makes the credential anew each time, so that the SDK's own cache cannot hand back a token that has died.
func (id *identity) login(ctx context.Context, as providers.Request) (string, time.Time, error) {
	sender := &witness{client: id.http}
	credential, err := id.credential(as, withoutRetries(sender))
	if err != nil {
		return "", time.Time{}, providers.Errorf(providers.Invalid, "keyferry's pod has no Azure identity: "+
			"label its pods azure.workload.identity/use=true and give both of its ServiceAccounts a client ID, or set auth.secretRef, tenantID and clientID"+sessions.OrNone)
	}
	token, err := credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{scope(id.host)}})
	if err != nil {
		return "", time.Time{}, cmp.Or(entraPeer.Failure(sender.failure), tokenFailure(as, err))
	}
	return token.Token, token.ExpiresOn, nil
}

// credential turns instance discovery off, since it calls the public cloud whatever the authority.
func (id *identity) credential(as providers.Request, options azcore.ClientOptions) (azcore.TokenCredential, error) {
	auth, authority := id.settings.Auth, string(id.settings.AuthorityHost)
	if as.Token == "" && id.clientSecret == "" {
		options.Cloud.ActiveDirectoryAuthorityHost = authority
		return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
			ClientOptions: options, TenantID: auth.TenantID, ClientID: auth.ClientID, DisableInstanceDiscovery: true,
		})
	}
	// Left empty, it would be taken from the environment.
	options.Cloud.ActiveDirectoryAuthorityHost = cmp.Or(authority, cloud.AzurePublic.ActiveDirectoryAuthorityHost)
	if as.Token != "" {
		return azidentity.NewClientAssertionCredential(auth.TenantID, as.Role, func(context.Context) (string, error) { return string(as.Token), nil },
			&azidentity.ClientAssertionCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	}
	return azidentity.NewClientSecretCredential(auth.TenantID, auth.ClientID, id.clientSecret,
		&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
}

// A witness keeps why a request failed, of which the SDK passes on only the text.
type witness struct {
	client  *http.Client
	failure error
}

func (w *witness) Do(request *http.Request) (response *http.Response, err error) {
	response, w.failure = w.client.Do(request) //nolint:gosec // The administrator names the authority.
	return response, w.failure
}

func tokenFailure(as providers.Request, err error) error {
	refusal, ok := errors.AsType[*azidentity.AuthenticationFailedError](err)
	if !ok || refusal.RawResponse == nil {
		if as.Token != "" {
			return entraPeer.Garbled()
		}
		return providers.Errorf(providers.Unavailable,
			"keyferry could not get a token from %s: check the source's authorityHost, and that the workload identity's token is mounted", entraPeer)
	}
	var body struct {
		Codes []int `json:"error_codes"`
	}
	reply := refusal.RawResponse
	content, _ := runtime.Payload(reply)
	if refused := reply.StatusCode == http.StatusBadRequest || reply.StatusCode == http.StatusUnauthorized; refused && json.Unmarshal(content, &body) == nil && len(body.Codes) > 0 {
		return providers.Errorf(providers.Denied, "%s refused %s (AADSTS%d): %s", entraPeer, sessions.Who(as), body.Codes[0], loginFix(as))
	}
	return entraPeer.Status(reply.StatusCode, reply.Header)
}

func loginFix(as providers.Request) string {
	if as.Token == "" {
		return "check tenantID and clientID, and that the client secret is current or that a federated credential names each of keyferry's ServiceAccounts"
	}
	return "check that the client ID is in the source's tenant, and has a federated credential for this cluster's issuer, the subject " +
		sessions.Subject(as.ServiceAccount) + " and the audience " + audience
}
