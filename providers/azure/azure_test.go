package azure

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/azure/azuretest"
	"github.com/keyferry/keyferry/providers/providertest"
)

func connect(t *testing.T, settings *v1alpha1.AzureStore, credentials map[string]string) providers.Provider {
	t.Helper()
	provider, err := New(t.Context(), settings, providertest.Credentials(credentials))
	require.NoError(t, err)
	t.Cleanup(provider.Close)
	return provider
}

func start(t *testing.T) (*azuretest.Vault, providers.Provider) {
	t.Helper()
	vault := azuretest.Start(t, providertest.Loopback)
	vault.Put("app", []byte("value"))
	return vault, connect(t, vault.Settings("azure"), vault.Credentials())
}

func TestSuite(t *testing.T) {
	vault := azuretest.Start(t, providertest.Loopback)
	providertest.Run(t, providertest.Store{
		Server: vault.Server,
		Connect: func() (providers.Provider, error) {
			return New(t.Context(), vault.Settings("azure"), providertest.Credentials(vault.Credentials()))
		},
		Put:            func(_ *testing.T, path string, value []byte) string { return vault.Put(path, value) },
		Disable:        func(_ *testing.T, path string) { vault.Refuse(path, "SecretDisabled") },
		Deny:           func(_ *testing.T, path string) { vault.Refuse(path, "ForbiddenByRbac") },
		ExpireSessions: func(*testing.T) { vault.Tokens.Expire() },
		Throttle:       providertest.Reply(http.StatusTooManyRequests, `{"error":{"code":"Throttled"}}`, "Retry-After", "7"),
		RetryAfter:     7 * time.Second,
		AbsentVersion:  strings.Repeat("f", 32), HoldsEmpty: true, CheckPath: CheckName, FoldsCase: true,
		Aliases: func(path string) []string {
			return []string{"https://example.vault.azure.net/secrets/" + path, path + "/versions"}
		},
	})
}

func TestListing(t *testing.T) {
	vault, provider := start(t)
	vault.Put("off", []byte("x"))
	vault.Refuse("off", "SecretDisabled")
	names, err := provider.List(t.Context(), providers.Request{})
	require.NoError(t, err)
	require.Equal(t, []string{"app"}, names)

	vault.Refuse("", "AccessDenied")
	_, err = provider.List(t.Context(), providers.Request{})
	providertest.RequireClass(t, providers.Denied, err, "whole vault")

	// The same server under another name, which its certificate would be refused for if it were called.
	elsewhere := strings.Replace(string(vault.URL), "127.0.0.1", "localhost", 1)
	for _, page := range []string{fmt.Sprintf(`{"value":[],"nextLink":%q}`, elsewhere), `{"value":[null]}`, `{"value":[{}]}`} {
		vault.Fail(providertest.Reply(http.StatusOK, page))
		_, err = provider.List(t.Context(), providers.Request{})
		providertest.RequireClass(t, providers.Unavailable, err, "cannot understand")
	}
}

func TestANumberIsNoVersion(t *testing.T) {
	_, provider := start(t)
	_, err := provider.Read(t.Context(), providers.Request{Path: "app", Version: "2"})
	providertest.RequireClass(t, providers.Invalid, err, "32 hexadecimal digits")
}

func TestTokensAreForTheVaultsOwnCloud(t *testing.T) {
	require.Equal(t, "https://vault.azure.net/.default", scope("Example.Vault.Azure.net"))
	require.Equal(t, "https://vault.usgovcloudapi.net/.default", scope("example.vault.usgovcloudapi.net"))
}

func TestEveryCallAsksForAnAPIVersionThatEveryCloudHas(t *testing.T) {
	vault, provider := start(t)
	require.NoError(t, providertest.Read(t, provider, "app"))
	_, err := provider.List(t.Context(), providers.Request{})
	require.NoError(t, err)
	require.Equal(t, vault.Count("/secrets"), vault.Count("api-version=7.1"))
}

func TestCheck(t *testing.T) {
	vault, provider := start(t)
	vault.Refuse(providers.ProbeName, "ForbiddenByRbac")
	require.NoError(t, provider.Check(t.Context()), "a narrow role is no fault")
	vault.Refuse(providers.ProbeName, "ForbiddenByFirewall")
	providertest.RequireClass(t, providers.Denied, provider.Check(t.Context()), "firewall")

	wrongSecret := connect(t, vault.Settings("azure"), map[string]string{"AZURE_CLIENT_SECRET": "old"})
	providertest.RequireClass(t, providers.Denied, wrongSecret.Check(t.Context()), "AADSTS7000215")

	other := azuretest.Start(t, providertest.Loopback)
	settings := vault.Settings("azure")
	settings.AuthorityHost = v1alpha1.HTTPSURL(other.URL)
	providertest.RequireClass(t, providers.Unavailable, connect(t, settings, vault.Credentials()).Check(t.Context()), "Entra", "caBundle")
	settings.CABundle += other.CABundle
	providertest.RequireClass(t, providers.Denied, connect(t, settings, vault.Credentials()).Check(t.Context()), "tenant")
	other.Fail(providertest.Reply(http.StatusServiceUnavailable, providertest.Canary))
	providertest.RequireClass(t, providers.Unavailable, connect(t, settings, vault.Credentials()).Check(t.Context()), "Entra", "503")
}

func TestWorkloadIdentity(t *testing.T) {
	vault, withSecret := start(t)
	settings := vault.Settings("")
	settings.Auth = v1alpha1.AzureAuth{}
	tokenFile := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(tokenFile, []byte(azuretest.PodToken), 0o600))
	t.Setenv("AZURE_FEDERATED_TOKEN_FILE", tokenFile)
	t.Setenv("AZURE_CLIENT_ID", "workload")
	t.Setenv("AZURE_TENANT_ID", "")
	providertest.RequireClass(t, providers.Invalid, connect(t, settings, nil).Check(t.Context()), "azure.workload.identity/use", "auth.none")

	t.Setenv("AZURE_TENANT_ID", azuretest.Tenant)
	require.NoError(t, providertest.Read(t, connect(t, settings, nil), "app"))
	require.Equal(t, "workload", vault.Reader())
	settings.Auth.ClientID = "second"
	require.NoError(t, providertest.Read(t, connect(t, settings, nil), "app"))
	require.Equal(t, "second", vault.Reader())
	require.NoError(t, providertest.Read(t, withSecret, "app"))
	require.Equal(t, "keyferry", vault.Reader(), "a source with a client secret takes nothing from the environment")
}
