//go:build integration

package bench

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/test/harness"
)

// BenchmarkIssue has pods ask one replica for a database user each, all at once. It then gives a minute at rest, and the time
// from deleting the pods until PostgreSQL has none of their users. The floor is one read of creds for each, with no login.
func BenchmarkIssue(b *testing.B) {
	for _, count := range []int{99, 999} { // One more pod goes first, and the namespace may have 1,000.
		b.Run(fmt.Sprint(count+1, "-pods"), func(b *testing.B) { benchmarkIssue(b, count) })
	}
}

func benchmarkIssue(b *testing.B, count int) {
	db := harness.NewPostgres(b)
	ns := harness.NewNamespace(b)
	engines, store := ns.MountEngines(db, time.Hour, 24*time.Hour), ns.AddSource(harness.IssueAccess)
	store.Set(harness.Delay(storeLatency))
	ns.Source().AwaitReason(b, "Connected")
	tokens := make([]string, count+1)
	inParallel(b, len(tokens), func(i int) error {
		tokens[i] = ns.Create(parkedPod(`keyferry.io/env-from: "$NS:` + harness.DatabaseUser + `"`)).AgentToken()
		return nil
	})

	path, vault := strings.ReplaceAll(harness.DatabaseUser, "$NS", ns.Name), harness.Vault(b)
	require.NoError(b, vault.SetAddress(store.Address))
	began := time.Now()
	inParallel(b, count, func(int) error {
		_, err := vault.Logical().ReadWithContext(b.Context(), path)
		return err
	})
	figures := row{"floor-s": time.Since(began).Seconds()}
	require.NoError(b, harness.Vault(b).Sys().RevokePrefixWithContext(b.Context(), path))
	engines.AwaitUsers(b)

	delivery, replica := harness.NewDelivery(b), harness.Webhook.Pods(b)[0].Address("delivery")
	ask := func(tokens []string) float64 {
		began := time.Now()
		var agents sync.WaitGroup
		for _, token := range tokens {
			agents.Go(func() {
				if _, err := deliver(b.Context(), delivery, replica, token); err != nil {
					b.Error(err)
				}
			})
		}
		agents.Wait()
		return time.Since(began).Seconds()
	}
	figures["first-pod-s"] = ask(tokens[:1])
	requests := store.Count("")
	figures["keyferry-s"] = ask(tokens[1:])
	figures["store-requests/pod"] = float64(store.Count("")-requests) / float64(count)
	require.Len(b, engines.Users(b), len(tokens))

	pid, err := strconv.Atoi(harness.Leader(b).PID())
	require.NoError(b, err)
	leader := processOf(b, pid)
	time.Sleep(5 * time.Second)
	requests, cpu := store.Count(""), leader.cpuSeconds()
	time.Sleep(rest)
	figures["rest-cpu-s"], figures["rest-store-requests"] = leader.cpuSeconds()-cpu, float64(store.Count("")-requests)
	figures["rest-anonymous-MB"], _ = leader.memory()

	began = time.Now()
	require.NoError(b, harness.Kube.CoreV1().Pods(ns.Name).DeleteCollection(b.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	every(b, 100*time.Millisecond, func() bool { return len(engines.Users(b)) == 0 })
	figures["revoke-s"] = time.Since(began).Seconds()
	report(b, figures)
}
