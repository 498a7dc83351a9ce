//go:build integration

// Package rollout tests restarts. The tests that disturb the install, or need every slot, run first,
// one at a time. The others call newTenant and run side by side.
package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/test/harness"
)

const (
	slots              = 6
	settle, healthyFor = time.Second, time.Second
)

var installArguments = []string{
	"--set", fmt.Sprintf("rollouts.maxConcurrent=%d,rollouts.settle=%s,rollouts.healthyFor=%s,rollouts.backoff=2s", slots, settle, healthyFor),
	"--set", fmt.Sprintf("readSecretsIn={%s,%s}", sealingKeys, certificates),
}

func TestMain(m *testing.M) {
	harness.Main(m, addArgoRollouts, prepareStores, harness.FreshInstall(installArguments...))
}

// addArgoRollouts adds the kind, but not its controller.
func addArgoRollouts() error {
	_, err := harness.Try(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rollouts.argoproj.io}
spec:
  group: argoproj.io
  names: {kind: Rollout, plural: rollouts}
  scope: Namespaced
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, "kubectl", "apply", "--filename=-")
	return err
}

// A tenant has the secret "db", in a source of its own that is polled every second.
type tenant struct {
	*harness.Namespace
	t     *testing.T
	vault *harness.Proxy
}

func newTenant(t *testing.T) tenant {
	t.Helper()
	t.Parallel()
	return newSoleTenant(t)
}

func newSoleTenant(t *testing.T) tenant {
	t.Helper()
	ns := tenant{Namespace: harness.NewNamespace(t), t: t}
	ns.rotate("one")
	ns.vault = ns.AddSource("refreshInterval: 1s, " + harness.TeamAccess)
	ns.Source().AwaitReason(t, "Connected")
	return ns
}

func (ns tenant) rotate(password string) { ns.Put("db", fmt.Sprintf(`{"password": %q}`, password)) }

const (
	reference = "$NS:secret/teams/$NS/db#password"
	injected  = `keyferry.io/env: "PASSWORD: ` + reference + `"`
	fromDB    = `dataFrom: ["$NS:secret/teams/$NS/db"]`
	fromEnv   = `env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}]`
)

// using is fromEnv for another Secret. More fields may follow its name.
func using(secret string) string { return strings.Replace(fromEnv, "name: db", "name: "+secret, 1) }

var syncedDB = harness.SyncedSecret("db", fromDB)

// An app prints $PASSWORD, and crashes if that is "bad" or else listens. Its other fields are pieces of YAML's flow style.
type app struct {
	kind, name                  string
	metadata, spec, annotations string
	pod, container              string
}

func (a app) template() string {
	return fmt.Sprintf(`{metadata: {labels: {app: %s}, annotations: {%s}}, spec: {terminationGracePeriodSeconds: 0,
  containers: [{name: app, image: "busybox:1", command: [sh, -c, 'echo "$PASSWORD"; [ "$PASSWORD" != bad ] && httpd -f'], %s}], %s}}`,
		a.name, a.annotations, a.container, a.pod)
}

func (ns tenant) deploy(apps ...app) {
	var manifests strings.Builder
	for _, a := range apps {
		if a.kind == "" {
			a.kind = "Deployment"
		}
		fmt.Fprintf(&manifests, "---\n{apiVersion: apps/v1, kind: %s, metadata: {name: %s, %s}, spec: {selector: {matchLabels: {app: %[2]s}}, template: %[4]s, %s}}\n",
			a.kind, a.name, a.metadata, a.template(), a.spec)
	}
	ns.Apply(manifests.String())
}

// awaitServing waits until an app has exactly so many pods, all ready and with this password.
func (ns tenant) awaitServing(name string, replicas int, password string) (pods []*harness.Pod) {
	ns.t.Helper()
	harness.Await(ns.t, name+" to serve "+password, func() error {
		if pods = ns.RunningPods("app=" + name); len(pods) != replicas {
			return fmt.Errorf("it has %d pods", len(pods))
		}
		for _, pod := range pods {
			if !pod.IsReady() {
				return fmt.Errorf("%s is not ready", pod.Name)
			}
			if log, err := pod.TryLogs("app"); err != nil || log != password+"\n" {
				return fmt.Errorf("%s has printed %q", pod.Name, log)
			}
		}
		return nil
	})
	return pods
}

func (ns tenant) deployments() []appsv1.Deployment {
	ns.t.Helper()
	list, err := harness.Kube.AppsV1().Deployments(ns.Name).List(ns.t.Context(), metav1.ListOptions{})
	require.NoError(ns.t, err)
	return list.Items
}

// restarts maps each workload that the API server has seen keyferry patch to how often.
func (ns tenant) restarts() map[string]int {
	ns.t.Helper()
	counts := map[string]int{}
	for _, request := range harness.APIRequestsBy(ns.t, harness.Reconciler) {
		if object := request.ObjectRef; object.Namespace == ns.Name && request.Verb == "patch" && request.ResponseStatus.Code == 200 &&
			object.Resource != "pods" && object.Resource != "events" {
			counts[object.Name]++
		}
	}
	return counts
}

// assertRestarts gives the reconciler a fresh read and the time to act on it, and then counts.
func (ns tenant) assertRestarts(want map[string]int, after string) {
	ns.t.Helper()
	ns.Source().Refresh(ns.t)
	time.Sleep(settle + settle/2)
	assert.Equal(ns.t, want, ns.restarts(), after)
}

func awaitWorkloads(t *testing.T, state string, count int) {
	t.Helper()
	harness.AwaitText(t, func() string {
		return fmt.Sprintf("%v are %s", harness.Reconciler.Metric(t, "keyferry_workloads", "state="+state), state)
	}, fmt.Sprintf("%d are %s", count, state))
}

func condition(pod *harness.Pod, name string) string {
	for _, c := range pod.Refresh().Status.Conditions {
		if string(c.Type) == name {
			return fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message)
		}
	}
	return ""
}
