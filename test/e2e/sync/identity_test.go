//go:build integration

package sync

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	ns, roles := newNamespace(t), harness.Kube.RbacV1().ClusterRoles()
	role, err := roles.Get(t.Context(), string(harness.Reconciler), metav1.GetOptions{})
	require.NoError(t, err)
	setRules := func(rules []rbacv1.PolicyRule) {
		role.Rules = rules
		role, err = roles.Update(context.Background(), role, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	defer setRules(role.Rules)
	setRules(slices.DeleteFunc(slices.Clone(role.Rules), func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "serviceaccounts/token") }))

	syncAsAPI(ns)
	assert.Contains(t, ns.Synced("db").AwaitReason(t, "Denied").Ready().Message, "resourceNames [api]")
	ns.Kubectl("create", "role", "keyferry-tokens", "--verb=create", "--resource=serviceaccounts/token", "--resource-name=api")
	ns.Kubectl("create", "rolebinding", "keyferry-tokens", "--role=keyferry-tokens", "--serviceaccount=keyferry:keyferry-reconciler")
	ns.AwaitSecret("db", "password", "hunter2")
}
