//go:build integration

package leases

import (
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/test/harness"
)

func TestNoLoginFailsThroughThreeLifetimesOfFaults(t *testing.T) {
	ns := newSoleTenant(t, harness.NewPostgres(t), ttl, maxTTL)
	names := ns.deployEachWay(2)
	began := time.Now()

	// Each fault comes as a replacement is due, when it does the most harm.
	for _, fault := range []struct {
		name string
		do   func()
	}{
		{"every process is killed", func() {
			for _, pod := range slices.Concat(harness.Reconciler.Pods(t), harness.Webhook.Pods(t)) {
				pod.Signal("KILL")
			}
		}},
		{"Vault is unreachable", func() { ns.cutVaultOff(ttl / 3) }},
		{"the chart is upgraded", func() { require.NoError(t, harness.Install("--set-string", "podAnnotations.upgraded=true")) }},
		{"the leader is killed", func() { harness.Leader(t).Signal("KILL") }},
	} {
		before := ns.sleepUntilDue()
		t.Logf("at %s, %s", time.Now().Format(time.TimeOnly), fault.name)
		fault.do()
		harness.Await(t, "the values to be replaced", func() error {
			return harness.Unless(!slices.ContainsFunc(ns.values(), func(value v1alpha1.IssuedValue) bool { return slices.Contains(before, value.ID) }), "some are left")
		})
	}
	time.Sleep(time.Until(began.Add(3 * maxTTL)))

	ns.assertNoFailedLogin("", time.Time{})
	for _, name := range names {
		ns.AwaitLogin(name)
		logins := ns.Logins(name)
		t.Logf("%s: %d logins, of which %d failed, as %d users", name, len(logins), len(ns.FailedLogins(name)), len(usersIn(logins)))
		for i := 1; i < len(logins); i++ {
			assert.Less(t, logins[i].Time.Sub(logins[i-1].Time), 3*time.Second, "no pod of %s tried before %s", name, logins[i].Time)
		}
	}
	for _, name := range []string{"reload", "mounted"} {
		for _, pod := range ns.Pods("app="+name, 2) {
			assert.True(t, pod.CreationTimestamp.Time.Before(began), "%s was restarted", name)
		}
	}
	t.Logf("%d users were made, and pods used %d", len(ns.Minted(t)), len(usersIn(ns.Logins(""))))
	ns.assertNothingLeaked()

	ns.Kubectl("delete", "deployments,syncedsecrets,secrets", "--all", "--cascade=foreground")
	ns.assertLeftWith(time.Now())
	ns.awaitNoRecord()
}

// sleepUntilDue returns just before the first of the values is due, with the IDs of all.
func (ns tenant) sleepUntilDue() (ids []string) {
	ns.t.Helper()
	values := slices.DeleteFunc(ns.values(), func(value v1alpha1.IssuedValue) bool { return value.State != v1alpha1.Live })
	require.NotEmpty(ns.t, values, fmt.Sprint(ns.records()))
	first := values[0].ReplaceTime.Time
	for _, value := range values {
		if ids = append(ids, value.ID); value.ReplaceTime.Time.Before(first) {
			first = value.ReplaceTime.Time
		}
	}
	time.Sleep(time.Until(first) - time.Second/2)
	return ids
}

// cutVaultOff silently drops all packets to the tenant's Vault for a while.
func (ns tenant) cutVaultOff(d time.Duration) {
	ns.t.Helper()
	address, err := url.Parse(ns.vault.Address)
	require.NoError(ns.t, err)
	iptables := func(action string) {
		harness.Run(ns.t, "iptables", "--wait", action, "INPUT", "--protocol", "tcp", "--dport", address.Port(), "--jump", "DROP")
	}
	iptables("--insert")
	defer iptables("--delete")
	time.Sleep(d)
}
