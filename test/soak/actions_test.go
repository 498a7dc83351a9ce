//go:build integration

package soak

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/test/harness"
)

// An action says what it did. What it draws from random never depends on the cluster's state, so a seed gives one sequence.
type action struct {
	weight int
	do     func(*world, *rand.Rand) string
}

var (
	disturbances = []action{
		{8, (*world).rotate},
		{3, (*world).rotateAndStartPod},
		{5, (*world).deletePod},
		{8, (*world).damageSecret},
		{2, (*world).upsetStore},
		{2, (*world).dropConnections},
		{1, (*world).revokeUser},
		{1, (*world).deleteHolder},
	}
	kills = []action{{3, (*world).kill}, {1, (*world).evict}}
)

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// pickPod returns nil if there is none.
func pickPod(random *rand.Rand, pods []*harness.Pod) *harness.Pod {
	if at := random.Int(); len(pods) > 0 {
		return pods[at%len(pods)]
	}
	return nil
}

func (w *world) pickSecret(random *rand.Rand) (*harness.Namespace, secret) {
	ns := pick(random, w.tenants)
	return ns, secret{ns.Name, pick(random, secretNames)}
}

func (w *world) rotate(random *rand.Rand) string {
	ns, s := w.pickSecret(random)
	return "rotated to " + w.ledger.rotate(s, ns.Put)
}

// rotateAndStartPod leaves the least time for a change to be noticed.
func (w *world) rotateAndStartPod(random *rand.Rand) string {
	ns, s := w.pickSecret(random)
	value := w.ledger.rotate(s, ns.Put)
	_, err := ns.TryCreate(w.template(app{name: oneOff, way: injected, secret: s.name}, fmt.Sprintf("%s: %q", createdAnnotation, time.Now().Format(time.RFC3339Nano))))
	if apierrors.IsInternalError(err) && w.ledger.wasDisturbed(webhookTrouble, time.Now()) {
		return "rotated to " + value + ", but no webhook answered for a new pod"
	}
	require.NoError(w.t, err)
	return "rotated to " + value + " and created a pod"
}

func (w *world) remove(pod metav1.Object) {
	require.NoError(w.t, client.IgnoreNotFound(harness.Kube.CoreV1().Pods(pod.GetNamespace()).Delete(w.t.Context(), pod.GetName(), metav1.DeleteOptions{})))
}

func (w *world) deletePod(random *rand.Rand) string {
	ns, a := pick(random, w.tenants), pick(random, apps)
	pod := pickPod(random, ns.RunningPods("app="+a.name))
	if pod == nil {
		return "found no pod of " + a.name
	}
	w.remove(pod)
	return "deleted the pod " + ns.Name + "/" + pod.Name
}

func (w *world) damageSecret(random *rand.Rand) string {
	ns, s := w.pickSecret(random)
	patch := pick(random, []string{
		"", "",
		`{"stringData": {"` + field + `": "` + damage + `"}}`,
		`{"data": null}`,
		`{"metadata": {"labels": null}}`,
		`{"metadata": {"annotations": null}}`,
		`{"metadata": {"labels": null, "annotations": null}, "stringData": {"` + field + `": "` + damage + `"}}`,
	})
	if strings.Contains(patch, damage) || w.ledger.wasDisturbed(reconcilerTrouble, time.Now()) {
		w.costlyDamage[s]++
	} else if !strings.Contains(patch, "metadata") {
		w.removals[s] = append(w.removals[s], time.Now())
	}
	secrets := harness.Kube.CoreV1().Secrets(ns.Name)
	if patch == "" {
		require.NoError(w.t, client.IgnoreNotFound(secrets.Delete(w.t.Context(), s.name, metav1.DeleteOptions{})))
		return fmt.Sprint("deleted the Secret ", s)
	}
	_, err := secrets.Patch(w.t.Context(), s.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(w.t, client.IgnoreNotFound(err))
	return fmt.Sprint("patched the Secret ", s, " with ", patch)
}

type storeFault struct {
	name     string
	isOutage bool
	harness.Fault
}

var storeFaults = []storeFault{
	{"silent", true, harness.Hang},
	{"throttling", true, harness.Throttle},
	{"failing", true, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) }},
	{"hanging up", true, func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }},
	// An answer is sent when its handler returns, so it may be out of date by then.
	{"late with its answers", false, func(w http.ResponseWriter, r *http.Request, vault http.Handler) {
		vault.ServeHTTP(w, r)
		time.Sleep(1500 * time.Millisecond)
	}},
}

func (w *world) upsetStore(random *rand.Rand) string {
	fault, length := pick(random, storeFaults), time.Duration(4+random.IntN(10))*time.Second
	heals := time.Now().Add(length)
	w.storeHeals = heals
	if fault.isOutage {
		w.ledger.disturb(storeTrouble, length)
		w.downtime.setStoreOut(heals)
	} else {
		w.downtime.setStoreOut(time.Time{})
	}
	w.vault.set(func(rw http.ResponseWriter, r *http.Request, vault http.Handler) {
		if time.Now().Before(heals) {
			fault.Fault(rw, r, vault)
		} else {
			vault.ServeHTTP(rw, r)
		}
	})
	return fmt.Sprint("made the store ", fault.name, " for ", length)
}

const droppedMark = "7"

// dropMarkedConnections has the node discard the packets of connections that dropConnections marks.
func dropMarkedConnections(t *testing.T) {
	t.Helper()
	const script = `for chain in PREROUTING OUTPUT; do iptables -w -t mangle "$0" $chain -m connmark --mark "$1" -j DROP; done`
	harness.Run(t, "sh", "-ec", script, "--append", droppedMark)
	t.Cleanup(func() { harness.Run(t, "sh", "-ec", script, "--delete", droppedMark) })
}

// dropConnections silences those that a pod has opened, to the API server, the store or delivery. New ones work.
func (w *world) dropConnections(random *rand.Rand) string {
	pod := pickPod(random, pick(random, [][]*harness.Pod{
		harness.Webhook.Pods(w.t), harness.Reconciler.Pods(w.t), pick(random, w.tenants).RunningPods(wayLabel + "=" + string(reloaded)),
	}))
	if pod == nil || pod.Status.PodIP == "" {
		return "found no pod to cut off"
	}
	if strings.HasPrefix(pod.Name, string(harness.Webhook)) {
		w.ledger.disturb(storeTrouble, 0)
	}
	dropped := 0
	harness.Await(w.t, "conntrack, which now and then fails on a busy table", func() error {
		out, err := harness.Try("", "conntrack", "--update", "--proto", "tcp", "--state", "ESTABLISHED", "--orig-src", pod.Status.PodIP, "--mark", droppedMark)
		if dropped += strings.Count(out.Stdout, "\n"); strings.Contains(out.Stderr, " 0 flow entries") {
			return nil
		}
		return err
	})
	return fmt.Sprintf("dropped %d connections of %s", dropped, pod.Name)
}

// pickReplica returns a ready one, or nil.
func (w *world) pickReplica(random *rand.Rand) *harness.Pod {
	component := pick(random, components)
	pod := pickPod(random, component.Pods(w.t))
	if pod == nil || !pod.IsReady() || pod.Status.ContainerStatuses[0].RestartCount < w.killed[pod.UID] {
		return nil
	}
	w.ledger.disturb(map[harness.Component]trouble{harness.Webhook: webhookTrouble, harness.Reconciler: reconcilerTrouble}[component], 0)
	return pod
}

func (w *world) kill(random *rand.Rand) string {
	pod := w.pickReplica(random)
	if pod == nil {
		return "spared a replica that is not ready"
	}
	pod.Signal("KILL")
	w.killed[pod.UID]++
	return "killed " + pod.Name
}

func (w *world) evict(random *rand.Rand) string {
	pod := w.pickReplica(random)
	if pod == nil {
		return "spared a replica that is not ready"
	}
	w.remove(pod)
	return "evicted " + pod.Name
}
