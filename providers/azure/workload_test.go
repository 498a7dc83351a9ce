package azure

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/azure/azuretest"
	"github.com/keyferry/keyferry/providers/providertest"
)

func TestWorkloads(t *testing.T) {
	const clientID = "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
	elsewhere := providertest.Serve(t, providertest.Loopback, http.NotFoundHandler())
	t.Setenv("AZURE_AUTHORITY_HOST", string(elsewhere.URL))
	t.Setenv("AZURE_TENANT_ID", "of-the-environment")
	t.Setenv("AZURE_FEDERATED_TOKEN_FILE", "")
	vault, _ := start(t)
	vault.Refuse("denied", "ForbiddenByRbac")
	vault.Trust.Allow(providertest.App, clientID)
	providertest.RunWorkloads(t, providertest.Cloud{
		Server: vault.Server,
		Connect: func(t *testing.T, none bool) providers.Provider {
			settings := vault.Settings("azure")
			settings.CABundle += elsewhere.CABundle
			if none {
				settings.Auth = v1alpha1.AzureAuth{None: true, TenantID: azuretest.Tenant}
			}
			return connect(t, settings, vault.Credentials())
		},
		Audience: azuretest.Audience, Role: clientID, Path: "app", Denied: "denied",
		Reader: vault.Reader, ExpireSessions: vault.Tokens.Expire,
	})
	require.Zero(t, elsewhere.Count(""))
}
