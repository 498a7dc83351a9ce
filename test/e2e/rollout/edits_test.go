//go:build integration

package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/test/harness"
)

func (ns tenant) overwrite(password string) {
	ns.Kubectl("patch", "secret", "db", "-p", `{"stringData": {"password": "`+password+`"}}`)
}

func TestAPodThatStartedOnAnEditedSecretIsReplaced(t *testing.T) {
	ns := newSoleTenant(t)
	ns.Apply(syncedDB + harness.SyncedSecret("emptied", fromDB) + harness.SyncedSecret("deleted", fromDB))
	ns.deploy(app{name: "before", container: fromEnv}, app{name: "during", container: fromEnv, annotations: `keyferry.io/env: "ALSO: ` + reference + `"`})
	ns.awaitServing("before", 1, "one")
	ns.awaitServing("during", 1, "one")
	ns.rotate("two") // Having restarted for the present value must not keep a workload from another restart.
	ns.awaitServing("before", 1, "two")
	ns.awaitServing("during", 1, "two")

	whileReconcilerIsDown(t, func() {
		time.Sleep(time.Second) // Kubernetes keeps these times to the second.
		ns.overwrite("edited")
		ns.Kubectl("patch", "secret", "emptied", "-p", `{"data": null}`)
		ns.Kubectl("delete", "secret", "deleted")
		ns.Kubectl("delete", "pod", "--selector", "app=during")
		ns.deploy(app{name: "emptied", container: using("emptied, optional: true")}, app{name: "deleted", container: using("deleted, optional: true")})
		ns.awaitServing("during", 1, "edited")
		ns.awaitServing("emptied", 1, "")
		ns.awaitServing("deleted", 1, "")
	})
	for _, name := range []string{"during", "emptied", "deleted"} {
		ns.awaitServing(name, 1, "two")
	}
	harness.AwaitText(t, ns.Events, "Restarting Deployment/during: Restarting, since the Secret db was edited or deleted as a pod started.")
	restarts := map[string]int{"before": 1, "during": 2, "emptied": 1, "deleted": 1}
	ns.assertRestarts(restarts, "the repair")

	// An apply leaves its manager on the Secret beside keyferry, and that outlasts the repair.
	_, err := harness.Try(`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: applied}}`,
		"kubectl", "apply", "--server-side", "--namespace", ns.Name, "--filename=-")
	require.NoError(t, err)
	ns.AwaitSecret("db", "password", "two")
	time.Sleep(2 * time.Second)
	ns.Kubectl("delete", "pod", "--selector", "app=before")
	ns.awaitServing("before", 1, "two")
	time.Sleep(2 * time.Second)
	ns.overwrite("edited")
	ns.Kubectl("patch", "secret", "emptied", "-p", `{"data": null}`)
	ns.Kubectl("delete", "secret", "deleted")
	ns.AwaitSecret("deleted", "password", "two")
	ns.assertRestarts(restarts, "damage that no pod met")
}

func TestARepairDoesNotRollABadValueAcrossTheFleet(t *testing.T) {
	ns := newSoleTenant(t)
	ns.Apply(syncedDB)
	names := []string{"a", "b", "c"}
	for _, name := range names {
		ns.deploy(app{name: name, container: fromEnv})
	}
	for _, name := range names {
		ns.awaitServing(name, 1, "one")
	}
	awaitHeld := func() {
		harness.Await(t, "two workloads to be held", func() error {
			held := slices.DeleteFunc(ns.RunningPods("app"), func(pod *harness.Pod) bool {
				return !strings.Contains(fmt.Sprint(pod.Status.Conditions), "Held")
			})
			return harness.Unless(len(held) == 2, fmt.Sprint(len(held), " are"))
		})
	}
	ns.rotate("bad")
	awaitHeld()

	whileReconcilerIsDown(t, func() {
		time.Sleep(2 * time.Second) // A pod from just after a change counts as from before it.
		ns.overwrite("by-hand")
		ns.Kubectl("delete", "pods", "--all")
		for _, name := range names {
			ns.awaitServing(name, 1, "by-hand")
		}
	})
	awaitHeld()
	assert.Len(t, ns.restarts(), 1)
}
