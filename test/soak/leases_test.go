//go:build integration

package soak

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/test/harness"
)

const (
	// A database user lasts ttl unless it is renewed, and life at most. The rest is from docs/leases.md.
	ttl, life = 75 * time.Second, 150 * time.Second
	firstDue  = life * 6 / 10
	mayBeDown = min(ttl*2/3, life/3)

	// userSecret is the synced Secret that has a user.
	userSecret = "user"
	// ownAccount is the ServiceAccount, of the second tenant, that Vault sees itself.
	ownAccount = "search"
	leaseRules = `{namespaces: ["*"], serviceAccounts: [` + ownAccount + `], paths: ["teams/{namespace}/**"], allow: [issue], identity: workload, role: "{namespace}"}, ` +
		harness.IssueRule
)

// A lessee is a Deployment whose pods log in to PostgreSQL all the time, as users that Vault has issued.
type lessee struct {
	harness.Client
	ns       *harness.Namespace
	way      way
	replicas int
	// upsets counts the test's own causes for a restart.
	upsets int
}

func (l *lessee) String() string { return l.ns.Name + "/" + l.Name }

// leases are the world's issued values, and what has been done to them.
type leases struct {
	began   time.Time
	lessees []*lessee
	engines []*harness.Engines
	waits   sync.WaitGroup

	mu sync.Mutex
	// revoked has, for each user that the test has had revoked, a time just before that.
	revoked map[string]time.Time
	// successes are those of the waits that followed.
	successes []success
}

// A success says that from its time on, no pod holds the users that were revoked before the wait began.
type success struct {
	at        time.Time
	namespace string
	revoked   map[string]time.Time
	wait      string
}

func (w *world) addLessees(db *harness.Postgres) {
	first, second := w.tenants[0], w.tenants[1]
	w.leases.began, w.leases.revoked = time.Now(), map[string]time.Time{}
	w.t.Cleanup(w.leases.waits.Wait)
	for _, ns := range w.tenants {
		w.leases.engines = append(w.leases.engines, ns.MountEngines(db, ttl, life))
	}
	first.Apply(harness.SyncedSecret(userSecret, fmt.Sprintf("dataFrom: [%q]", w.userReference())))
	second.Kubectl("create", "serviceaccount", ownAccount)
	second.VaultWrite("auth/kubernetes/role/$NS", harness.Fields{"bound_service_account_names": ownAccount, "bound_service_account_namespaces": "$NS"})
	search := db.WithReload("search", w.source)
	search.Spec = "serviceAccountName: " + ownAccount

	w.leases.lessees = []*lessee{
		{Client: db.WithVariables("orders", w.source), ns: first, way: injected, replicas: 1},
		{Client: db.WithSecretVariables("billing", userSecret), ns: first, way: synced, replicas: 1},
		{Client: search, ns: second, way: reloaded, replicas: 2},
	}
	for _, l := range w.leases.lessees {
		l.ns.Apply(l.Deployment(w.t, l.replicas))
		w.logs.follow(l.ns.Name + "_" + l.Name + "-")
	}
}

func (w *world) userReference() string { return w.source + ":" + harness.DatabaseUser }

// revokeUser acts behind keyferry's back, and starts a wait at once, which leaves the least time for that to be noticed.
func (w *world) revokeUser(random *rand.Rand) string {
	l, who := pick(random, w.leases.lessees), pick(random, users)
	pod := pickPod(random, l.ns.RunningPods("app="+l.Name))
	if pod == nil || lastLogin(l.ns, pod.Name).User == "" {
		return "found no user of " + l.Name
	}
	name := lastLogin(l.ns, pod.Name).User
	revoked := w.leases.noteRevoked(name)
	l.upsets++
	l.ns.VaultWrite("sys/leases/revoke", harness.Fields{"lease_id": w.vault.issueOf(name).leaseID, "sync": "true"})
	w.leases.waits.Go(func() {
		if wait, succeeded := w.runWait(who, l.ns, w.userReference(), time.Minute); succeeded {
			w.leases.noteSuccess(success{time.Now(), l.ns.Name, revoked, wait})
		}
	})
	return fmt.Sprintf("revoked %s of %s, and had the %s wait", name, pod.Name, who)
}

func (w *world) deleteHolder(random *rand.Rand) string {
	l, takesSecret := pick(random, w.leases.lessees), random.IntN(2) == 0
	pod := pickPod(random, l.ns.RunningPods("app="+l.Name))
	switch {
	case l.way == synced && takesSecret:
		l.upsets++
		require.NoError(w.t, client.IgnoreNotFound(harness.Kube.CoreV1().Secrets(l.ns.Name).Delete(w.t.Context(), userSecret, metav1.DeleteOptions{})))
		return "deleted the Secret " + l.ns.Name + "/" + userSecret
	case pod == nil:
		return "found no pod of " + l.Name
	}
	w.remove(pod)
	return "deleted the pod " + l.ns.Name + "/" + pod.Name
}

// A workload may restart each time that its user is due, and once for each upset.
func (w *world) assertLesseesRestartsAreBounded(restarts map[string]int) {
	for _, l := range w.leases.lessees {
		most := int(time.Since(w.leases.began)/firstDue) + l.upsets
		if l.way == reloaded {
			most = 0
		}
		account := fmt.Sprintf("%s: %d restarts, of %d at most", l, restarts[l.String()], most)
		w.t.Log(account)
		assert.LessOrEqual(w.t, restarts[l.String()], most, account)
	}
}
