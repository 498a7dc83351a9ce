//go:build integration

package leases

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keyferry/keyferry/test/harness"
)

func TestRevokedUserIsNoticedAndReplaced(t *testing.T) {
	ns := newTenant(t, ttl, long, "refreshInterval: 1h")
	names := ns.deployEachWay(1)
	old, revoked := ns.Users(t), time.Now()
	ns.revokeUsers()

	var users []string
	for _, name := range names {
		users = append(users, ns.AwaitLogin(name, old...).User)
	}
	t.Logf("all were replaced after %s", time.Since(revoked).Round(100*time.Millisecond))
	assert.Less(t, time.Since(revoked), ttl)
	ns.AwaitUsers(t, users...)
	assert.Contains(t, ns.Events(), "Warning LeaseLost")
	ns.assertNothingLeaked()
}

// With a long TTL, no renewal notices it first.
func TestWaitOutlastsARevokedUser(t *testing.T) {
	for name, test := range map[string]struct{ refreshInterval, flags string }{
		"an administrator, who refreshes": {"1h", ""},
		"a viewer, who cannot":            {"15s", "--as $NS"},
	} {
		t.Run(name, func(t *testing.T) {
			ns := newTenant(t, long, long, "refreshInterval: "+test.refreshInterval)
			ns.AddViewer()
			wait := func(workload string) time.Time {
				out, err := harness.Try("", harness.Program(), strings.Fields(ns.Expand("status -n $NS --wait --timeout 90s "+test.flags+" "+workload))...)
				assert.NoError(t, err, out.Stdout)
				return time.Now()
			}
			names := ns.deployEachWay(1)
			wait("")

			old := ns.Users(t)
			ns.revokeUsers()
			succeeded := make([]time.Time, len(names))
			var waits sync.WaitGroup
			for i, name := range names {
				waits.Go(func() { succeeded[i] = wait("deployment/" + name) })
			}
			waits.Wait()
			for i, name := range names {
				ns.AwaitLogin(name, old...)
				assert.NotEmpty(t, ns.FailedLogins(name))
				ns.assertNoFailedLogin(name, succeeded[i])
			}
		})
	}
}
