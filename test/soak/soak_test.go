//go:build integration

// Package soak runs keyferry under random rotations and faults, in rounds. Each round ends with a rest,
// in which everything must become current. See docs/testing.md.
package soak

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/test/harness"
)

var (
	duration = flag.Duration("duration", 10*time.Minute, "how long to go on starting rounds")
	seed     = flag.Uint64("seed", rand.Uint64N(1e9), "picks the actions and the pauses between them")
)

const (
	stepsPerRound = 20
	meanPause     = 1500 * time.Millisecond
	// killShare is the part of the run in which replicas are killed. Only those that then live on can show growth.
	killShare = 0.4
	// warmUp lets new processes fill their buffers and pools. The runtime collects garbage at least this often.
	warmUp = 2 * time.Minute
)

var components = []harness.Component{harness.Webhook, harness.Reconciler}

func TestMain(m *testing.M) {
	harness.Main(m, harness.FreshInstall("--set", "rollouts.settle=1s,rollouts.healthyFor=2s,rollouts.backoff=500ms"))
}

func TestSoak(t *testing.T) {
	t.Logf("to repeat this run: make soak SEED=%d DURATION=%s", *seed, *duration)
	w := newWorld(t)
	w.rest()
	endWaits := w.startWaits()

	start, round := time.Now(), uint64(0)
	play := func(actions []action) {
		round++
		t.Logf("round %d, at %s", round, time.Since(start).Round(time.Second))
		// With a stream for each round, it does not matter how many rounds went before.
		w.play(rand.New(rand.NewPCG(*seed, round)), actions)
		w.rest()
	}
	for time.Since(start).Seconds() < killShare*duration.Seconds() {
		play(slices.Concat(disturbances, kills))
	}
	for killsEnded := time.Now(); time.Since(killsEnded) < warmUp; {
		play(disturbances)
	}
	warm := measure(t)
	for play(disturbances); time.Since(start) < *duration; play(disturbances) {
		t.Logf("in use: %v", measure(t))
	}

	for user, successes := range endWaits() {
		t.Logf("%d waits succeeded for the %s", successes, user)
		assert.Positive(t, successes, "no wait succeeded for the %s", user)
	}
	w.leases.waits.Wait()
	w.check()
	awaitNoGrowth(t, warm)
	assert.NoError(t, w.searchObjects())
	w.assertLeasesWereTried()
	w.assertRestartsAreBounded()
	for _, component := range components {
		for _, pod := range component.Pods(t) {
			assert.Equal(t, w.killed[pod.UID], pod.Status.ContainerStatuses[0].RestartCount, "%s must restart only when it is killed", pod.Name)
		}
	}
	t.Log(w.ledger.summary())
}

func (w *world) play(random *rand.Rand, actions []action) {
	var lots []action
	for _, a := range actions {
		lots = append(lots, slices.Repeat([]action{a}, a.weight)...)
	}
	for range stepsPerRound {
		w.t.Log(time.Now().UTC().Format("15:04:05.000"), pick(random, lots).do(w, random))
		time.Sleep(time.Duration(random.ExpFloat64() * float64(meanPause)))
		w.check()
	}
}

// rest waits until the faults have run out and nothing is stale, missing or left over.
func (w *world) rest() {
	time.Sleep(time.Until(w.storeHeals))
	for _, component := range components {
		component.AwaitReplicas(w.t, 2)
	}
	harness.Await(w.t, "everything to be current", func() error {
		time.Sleep(time.Second)
		w.check()
		return errors.Join(w.ledger.allCurrent(len(w.tenants)*podsPerTenant()), w.nothingLeftOver())
	})
}

// check ends the run at the first fault, while the logs still show its cause.
func (w *world) check() {
	require.NoError(w.t, w.ledger.check(func() { w.logs.readNew(w.t, w.ledger.sawLogLine, w.searchLogLine) }))
	require.NoError(w.t, w.checkLogins())
	for _, pod := range w.ledger.spentPods() {
		w.remove(pod)
	}
}

// A change may restart each of its users once. So may damage that a new leader finds, since it cannot know what was there,
// and a pod that started on a last good value or an overwritten one, or while its Secret's data went and came back.
func (w *world) assertRestartsAreBounded() {
	restarts := map[string]int{}
	for _, request := range harness.WorkloadPatches(w.t) {
		restarts[request.ObjectRef.Namespace+"/"+request.ObjectRef.Name]++
	}
	w.assertLesseesRestartsAreBounded(restarts)
	for _, ns := range w.tenants {
		for _, app := range apps {
			used := secret{ns.Name, app.secret}
			rotations := w.ledger.latest(used) - 1
			most := map[way]int{
				injected: rotations + w.ledger.staleStarts(used),
				synced:   rotations + w.costlyDamage[used] + w.ledger.metByAStart(used, w.removals[used]),
				reloaded: 0,
			}[app.way]
			got := restarts[ns.Name+"/"+app.name]
			account := fmt.Sprintf("%s/%s: %d restarts for %d rotations", ns.Name, app.name, got, rotations)
			w.t.Log(account)
			assert.LessOrEqual(w.t, got, most, account)
		}
	}
}
