//go:build integration

package soak

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/keyferry/keyferry/test/harness"
)

// A way is how a pod gets its value.
type way string

const (
	injected way = "injected"
	synced   way = "synced"
	reloaded way = "reloaded"
)

// valueFile is where a reloaded pod has its value.
const valueFile = "/var/run/secrets/keyferry/value"

type app struct {
	name, kind string
	replicas   int
	way        way
	secret     string
	// drainSeconds is for how long a deleted pod lives on.
	drainSeconds int
}

// Each tenant has these secrets, a SyncedSecret for each, and these apps.
var (
	secretNames = []string{"db", "api"}
	apps        = []app{
		{"web", "Deployment", 2, injected, "db", 4},
		{"reports", "Deployment", 1, synced, "db", 4},
		{"queue", "StatefulSet", 1, injected, "api", 0},
		{"mailer", "Deployment", 1, synced, "api", 0},
		{"proxy", "Deployment", 2, reloaded, "api", 0},
	}
)

func podsPerTenant() (pods int) {
	for _, a := range apps {
		pods += a.replicas
	}
	return pods
}

// A world is the tenants, which share one source, and what has been done to them.
type world struct {
	t       *testing.T
	tenants []*harness.Namespace
	source  string
	vault   *witness
	// reportTo is where pods tell the ledger what they hold.
	reportTo string
	ledger   *ledger
	logs     logs
	leases   leases
	downtime downtime

	storeHeals time.Time
	killed     map[types.UID]int32
	// costlyDamage counts the damage that a pod may have started on, or that no reconciler may have seen happen.
	costlyDamage map[secret]int
	// removals are the other times at which a Secret lost its data.
	removals map[secret][]time.Time
}

func newWorld(t *testing.T) *world {
	t.Helper()
	db := harness.NewPostgres(t)
	w := &world{
		t: t, tenants: []*harness.Namespace{harness.NewNamespace(t), harness.NewNamespace(t)},
		ledger: newLedger(), logs: logs{files: map[string]*logFile{}},
		killed: map[types.UID]int32{}, costlyDamage: map[secret]int{}, removals: map[secret][]time.Time{},
	}
	w.source = w.tenants[0].Name
	w.vault = newWitness(w.tenants[0].AddSource(`refreshInterval: 3s, access: [{namespaces: ["*"], paths: ["secret/teams/{namespace}/**"]}, ` + leaseRules + "]"))
	w.logs.follow(harness.Release + "_")
	w.tenants[0].Source().AwaitReason(t, "Connected")
	w.reportTo = harness.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		w.ledger.sawReport(types.UID(r.FormValue("uid")), r.FormValue("value"))
	})).URL
	w.watch()
	dropMarkedConnections(t)
	for _, ns := range w.tenants {
		var manifests strings.Builder
		for _, name := range secretNames {
			w.ledger.rotate(secret{ns.Name, name}, ns.Put)
			manifests.WriteString(harness.SyncedSecret(name, fmt.Sprintf("data: {%s: %q}", field, w.reference(name))))
		}
		for _, a := range apps {
			fmt.Fprintf(&manifests, "---\n{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {replicas: %d, selector: {matchLabels: {app: %[2]s}}, template: %[4]s}}\n",
				a.kind, a.name, a.replicas, w.template(a, ""))
		}
		ns.Apply(manifests.String())
		ns.AddViewer()
	}
	w.addLessees(db)
	return w
}

func (w *world) reference(name string) string {
	return w.source + ":secret/teams/$NS/" + name + "#" + field
}

// template is a pod that reports its value, and each new one in its file. The annotation is one more, in YAML's flow style.
func (w *world) template(a app, annotation string) string {
	const report = `until wget -q -O /dev/null "$TO/?uid=$UID&value=$VALUE"; do sleep 1; done`
	var asks, env string
	script := report + "; sleep infinity"
	switch a.way {
	case injected:
		asks = fmt.Sprintf(`keyferry.io/env: "VALUE: %s",`, w.reference(a.secret))
	case synced:
		env = fmt.Sprintf(`{name: VALUE, valueFrom: {secretKeyRef: {name: %s, key: %s}}}`, a.secret, field)
	case reloaded:
		asks = fmt.Sprintf(`keyferry.io/on-change: reload, keyferry.io/files: "value: %s",`, w.reference(a.secret))
		script = `told=nothing; while :; do VALUE=; read VALUE <` + valueFile + `; [ "$VALUE" = "$told" ] || ` + report + `; told=$VALUE; sleep 0.5; done`
	}
	return fmt.Sprintf(`{metadata: {labels: {app: %s, %s: %s, %s: %s}, annotations: {%s %s}}, spec: {terminationGracePeriodSeconds: %d,
  containers: [{name: app, image: %q, command: [sh, -c, '%s'], env: [{name: TO, value: %q}, {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}, %s]}]}}`,
		a.name, wayLabel, a.way, secretLabel, a.secret, asks, annotation, a.drainSeconds, harness.Busybox, script, w.reportTo, env)
}

// watch follows every state of every pod and Secret.
func (w *world) watch() {
	core := informers.NewSharedInformerFactory(harness.Kube, 0).Core().V1()
	follow(w.t, core.Pods().Informer(), w.ledger.sawPod, w.downtime.sawPod)
	follow(w.t, core.Secrets().Informer(), w.ledger.sawSecret, w.searchSecret)
	go w.downtime.measure(w.t.Context())
}

func follow[T any](t *testing.T, informer cache.SharedInformer, followers ...func(object T, exists bool)) {
	t.Helper()
	tell := func(item any, exists bool) {
		object, ok := item.(T)
		if assert.True(t, ok, "the test's own watch has missed events") {
			for _, saw := range followers {
				saw(object, exists)
			}
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { tell(item, true) },
		UpdateFunc: func(_, item any) { tell(item, true) },
		DeleteFunc: func(item any) { tell(item, false) },
	})
	require.NoError(t, err)
	go informer.RunWithContext(t.Context())
}
