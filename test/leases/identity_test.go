//go:build integration

package leases

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keyferry/keyferry/test/harness"
)

func TestWorkloadIsIssuedUsersAsItself(t *testing.T) {
	ns := newTenant(t, ttl, maxTTL)
	ns.Kubectl("create", "serviceaccount", "api")
	ns.VaultWrite("auth/kubernetes/role/$NS", harness.Fields{"bound_service_account_names": "api", "bound_service_account_namespaces": "$NS"})
	ns.Source().Patch(t, `{"spec": {"access": [{"namespaces": ["*"], "paths": ["**"], "allow": ["issue"], "identity": "workload", "role": "{namespace}"}]}}`)
	ns.Source().AwaitReason(t, "Connected")

	ns.Apply(harness.SyncedSecret("db", fromUser+", serviceAccountName: api"))
	clients := []harness.Client{ns.db.WithVariables("restart", "$NS"), ns.db.WithReload("reload", "$NS"), ns.db.WithSecretVariables("synced", "db")}
	for _, client := range clients {
		client.Spec = "serviceAccountName: api"
		ns.Apply(client.Deployment(t, 1))
	}
	var old, replaced []string
	for _, client := range clients {
		old = append(old, ns.AwaitLogin(client.Name).User)
	}
	refused := ns.create(wantsUser)
	refused.AwaitEvent("Warning", "default")

	for _, client := range clients {
		replaced = append(replaced, ns.AwaitLogin(client.Name, old...).User)
	}
	ns.AwaitUsers(t, replaced...)
	ns.assertNoFailedLogin("", time.Time{})
	assert.False(t, refused.Refresh().IsReady())
	assert.ElementsMatch(t, usersIn(ns.Logins("")), ns.Minted(t))
	ns.assertNothingLeaked()

	ns.Kubectl("delete", "deployments,syncedsecrets,secrets", "--all", "--cascade=foreground")
	ns.assertLeftWith(time.Now())
}
