//go:build integration

package leases

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/test/harness"
)

func TestUserIsDroppedOnceTheReconcilerReturns(t *testing.T) {
	ns := newSoleTenant(t, harness.NewPostgres(t), long, long)
	leaves, stays := ns.create(wantsUser), ns.create(wantsUser)
	users := []string{ns.userOf(stays), ns.userOf(leaves)}

	harness.Reconciler.Scale(t, 0)
	t.Cleanup(func() { harness.Reconciler.Scale(t, 2) })
	harness.Reconciler.AwaitReplicas(t, 0)
	ns.Kubectl("delete", "pod", leaves.Name)
	newcomer := ns.userOf(ns.create(wantsUser))
	ns.AwaitUsers(t, append(users, newcomer)...)

	harness.Reconciler.Scale(t, 2)
	ns.assertLeftWith(time.Now(), users[0], newcomer)
	harness.Reconciler.AwaitReplicas(t, 2)
}

// A crash is that of the webhook replica which was serving a tenant's only pod.
type crash struct {
	tenant
	pod  *harness.Pod
	step string
	time time.Time
	// tokens are those that Vault made for the replica.
	tokens []string
}

func TestKillingTheWebhookAtEachStepLeaksNothing(t *testing.T) {
	db := harness.NewPostgres(t)
	webhooks := map[string]*harness.Pod{}
	for _, pod := range harness.Webhook.Pods(t) {
		webhooks[pod.Status.PodIP] = pod
	}
	var crashes []crash
	var steps []string
	// The cubbyhole's write is the last request of an issue.
	for n := 1; !slices.Contains(steps, "after PUT cubbyhole/keyferry"); n++ {
		require.Less(t, n, 40, steps)
		for _, answered := range []bool{false, true} {
			c := newSoleTenant(t, db, ttl, long).crashAt(n, answered, webhooks)
			crashes, steps = append(crashes, c), append(steps, c.step)
		}
	}
	t.Logf("killed it at %d steps:\n%s", len(steps), strings.Join(steps, "\n"))
	assert.Subset(t, steps, []string{"before GET " + harness.DatabaseUser, "after GET " + harness.DatabaseUser, "before PUT cubbyhole/keyferry"})

	for _, c := range crashes {
		// Vault counts in whole seconds, and takes a moment to revoke.
		time.Sleep(time.Until(c.time.Add(ttl + 2*time.Second)))
		c.assertNoLeak()
	}
	harness.Webhook.AwaitReplicas(t, 2)
}

// crashAt creates a pod, and kills the replica that makes the nth request for it, before or after Vault has answered.
func (ns tenant) crashAt(n int, answered bool, webhooks map[string]*harness.Pod) crash {
	ns.t.Helper()
	var count atomic.Int64
	reached, killed := make(chan *http.Request, 1), make(chan struct{})
	defer close(killed)
	ns.vault.Set(func(w http.ResponseWriter, r *http.Request, vault http.Handler) {
		if webhooks[callerOf(r)] == nil || count.Add(1) != int64(n) {
			vault.ServeHTTP(w, r)
			return
		}
		if answered {
			vault.ServeHTTP(httptest.NewRecorder(), r)
		}
		reached <- r
		<-killed
	})
	c := crash{tenant: ns, pod: ns.create(wantsUser)}
	var request *http.Request
	select {
	case request = <-reached:
	case <-time.After(time.Minute):
		require.FailNow(ns.t, "too few requests", "there were %d of %d", count.Load(), n)
	}
	webhooks[callerOf(request)].Signal("KILL")

	path := strings.ReplaceAll(strings.TrimPrefix(request.URL.Path, "/v1/"), ns.Name, "$NS")
	c.time, c.step = time.Now(), fmt.Sprint(map[bool]string{false: "before", true: "after"}[answered], " ", request.Method, " ", path)
	for _, reply := range ns.vault.seen() {
		if reply.caller == callerOf(request) && reply.Auth.Token != "" && !slices.Contains(c.tokens, reply.Auth.Token) {
			c.tokens = append(c.tokens, reply.Auth.Token)
		}
	}
	return c
}

func (c crash) assertNoLeak() {
	c.t.Helper()
	user := c.userOf(c.pod)
	assert.Equal(c.t, []string{user}, c.Users(c.t), c.step)
	vault := harness.Vault(c.t)
	for _, token := range c.tokens {
		vault.SetToken(token)
		kept, err := vault.Logical().ReadWithContext(c.t.Context(), "cubbyhole/keyferry")
		if err != nil {
			assert.ErrorContains(c.t, err, "invalid token", c.step)
		} else if assert.NotNil(c.t, kept, "%s: a token that keeps nothing lives on", c.step) {
			assert.Contains(c.t, kept.Data["data"], user, c.step)
		}
	}
}
