package gcp

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/gcp/gcptest"
	"github.com/keyferry/keyferry/providers/providertest"
)

func TestWorkloads(t *testing.T) {
	// Should a source look for the pod's own credentials, the SDK stops at this file and tries no metadata address.
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", filepath.Join(t.TempDir(), "missing"))
	cloud, _ := start(t)
	cloud.Refuse("denied", denial(t, "IAM_PERMISSION_DENIED"))
	cloud.Trust.Allow(providertest.App, payments)
	providertest.RunWorkloads(t, providertest.Cloud{
		Server: cloud.Server,
		Connect: func(t *testing.T, none bool) providers.Provider {
			settings := cloud.Settings("gcp")
			if none {
				settings.Auth = v1alpha1.GCPAuth{None: true}
			}
			return connect(t, settings, cloud.Credentials())
		},
		Audience: gcptest.ProviderAudience, Role: payments, Path: "app", Denied: "denied",
		Reader: cloud.Reader, ExpireSessions: cloud.Tokens.Expire,
	})
}

func TestAWorkloadWithNoRoleReadsAsItself(t *testing.T) {
	cloud, _ := start(t)
	settings := cloud.Settings("gcp")
	settings.Auth.Role = payments
	for pool, audience := range map[string]string{gcptest.Provider: gcptest.ProviderAudience, gcptest.Cluster: gcptest.ClusterAudience} {
		settings.WorkloadIdentityProvider = pool
		_, err := connect(t, settings, cloud.Credentials()).Read(t.Context(), providertest.Workload(providertest.App, audience, "", "app"))
		require.NoError(t, err)
		require.Equal(t, "system:serviceaccount:payments:api", cloud.Reader())
	}
	require.Equal(t, cloud.Count(""), cloud.Count("/v1/token")+cloud.Count("AccessSecretVersion"), "neither the source's key nor its role is used")

	settings.WorkloadIdentityProvider = gcptest.Provider + "-deleted"
	_, err := connect(t, settings, cloud.Credentials()).Read(t.Context(), providertest.Workload(providertest.App, gcptest.ProviderAudience, "", "app"))
	providertest.RequireClass(t, providers.Denied, err, "invalid_target", "workloadIdentityProvider")
}
