//go:build integration

package leases

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/test/harness"
)

func TestPodHasOneUserWhicheverReplicaAnswers(t *testing.T) {
	ns := newTenant(t, long, long)
	pod := ns.create(wantsUser + "spec: {schedulingGates: [{name: example.com/test}]}")
	delivery, token := harness.NewDelivery(t), pod.AgentToken()
	ask := func(replica string) (user string, err error) {
		response, err := delivery.Post(t.Context(), "https://"+replica+wire.DeliverPath, token, "{}")
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		var payload wire.Payload
		if response.StatusCode != http.StatusOK || json.Unmarshal(text, &payload) != nil {
			return "", fmt.Errorf("%s: %s", response.Status, text)
		}
		return string(payload.Containers[0].Launch.Env["DB_USER"]), nil
	}

	// A slow Vault has each replica begin before the other has finished.
	ns.vault.Set(harness.Delay(100 * time.Millisecond))
	replicas := harness.Webhook.Pods(t)
	require.Len(t, replicas, 2)
	answers := make([]string, 8)
	var asking sync.WaitGroup
	for i := range answers {
		address := replicas[i%2].Address("delivery")
		asking.Go(func() {
			assert.EventuallyWithT(t, func(c *assert.CollectT) {
				var err error
				answers[i], err = ask(address)
				assert.NoError(c, err)
			}, time.Minute, 100*time.Millisecond)
		})
	}
	asking.Wait()

	ns.Kubectl("patch", "pod", pod.Name, "--type=merge", "--patch", `{"spec": {"schedulingGates": null}}`)
	users := []string{ns.userOf(pod)}
	assert.Equal(t, users, slices.Compact(answers))
	assert.Equal(t, users, ns.Minted(t))
}

func TestUserWorksWhileItsPodDrains(t *testing.T) {
	const shortTTL, drain = 12 * time.Second, 25 * time.Second
	ns := newTenant(t, shortTTL, long)
	client := ns.db.WithVariables("app", "$NS")
	client.Flags = append(client.Flags, "-drain="+drain.String())
	pod := ns.create(client.Template(t))
	ns.AwaitLogin(pod.Name)

	deleted := time.Now()
	ns.Kubectl("delete", "pod", pod.Name)
	logins := ns.Logins(pod.Name)
	last := logins[len(logins)-1]
	assert.Greater(t, last.Time.Sub(deleted), drain-2*time.Second)
	ns.assertNoFailedLogin("", time.Time{})
	ns.assertLeftWith(last.Time)
	ns.awaitNoRecord()
}

func TestUserOfAFinishedJobIsDropped(t *testing.T) {
	ns := newTenant(t, long, long)
	for _, client := range []harness.Client{ns.db.WithVariables("variables", "$NS"), ns.db.WithReload("files", "$NS")} {
		client.Spec, client.Flags = "restartPolicy: Never", append(client.Flags, "-for=1s")
		ns.Apply(fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {template: %s}}", client.Name, client.Template(t)))
	}
	ns.Kubectl("wait", "jobs", "--all", "--for=condition=Complete", "--timeout=90s")
	logins := ns.Logins("")
	require.NotEmpty(t, logins)
	ns.assertLeftWith(logins[len(logins)-1].Time)
	ns.assertNoFailedLogin("", time.Time{})
	assert.Len(t, ns.Minted(t), 2)
	assert.ElementsMatch(t, ns.Minted(t), usersIn(logins))
	ns.Pods("app", 2) // They are still there.
}

func TestUserThatCannotBeDroppedIsReported(t *testing.T) {
	ns := newTenant(t, long, long)
	pod := ns.create(wantsUser)
	owner := ns.userOf(pod)
	ns.db.Query(t, fmt.Sprintf(`CREATE TABLE owned (); ALTER TABLE owned OWNER TO %q`, owner))
	notRevoked := func() float64 {
		return harness.Reconciler.Metric(t, "keyferry_issued_values", "source="+ns.Name, "state=NotRevoked")
	}

	pod.Delete()
	pod.AwaitEvent("Warning NotRevoked", "a table that a database user owns")
	harness.Await(t, "the metric", func() error { return harness.Unless(notRevoked() == 1, "it is not 1") })
	values := ns.values()
	require.Len(t, values, 1)
	assert.Equal(t, v1alpha1.NotRevoked, values[0].State)
	assert.Equal(t, []string{owner}, ns.Users(t))
	ns.assertNothingLeaked()

	ns.db.Query(t, "DROP TABLE owned")
	ns.revokeUsers()
	ns.AwaitUsers(t)
	ns.awaitNoRecord()
	assert.Zero(t, notRevoked())
}

func TestPodThatCannotRunMintsAtMostOneUser(t *testing.T) {
	db := harness.NewPostgres(t)
	t.Parallel()
	const tries = 4
	awaitTries := func(ns tenant, pod *harness.Pod, cause string) {
		harness.Await(ns.t, "the pod to try again and again", func() error {
			logs := harness.Webhook.Logs(ns.t)
			failures := slices.DeleteFunc(strings.Split(logs, "\n"), func(line string) bool {
				return !strings.Contains(line, string(pod.UID)) || !strings.Contains(line, cause)
			})
			return harness.Unless(len(failures) >= tries, fmt.Sprint("it has failed ", len(failures), " times"))
		})
		assert.LessOrEqual(ns.t, len(ns.Minted(ns.t)), 1)
	}

	t.Run("it crashes", func(t *testing.T) {
		ns := newSoleTenant(t, db, long, long)
		pod := ns.create(wantsUser + `spec: {containers: [{name: app, command: ["false"]}]}`)
		pod.Await("to crash", func() bool { return pod.Container("app").RestartCount >= tries })
		assert.Len(t, ns.Minted(t), 1)
	})
	t.Run("it waits for another secret", func(t *testing.T) {
		ns := newSoleTenant(t, db, long, long)
		pod := ns.create(`metadata: {annotations: {keyferry.io/env: "` + variables + `\nKEY: $NS:secret/teams/$NS/late#key"}}`)
		awaitTries(ns, pod, "/late")
		ns.Put("late", `{"key": "here"}`)
		assert.Equal(t, []string{ns.userOf(pod)}, ns.Minted(t))
	})
	t.Run("its field is misspelt", func(t *testing.T) {
		ns := newSoleTenant(t, db, long, long)
		pod := ns.create(`metadata: {annotations: {keyferry.io/env: "DB_PASSWORD: ` + user + `#pasword"}}`)
		pod.AwaitEvent("pasword")
		awaitTries(ns, pod, "pasword")
		ns.Kubectl("delete", "pod", pod.Name)
		ns.assertLeftWith(time.Now())
	})
}

func TestCapHoldsWhenTenPodsStartAtOnce(t *testing.T) {
	const limit = 3
	ns := newTenant(t, long, long, fmt.Sprint("maxLeasesPerNamespace: ", limit))
	ns.vault.Set(harness.Delay(200 * time.Millisecond)) // So that the issues overlap.
	for range 10 {
		ns.create(wantsUser)
	}
	awaitRunning := func() (running []*harness.Pod) {
		harness.Await(t, "as many pods as the cap allows", func() error {
			assert.LessOrEqual(t, len(ns.Users(t)), limit)
			running = slices.DeleteFunc(ns.RunningPods(""), func(pod *harness.Pod) bool { return !pod.IsReady() })
			return harness.Unless(len(running) == limit, fmt.Sprint(len(running), " are ready"))
		})
		return running
	}
	running := awaitRunning()
	for _, pod := range ns.RunningPods("") {
		if !pod.IsReady() {
			pod.AwaitEvent("maxLeasesPerNamespace")
		}
	}
	assert.Len(t, ns.Minted(t), limit)

	ns.Kubectl("delete", "pod", running[0].Name)
	awaitRunning()
	assert.Len(t, ns.Minted(t), limit+1)
}

func TestSyncedSecretKeepsItsUserUntilNothingHoldsIt(t *testing.T) {
	ns := newTenant(t, 12*time.Second, long)
	ns.Apply(harness.SyncedSecret("db", fromUser+", onDelete: Delete"))
	ns.Synced("db").AwaitReason(t, "Synced")
	data := ns.Secret("db").Data
	pod := ns.create(ns.db.WithSecretVariables("app", "db").Template(t))
	users := []string{ns.AwaitLogin(pod.Name).User}
	ns.awaitVerdict(pod.Name, v1alpha1.Current, "")

	ns.Kubectl("delete", "secret", "db")
	ns.AwaitSecret("db", "username", string(data["username"]), "password", string(data["password"]))

	ns.Kubectl("delete", "syncedsecret", "db")
	harness.Await(t, "the Secret to go", func() error {
		_, err := ns.TrySecret("db")
		return harness.Unless(err != nil, "it is there")
	})
	time.Sleep(20 * time.Second) // Only renewals get the user past this.
	ns.AwaitLogin(pod.Name)
	verdict := ns.awaitVerdict(pod.Name, v1alpha1.Unknown, "NoEvidence")
	require.Len(t, verdict.Uses, 1, "the pod still has it")
	assert.NotNil(t, verdict.Uses[0].EndTime)

	ns.Kubectl("delete", "pod", pod.Name)
	ns.assertLeftWith(time.Now())
	ns.assertNoFailedLogin("", time.Time{})
	assert.Equal(t, users, ns.Minted(t))
	ns.awaitNoRecord()
}
