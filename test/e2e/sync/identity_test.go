//go:build integration

package sync

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keyferry/keyferry/test/harness"
)

// syncAsAPI adds the SyncedSecret "db", which Vault lets only the ServiceAccount "api" read.
func syncAsAPI(ns *harness.Namespace) {
	ns.AddVaultRole("$NS", "api", "db")
	ns.AddSource("refreshInterval: 1s, " + harness.WorkloadAccess)
	ns.Apply(harness.SyncedSecret("db", "serviceAccountName: api, "+ownPassword))
}

func TestASecretIsSyncedAsItsServiceAccount(t *testing.T) {
	ns := newTenant(t)
	syncAsAPI(ns)
	ns.AwaitSecret("db", "password", "hunter2")

	const optional = `dataFrom: ["$NS:secret/teams/$NS/db?optional=true"]`
	ns.Apply(harness.SyncedSecret("neighbour", "serviceAccountName: default, "+optional) +
		harness.SyncedSecret("misspelt", "serviceAccountName: apl, "+optional) + harness.SyncedSecret("nobody", optional))
	for name, cause := range map[string]string{
		"neighbour": "service account name not authorized", "misspelt": `there is no ServiceAccount "apl"`, "nobody": "set serviceAccountName",
	} {
		assert.Contains(t, ns.Synced(name).AwaitReason(t, "Denied").Ready().Message, cause)
		_, err := ns.TrySecret(name)
		assert.True(t, apierrors.IsNotFound(err), name)
	}
	rotate(ns, "rotated")
}

func TestWithoutTheRightToRequestTokensATenantCanGrantIt(t *testing.T) {
	ns := newNamespace(t)
	require.NoError(t, harness.Install(slices.Concat(installArguments, []string{"--set", "reconciler.requestTokens=false"})...))
	defer func() { require.NoError(t, harness.Install(installArguments...)) }()

	syncAsAPI(ns)
	assert.Contains(t, ns.Synced("db").AwaitReason(t, "Denied").Ready().Message, "resourceNames [api]")
	ns.Kubectl("create", "role", "keyferry-tokens", "--verb=create", "--resource=serviceaccounts/token", "--resource-name=api")
	ns.Kubectl("create", "rolebinding", "keyferry-tokens", "--role=keyferry-tokens", "--serviceaccount=keyferry:keyferry-reconciler")
	ns.AwaitSecret("db", "password", "hunter2")
}
