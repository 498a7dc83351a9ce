//go:build integration

package leases

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/test/harness"
)

const staticUser = "teams/$NS/database/static-creds/static"

func (ns tenant) addStaticRole(period time.Duration) {
	ns.t.Helper()
	ns.db.Query(ns.t, "CREATE ROLE static LOGIN")
	ns.VaultWrite("teams/$NS/database/static-roles/static", harness.Fields{"db_name": "main", "username": "static", "rotation_period": period.String()})
}

func TestStaticRoleRotationPassesAClosedWindow(t *testing.T) {
	const period = 40 * time.Second
	ns := newTenant(t, long, long, "refreshInterval: 1h")
	ns.Kubectl("annotate", "namespace", "$NS", closedWindow())
	ns.addStaticRole(period)
	ns.Apply(harness.SyncedSecret("db", `dataFrom: ["$NS:`+staticUser+`"]`))
	clients := []harness.Client{ns.db.WithVariables("restart", "$NS"), ns.db.WithReload("reload", "$NS"), ns.db.WithSecretVariables("synced", "db")}
	for _, client := range clients {
		ns.Apply(strings.ReplaceAll(client.Deployment(t, 1), harness.DatabaseUser, staticUser))
	}
	for _, client := range clients {
		ns.AwaitLogin(client.Name)
	}

	// The old password stops working at once, so some logins must fail.
	harness.Await(t, "the rotation", func() error { return harness.Unless(len(ns.FailedLogins("")) > 0, "no login has failed") })
	rotated := ns.FailedLogins("")[0].Time
	for _, client := range clients {
		ns.AwaitLogin(client.Name)
		t.Logf("%s logged in again within %s", client.Name, time.Since(rotated).Round(100*time.Millisecond))
	}
	assert.Less(t, time.Since(rotated), 15*time.Second)
	assert.Empty(t, ns.records())
}

func TestClosedWindowDelaysNoReplacement(t *testing.T) {
	ns := newTenant(t, ttl, maxTTL)
	ns.Kubectl("annotate", "namespace", "$NS", closedWindow())
	ns.Apply(harness.SyncedSecret("db", fromUser))
	ns.Apply(ns.db.WithVariables("restart", "$NS").Deployment(t, 1) + ns.db.WithSecretVariables("synced", "db").Deployment(t, 1))
	old := []string{ns.AwaitLogin("restart").User, ns.AwaitLogin("synced").User}
	ns.AwaitUsers(t, ns.AwaitLogin("restart", old...).User, ns.AwaitLogin("synced", old...).User)
	ns.assertNoFailedLogin("", time.Time{})
}

func TestBarePodIsWarnedAndThenFails(t *testing.T) {
	ns := newTenant(t, ttl, ttl)
	pod := ns.create(ns.db.WithVariables("app", "$NS").Template(t))
	ns.AwaitLogin(pod.Name)
	values := ns.values()
	require.Len(t, values, 1)

	pod.AwaitEvent("Warning ValueWillEnd", values[0].EndTime.UTC().Format(time.RFC3339))
	assert.Less(t, time.Now(), values[0].ReplaceTime.Time, "the warning is late")
	ns.awaitVerdict(pod.Name, v1alpha1.Failing, "Expired")
	assert.WithinRange(t, time.Now(), values[0].EndTime.Time, values[0].EndTime.Add(10*time.Second))
	ns.AwaitUsers(t)
	for _, login := range ns.FailedLogins(pod.Name) {
		assert.False(t, login.Time.Before(values[0].EndTime.Time), "it ended before the time that keyferry gave: %+v", login)
	}
	assert.Len(t, ns.Minted(t), 1)
}

func TestBadDeployLosesNeitherItsOldPodsUserNorItsHistory(t *testing.T) {
	ns := newTenant(t, ttl, 3*ttl)
	ns.Apply(ns.db.WithVariables("app", "$NS").Deployment(t, 1))
	old := ns.AwaitLogin("app").User
	ends := ns.values()[0].EndTime.Time
	ns.Kubectl("patch", "deployment", "app", "--type=json", "-p", `[{"op": "replace", "path": "/spec/template/spec/containers/0/command", "value": ["/missing"]}]`)

	time.Sleep(time.Until(ends))
	ns.AwaitLogin("app", old)
	harness.AwaitText(t, ns.Events, "is in a rollout that is stuck")
	ns.assertNoFailedLogin("", time.Time{})
	assert.Len(t, strings.Fields(ns.Kubectl("get", "replicasets", "-o", "name")), 2, "a third would be what 'kubectl rollout undo' left")
}
