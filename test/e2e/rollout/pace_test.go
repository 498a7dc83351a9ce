//go:build integration

package rollout

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/test/harness"
)

// readiness returns a container's probes, which fail until it listens and while the flag is set.
func readiness(t *testing.T) (probe string, failing *atomic.Bool) {
	t.Helper()
	failing = &atomic.Bool{}
	server := harness.ServeTLS(t, "0", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if failing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	_, port, err := net.SplitHostPort(server.Listener.Addr().String())
	require.NoError(t, err)
	return fmt.Sprintf("startupProbe: {tcpSocket: {port: 80}, periodSeconds: 1, failureThreshold: 1000}, "+
		"readinessProbe: {httpGet: {scheme: HTTPS, host: %s, port: %s}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}", harness.NodeIP, port), failing
}

func TestABadValueReachesOneOfTen(t *testing.T) {
	ns := newSoleTenant(t)
	probe, failing := readiness(t)
	var apps []app
	for i := range 10 {
		apps = append(apps, app{name: fmt.Sprint("app-", i), annotations: injected, container: probe})
	}
	ns.deploy(apps...)
	allServe := func(password string) {
		t.Helper()
		for _, a := range apps {
			ns.awaitServing(a.name, 1, password)
		}
	}
	allServe("one")

	ns.rotate("bad")
	awaitWorkloads(t, "held", 9)
	tried := slices.Collect(maps.Keys(ns.restarts()))
	require.Len(t, tried, 1)
	others := slices.DeleteFunc(slices.Clone(apps), func(a app) bool { return a.name == tried[0] })
	for _, a := range others {
		harness.AwaitText(t, ns.Events, "Warning RestartHeld Deployment/"+a.name, "the Deployment "+ns.Name+"/"+tried[0]+" has not been healthy")
		pod := ns.awaitServing(a.name, 1, "one")[0]
		harness.AwaitText(t, func() string { return condition(pod, v1alpha1.CurrentCondition) }, "False Held: ")
	}
	assert.Len(t, regexp.MustCompile(`"audit":"restart","outcome":"held".*`+ns.Name).FindAllString(harness.Reconciler.Logs(t), -1), 9)

	// The hold is in the cluster, not in the leader's memory.
	harness.Leader(t).Delete()
	harness.Reconciler.AwaitReplicas(t, len(harness.Reconciler.Pods(t)))
	awaitWorkloads(t, "held", 9)
	ns.Kubectl("annotate", "deployment", others[0].name, "keyferry.io/release=now")
	awaitWorkloads(t, "held", 8)
	ns.assertRestarts(map[string]int{tried[0]: 1, others[0].name: 1}, "a release")

	// Going back does not make the value good, and neither does a workload that is well without it.
	ns.Kubectl("patch", "deployment", tried[0], "-p", `{"spec": {"template": {"metadata": {"annotations": {"keyferry.io/env": "PASSWORD: $NS:secret/teams/$NS/db?version=1#password"}}}}}`)
	awaitWorkloads(t, "current", 1)
	time.Sleep(healthyFor + time.Second)
	ns.assertRestarts(map[string]int{tried[0]: 1, others[0].name: 1}, "the first was pinned to the old version")
	ns.deploy(apps...)

	ns.rotate("two")
	allServe("two")
	awaitWorkloads(t, "current", 10)

	// Now the old value stops working, and the new pods too stay unready, so that no slot comes free.
	before := ns.restarts()
	failing.Store(true)
	harness.Await(t, "all to be unready", func() error {
		return harness.Unless(!slices.ContainsFunc(ns.Pods("app", 10), (*harness.Pod).IsReady), "one is ready")
	})
	ns.rotate("three")
	awaitWorkloads(t, "restarting", slots)
	awaitWorkloads(t, "waiting", 10-slots)
	restarted := ns.restarts()
	maps.DeleteFunc(restarted, func(name string, count int) bool { return count == before[name] })
	assert.Len(t, restarted, slots)
	failing.Store(false)
	allServe("three")
}

func TestAValueThatKeepsChangingEndsOnTheLast(t *testing.T) {
	ns := newTenant(t)
	ns.deploy(app{name: "app", annotations: injected, spec: "replicas: 2"})
	ns.awaitServing("app", 2, "one")
	const rotations = 12
	for i := range rotations {
		// Each value returns, so the store's version alone tells these changes apart.
		ns.rotate(fmt.Sprint("value-", i%3))
		reads := ns.vault.Count("/db")
		harness.Await(t, "a read", func() error { return harness.Unless(ns.vault.Count("/db") > reads, "there was none") })
	}
	ns.rotate("last")
	ns.awaitServing("app", 2, "last")
	assert.Less(t, strings.Count(ns.Kubectl("get", "replicasets", "-o", "name"), "\n"), rotations*2/3)
}

func TestAChangeInTheMiddleOfARollout(t *testing.T) {
	ns := newTenant(t)
	probe, failing := readiness(t)
	ns.deploy(app{name: "app", annotations: injected, container: probe})
	ns.awaitServing("app", 1, "one")
	failing.Store(true)
	ns.rotate("two")
	for _, pod := range ns.Pods("app=app", 2) {
		pod.AwaitLog("app", "\n")
	}
	ns.rotate("three")
	harness.AwaitText(t, ns.Events, "from version 2 to 3")
	failing.Store(false)
	ns.awaitServing("app", 1, "three")
	ns.assertRestarts(map[string]int{"app": 2}, "two changes")
}

func TestAnOutageInTheMiddleOfARolloutLeavesNoPodBehind(t *testing.T) {
	ns := newTenant(t)
	ns.deploy(app{name: "app", annotations: injected})
	ns.awaitServing("app", 1, "one")
	// The reconciler sees the change, and delivery has only the last good value.
	webhooks := harness.Webhook.Pods(t)
	ns.vault.Set(func(w http.ResponseWriter, r *http.Request, vault http.Handler) {
		if slices.ContainsFunc(webhooks, func(pod *harness.Pod) bool { return strings.HasPrefix(r.RemoteAddr, pod.Status.PodIP+":") }) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		vault.ServeHTTP(w, r)
	})
	ns.rotate("two")
	harness.AwaitText(t, ns.Events, "Restarting Deployment/app", "DeliveredStale")
	ns.vault.Set(harness.Healthy)
	ns.awaitServing("app", 1, "two")
	ns.assertRestarts(ns.restarts(), "it has the new value")
}

func TestAChangeBetweenTwoPodsIsSeenBeforeTheNextPoll(t *testing.T) {
	ns := newTenant(t)
	ns.Source().Patch(t, `{"spec": {"refreshInterval": "1h"}}`)
	ns.Source().AwaitReason(t, "Connected")
	ns.deploy(app{name: "app", annotations: injected})
	ns.awaitServing("app", 1, "one")
	ns.rotate("two")
	ns.Kubectl("scale", "deployment", "app", "--replicas=2")
	ns.awaitServing("app", 2, "two")
	ns.assertRestarts(map[string]int{"app": 1}, "one change")
}

func TestChangesThatLandTogetherCauseOneRestart(t *testing.T) {
	ns := newTenant(t)
	ns.Source().Patch(t, `{"spec": {"refreshInterval": "1h"}}`)
	ns.Source().AwaitReason(t, "Connected")
	ns.Put("user", `{"name": "one"}`)
	ns.Apply(syncedDB + harness.SyncedSecret("user", `dataFrom: ["$NS:secret/teams/$NS/user"]`))
	ns.deploy(app{name: "app", container: fromEnv + ", envFrom: [{secretRef: {name: user}}]"})
	ns.awaitServing("app", 1, "one")

	// Only one of the two is read again, until the restart has the other read.
	ns.Put("user", `{"name": "two"}`)
	ns.rotate("two")
	ns.Synced("db").Refresh(t)
	assert.Equal(t, "two", ns.awaitServing("app", 1, "two")[0].Environ("app")["name"])
	ns.assertRestarts(map[string]int{"app": 1}, "two changes")
}
