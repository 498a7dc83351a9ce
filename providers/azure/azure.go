// Package azure reads the secrets of one Azure Key Vault.
package azure

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azsecrets"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/sessions"
	"github.com/keyferry/keyferry/providers/internal/spelling"
	"github.com/keyferry/keyferry/providers/internal/transport"
)

const peer transport.Peer = "Azure Key Vault"

// apiVersion has all that keyferry uses. The SDK's default is the newest, which reaches the sovereign clouds late.
const apiVersion = "7.1"

var (
	isName    = spelling.Of(`[A-Za-z0-9-]+`, 127)
	isVersion = spelling.Of(`([0-9a-fA-F]{32})?`, 32)
)

// CheckName refuses what is not a secret's plain name.
func CheckName(path string) error {
	if !isName(path) {
		return providers.Errorf(providers.Invalid,
			"%q is not a Key Vault name: use the name, not a URL, in up to 127 letters, digits and -; another vault is another source", path)
	}
	return nil
}

type provider struct{ *identity }

// New returns a provider for one vault.
func New(ctx context.Context, settings *v1alpha1.AzureStore, secrets providers.Credentials) (providers.Provider, error) {
	id, err := newIdentity(ctx, settings, secrets)
	if err != nil {
		return nil, err
	}
	return &provider{id}, nil
}

// client calls as whom the request names. It holds no connection, so each read has its own.
func (p *provider) client(request providers.Request) (*azsecrets.Client, error) {
	options := withoutRetries(signer{p.identity, request})
	options.APIVersion = apiVersion
	// The signer signs each request as it sends it, so the SDK needs no credential.
	client, err := azsecrets.NewClient(string(p.settings.Address), nil, &azsecrets.ClientOptions{ClientOptions: options})
	if err != nil {
		return nil, peer.BadAddress()
	}
	return client, nil
}

func (p *provider) Read(ctx context.Context, request providers.Request) (providers.Secret, error) {
	if !isVersion(request.Version) {
		return providers.Secret{}, providers.Errorf(providers.Invalid, "%q is not a version: use the 32 hexadecimal digits that end its URL", request.Version)
	}
	client, err := p.client(request)
	if err != nil {
		return providers.Secret{}, err
	}
	reply, err := client.GetSecret(ctx, request.Path, request.Version, nil)
	switch code := errorCode(err); {
	case code == "SecretNotFound":
		return providers.Secret{}, providers.Errorf(providers.NotFound, "%s has no secret %q, or not that version of it: check the name, or recover it", peer, request.Path)
	case code == "SecretDisabled":
		return providers.Secret{}, providers.Errorf(providers.NotFound, "that version of %q is disabled in %s: enable it, or add a new one", request.Path, peer)
	case isDenial(err):
		return providers.Secret{}, providers.Errorf(providers.Denied, "Azure denies %s %q: give its identity the role Key Vault Secrets User", sessions.Who(request), request.Path)
	case err != nil:
		return providers.Secret{}, classify(err)
	case reply.Value == nil || reply.ID == nil:
		return providers.Secret{}, peer.Garbled()
	}
	return providers.Secret{Data: providers.Bytes(*reply.Value), Version: reply.ID.Version()}.WithinLimit(request.Path)
}

// List leaves out disabled secrets, which cannot be read.
func (p *provider) List(ctx context.Context, request providers.Request) ([]string, error) {
	if request.Path != "" {
		return nil, providers.NoFolders(request.Path)
	}
	client, err := p.client(request)
	if err != nil {
		return nil, err
	}
	pager := client.NewListSecretPropertiesPager(nil)
	return providers.ListPages("", func(string) (names []string, next string, err error) {
		page, err := pager.NextPage(ctx)
		if isDenial(err) {
			return nil, "", providers.Errorf(providers.Denied, "Azure denies %s a listing: give it Key Vault Secrets User on the whole vault, or name each secret", sessions.Who(request))
		}
		for _, secret := range page.Value {
			if secret == nil || secret.ID == nil {
				return nil, "", peer.Garbled()
			}
			if attributes := secret.Attributes; attributes == nil || attributes.Enabled == nil || *attributes.Enabled {
				names = append(names, path.Base(string(*secret.ID)))
			}
		}
		if page.NextLink != nil {
			next = *page.NextLink
		}
		return names, next, classify(err)
	})
}

func (p *provider) Check(ctx context.Context) error {
	if p.settings.Auth.None {
		return p.checkAddress(ctx)
	}
	client, err := p.client(providers.Request{})
	if err != nil {
		return err
	}
	_, err = client.GetSecret(ctx, providers.ProbeName, "", nil)
	if isDenial(err) || errorCode(err) == "SecretNotFound" {
		return nil
	}
	return classify(err)
}

// checkAddress sends no token, and the vault's challenge proves the address. The SDK would try to answer that challenge.
func (p *provider) checkAddress(ctx context.Context) error {
	probe := strings.TrimSuffix(string(p.settings.Address), "/") + "/secrets/" + providers.ProbeName + "?api-version=" + apiVersion
	reply, err := peer.Call(ctx, p.http, http.MethodGet, probe, http.Header{}, nil)
	if err != nil || reply.Status == http.StatusUnauthorized && strings.HasPrefix(reply.Header.Get("WWW-Authenticate"), "Bearer ") {
		return err
	}
	return peer.Status(reply.Status, reply.Header)
}

func (p *provider) Close() { p.http.CloseIdleConnections() }

// errorCode is the most exact one in a refusal. Azure's messages are not passed on, as they name identities and subscriptions.
func errorCode(err error) string {
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return ""
	}
	var body struct {
		Error struct{ InnerError struct{ Code string } }
	}
	if content, err := runtime.Payload(refusal.RawResponse); err == nil && json.Unmarshal(content, &body) == nil && body.Error.InnerError.Code != "" {
		return body.Error.InnerError.Code
	}
	return refusal.ErrorCode
}

// isDenial reports whether the vault knew the caller, and its roles or access policies said no.
func isDenial(err error) bool {
	code := errorCode(err)
	return code == "ForbiddenByRbac" || code == "ForbiddenByPolicy" || code == "AccessDenied" || code == "Forbidden"
}

func classify(err error) error {
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	switch code := errorCode(err); {
	case !ok:
		return peer.Failure(err)
	case refusal.StatusCode == http.StatusForbidden && (code == "ForbiddenByFirewall" || code == "ForbiddenByConnection"):
		return providers.Errorf(providers.Denied, "the vault's firewall refuses keyferry: allow the cluster's network, or use a private endpoint")
	}
	return peer.Status(refusal.StatusCode, refusal.RawResponse.Header)
}
