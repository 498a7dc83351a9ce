package keeper

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/leases/leasetest"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve/digest"
)

var (
	api     = leasetest.Pod("api")
	errDown = providers.Errorf(providers.Unavailable, "the store is down")
	elapse  = leasetest.Elapse
)

// A world has a webhook, a leader, and the pod api with one value.
type world struct {
	*leasetest.World
	webhook *leasetest.Process
	value   leases.Value
	keeper  *Keeper
	stop    func()

	ended   atomic.Bool
	changed func(v1alpha1.Holder)
}

func (w *world) Released(context.Context, *v1alpha1.IssueRecord, v1alpha1.IssuedValue) (released time.Time, _ error) {
	if w.ended.Load() {
		released = time.Now().Add(-time.Second)
	}
	return released, nil
}
func (*world) RecordChanged(v1alpha1.Holder)            {}
func (w *world) OnHolder(changed func(v1alpha1.Holder)) { w.changed = changed }

func inWorld(t *testing.T, test func(*world)) {
	leasetest.Run(t, func(base *leasetest.World) {
		w := &world{World: base}
		_, w.webhook, _ = w.Start()
		w.lead()
		w.value = w.webhook.Get(api)
		test(w)
	})
}

func (w *world) lead() {
	ctx, p, stop := w.Start()
	process := work.Process{Cluster: w.Cluster, Catalog: p.Catalog, Watchdog: p.Catalog.Watchdog, Audit: audit.NewLog(io.Discard), Ledger: p.Ledger}
	w.keeper, w.stop = New(ctx, &work.Term{Process: process, Began: time.Now(), DigestKey: w.Key}, w), stop
	go w.keeper.Run(ctx)
}

func (w *world) endPod() {
	w.ended.Store(true)
	w.changed(api)
	elapse(time.Second)
}

func (w *world) stored() v1alpha1.IssuedValue {
	w.Helper()
	value := leases.Find(w.webhook.Cached(api), w.value.ID)
	require.NotNil(w, value)
	return *value
}

func (w *world) requireUsers(count int) {
	w.Helper()
	working, _ := w.Store.Users()
	require.Len(w, working, count)
}

func TestAValueWorksToItsMaximumWithoutAWrite(t *testing.T) {
	inWorld(t, func(w *world) {
		version := w.webhook.Cached(api).ResourceVersion
		elapse(leasetest.MaxTTL - 3*time.Second)
		w.requireUsers(1)
		assert.Equal(w, version, w.webhook.Cached(api).ResourceVersion)

		elapse(6 * time.Second)
		assert.Equal(w, v1alpha1.Ended, w.stored().State)
		assert.Empty(w, w.Events, "an end that was foretold is no surprise")
	})
}

// The worst moment for either is just before a renewal.
func TestAValueOutlastsNearlyTwoThirdsOfATTLWithoutTheStoreOrALeader(t *testing.T) {
	const away = leasetest.TTL*2/3 - 3*time.Second
	for before := time.Duration(0); before < leasetest.TTL; before += 3 * time.Second {
		inWorld(t, func(w *world) {
			elapse(before)
			w.Store.FailCalls(errDown, "Renew", "Look")
			elapse(away)
			w.Store.FailCalls(nil)
			elapse(leasetest.TTL + before)
			w.stop()
			elapse(away)
			w.lead()
			elapse(leasetest.TTL)

			w.requireUsers(1)
			assert.Equal(w, w.value.EndTime.Unix(), w.stored().EndTime.Unix())
			assert.Empty(w, w.stored().Message)
		})
	}
}

func TestALeaseThatCannotBeCheckedSaysSoAndIsNotTakenForLost(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Store.FailCalls(errDown, "Renew", "Look")
		elapse(2 * leasetest.TTL)
		assert.Equal(w, v1alpha1.Live, w.stored().State)
		assert.Contains(w, w.stored().Message, "the store is down")
		require.Len(w, w.Events, 1)
		assert.Contains(w, <-w.Events, "NotRenewed")

		w.Store.FailCalls(nil)
		elapse(maxPause)
		assert.Equal(w, v1alpha1.Ended, w.stored().State)
	})
}

func TestALeaseThatTheStoreWillNotRenewIsDueBeforeItEnds(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Store.FailCalls(providers.Errorf(providers.Invalid, "the policies have changed"), "Renew")
		elapse(leasetest.TTL - 8*time.Second)
		w.requireUsers(1)
		assert.WithinRange(w, w.stored().StopTime.Time, time.Now(), time.Now().Add(8*time.Second))
		assert.NotEqual(w, w.value.ID, w.webhook.Get(api).ID)
	})
}

func TestALeaseThatTheStoreRevokesIsNoticed(t *testing.T) {
	inWorld(t, func(w *world) {
		elapse(time.Second)
		w.Store.RevokeAll()
		revoked := time.Now()
		for w.stored().State == v1alpha1.Live {
			since, _ := w.keeper.ReadTimes()
			require.False(w, since["vault"].After(revoked), "it must not be vouched for")
			require.Less(w, time.Since(revoked), leasetest.TTL/3)
			elapse(time.Second)
		}
		assert.Contains(w, <-w.Events, "LeaseLost")
	})
}

func TestAValueGoesWithItsHolderEvenIfNobodyLedThen(t *testing.T) {
	for _, leaderless := range []bool{false, true} {
		inWorld(t, func(w *world) {
			if leaderless {
				w.stop()
			}
			if w.endPod(); leaderless {
				w.requireUsers(1)
				w.lead()
				elapse(time.Second)
			}
			w.requireUsers(0)
			assert.Empty(w, w.webhook.List())
		})
	}
}

func TestAValueThatSurvivesIsReportedUntilItIsGone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Store.SetStuck(true)
		w.endPod()
		elapse(9 * time.Second)
		assert.Equal(w, v1alpha1.NotRevoked, w.stored().State)
		elapse(time.Hour)
		require.Len(w, w.Events, 1)
		assert.Contains(w, <-w.Events, "NotRevoked")

		w.Store.SetStuck(false)
		elapse(maxPause + time.Second)
		assert.Empty(w, w.webhook.List())
	})
}

func TestWhatAFailedIssueMadeIsRevoked(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Store.FailCalls(errDown, "Issue")
		_, err := w.webhook.Ask(leasetest.Pod("other"), false)
		require.ErrorIs(w, err, errDown)
		elapse(time.Second)
		w.requireUsers(1)
		elapse(2 * keepFailure)
		assert.Len(w, w.webhook.List(), 1)
	})
}

func TestAValueWhoseKeyIsLostHasEnded(t *testing.T) {
	inWorld(t, func(w *world) {
		w.stop()
		w.Key = digest.Key{Secret: providers.Bytes("another")}
		w.lead()
		elapse(time.Second)
		assert.Equal(w, v1alpha1.Ended, w.stored().State)
		w.endPod()
		assert.Empty(w, w.webhook.List())
	})
}

func TestRenewalsGoOnWhileTheRecordCannotBeWritten(t *testing.T) {
	inWorld(t, func(w *world) {
		w.UpdateFailure.Store(&errDown)
		w.Store.FailCalls(errDown, "Renew")
		elapse(leasetest.TTL / 2)
		w.Store.FailCalls(nil)
		elapse(2 * leasetest.TTL)
		w.requireUsers(1)
	})
}
