//go:build integration

// Package leases tests issued values on real pods, with a real PostgreSQL. The tests that disturb the install
// run first, one at a time. The others call newTenant and run side by side.
package leases

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/test/harness"
)

const (
	ttl, maxTTL = 30 * time.Second, time.Minute
	// long outlasts any test, so that nothing is replaced.
	long = time.Hour
	// revokedWithin is how long a user may outlast its last holder.
	revokedWithin = 10 * time.Second

	user = "$NS:" + harness.DatabaseUser
	// variables are for the annotation keyferry.io/env, within double quotes.
	variables = "DB_USER: " + user + `#username\nDB_PASSWORD: ` + user + "#password"
	// wantsUser starts the manifest of a pod.
	wantsUser = `metadata: {annotations: {keyferry.io/env: "` + variables + `"}}` + "\n"
	fromUser  = `dataFrom: ["` + user + `"]`
)

// The install has the chart's defaults.
func TestMain(m *testing.M) { harness.Main(m, harness.FreshInstall()) }

// A tenant has engines, and a source of its own.
type tenant struct {
	*harness.Namespace
	*harness.Engines
	t     *testing.T
	db    *harness.Postgres
	vault *witness
}

// newTenant takes more settings for its source.
func newTenant(t *testing.T, ttl, maxTTL time.Duration, settings ...string) tenant {
	t.Helper()
	t.Parallel()
	return newSoleTenant(t, harness.NewPostgres(t), ttl, maxTTL, settings...)
}

func newSoleTenant(t *testing.T, db *harness.Postgres, ttl, maxTTL time.Duration, settings ...string) tenant {
	t.Helper()
	ns := tenant{Namespace: harness.NewNamespace(t), t: t, db: db}
	ns.Engines = ns.MountEngines(db, ttl, maxTTL)
	ns.vault = newWitness(ns.AddSource(strings.Join(append(settings, harness.IssueAccess), ", ")))
	ns.Source().AwaitReason(t, "Connected")
	return ns
}

// create allows for the moment that a source takes to reach the webhook, and for one that is starting.
func (ns tenant) create(manifest string) (pod *harness.Pod) {
	ns.t.Helper()
	harness.Await(ns.t, "admission", func() (err error) {
		pod, err = ns.TryCreate(manifest)
		return err
	})
	return pod
}

// deployEachWay starts a Deployment for each way to get a user, and returns their names once all have logged in.
func (ns tenant) deployEachWay(replicas int) (names []string) {
	ns.t.Helper()
	ns.Apply(harness.SyncedSecret("db", fromUser) + harness.SyncedSecret("mounted", fromUser))
	ns.Synced("db").AwaitReason(ns.t, "Synced")
	ns.Synced("mounted").AwaitReason(ns.t, "Synced")
	for _, client := range []harness.Client{
		ns.db.WithVariables("restart", "$NS"), ns.db.WithReload("reload", "$NS"),
		ns.db.WithSecretVariables("synced", "db"), ns.db.WithSecretFiles("mounted", "mounted"),
	} {
		ns.Apply(client.Deployment(ns.t, replicas))
		names = append(names, client.Name)
	}
	for _, name := range names {
		ns.AwaitLogin(name)
	}
	return names
}

// userOf is the one in a pod's variables, which must work.
func (ns tenant) userOf(pod *harness.Pod) string {
	ns.t.Helper()
	environ := pod.AwaitReady().Environ("app")
	_, err := ns.db.TryAs(environ["DB_USER"], environ["DB_PASSWORD"], "SELECT 1")
	assert.NoError(ns.t, err)
	return environ["DB_USER"]
}

func usersIn(logins []harness.Login) (users []string) {
	for _, login := range logins {
		if !slices.Contains(users, login.User) {
			users = append(users, login.User)
		}
	}
	return users
}

// assertNoFailedLogin shows the first failure of each pod and user.
func (ns tenant) assertNoFailedLogin(prefix string, since time.Time) {
	ns.t.Helper()
	seen := map[[2]string]bool{}
	for _, login := range ns.FailedLogins(prefix) {
		if key := [2]string{login.Pod, login.User}; login.Time.After(since) && !seen[key] {
			seen[key] = true
			assert.Fail(ns.t, "a login failed", "%+v", login)
		}
	}
}

// assertLeftWith waits until PostgreSQL has just these users, which must be soon after a time.
func (ns tenant) assertLeftWith(since time.Time, users ...string) {
	ns.t.Helper()
	ns.AwaitUsers(ns.t, users...)
	ns.t.Logf("the other users were gone after %s", time.Since(since).Round(100*time.Millisecond))
	assert.Less(ns.t, time.Since(since), revokedWithin)
}

// values are those on the namespace's IssueRecords.
func (ns tenant) values() (values []v1alpha1.IssuedValue) {
	ns.t.Helper()
	for _, record := range ns.records() {
		values = append(values, record.Values...)
	}
	return values
}

func (ns tenant) records() []v1alpha1.IssueRecord {
	ns.t.Helper()
	list, err := harness.Get[v1alpha1.IssueRecordList](ns.t.Context(), "namespaces/"+harness.Release+"/issuerecords")
	require.NoError(ns.t, err)
	return slices.DeleteFunc(list.Items, func(record v1alpha1.IssueRecord) bool { return record.Holder.Namespace != ns.Name })
}

func (ns tenant) awaitNoRecord() {
	ns.t.Helper()
	harness.Await(ns.t, "the IssueRecords to go", func() error {
		records := ns.records()
		return harness.Unless(len(records) == 0, fmt.Sprintf("there are %+v", records))
	})
}

// awaitVerdict waits for the reconciler's answer about a workload.
func (ns tenant) awaitVerdict(name string, state v1alpha1.State, reason string) (verdict v1alpha1.Verdict) {
	ns.t.Helper()
	harness.Await(ns.t, fmt.Sprint(name, " to be ", state, " ", reason), func() error {
		list, err := harness.Get[v1alpha1.WorkloadStatusList](ns.t.Context(), harness.Object("namespaces/"+ns.Name+"/workloadstatuses"))
		for _, status := range list.Items {
			if status.Workload.Name == name {
				verdict = status.Status
			}
		}
		return harness.Unless(verdict.State == state && verdict.Reason == reason, fmt.Sprintf("it is %+v (%v)", verdict, err))
	})
	return verdict
}

// revokeUsers has Vault revoke all of the namespace's, behind keyferry's back.
func (ns tenant) revokeUsers() {
	ns.t.Helper()
	ns.VaultWrite("sys/leases/revoke-prefix/"+harness.DatabaseUser, harness.Fields{"sync": "true"})
}

// closedWindow is an annotation for a window that opens in six hours.
func closedWindow() string {
	opens := time.Now().UTC().Add(6 * time.Hour)
	return "keyferry.io/window=" + opens.Format("15:04") + "-" + opens.Add(time.Hour).Format("15:04")
}
