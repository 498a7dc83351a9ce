package leases_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/leases/leasetest"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/digest"
)

var (
	api     = leasetest.Pod("api")
	errDown = providers.Errorf(providers.Unavailable, "the store is down")
)

func start(w *leasetest.World) *leasetest.Process {
	_, process, _ := w.Start()
	return process
}

func requireIssues(w *leasetest.World, count int) {
	w.Helper()
	_, ever := w.Store.Users()
	require.Equal(w, count, ever)
}

func TestReplicasThatAreAskedAtOnceGiveOneValue(t *testing.T) {
	leasetest.Run(t, func(w *leasetest.World) {
		replicas, values := []*leasetest.Process{start(w), start(w)}, make([]leases.Value, 8)
		var asking sync.WaitGroup
		for i := range values {
			asking.Go(func() {
				var err error
				values[i], err = replicas[i%2].Ask(api, false)
				assert.NoError(w, err)
			})
		}
		asking.Wait()
		for _, value := range values {
			assert.Equal(w, values[0].Secret, value.Secret)
		}
		requireIssues(w, 1)
		assert.NotEqual(w, values[0].Secret.Data, replicas[0].Get(leasetest.Pod("other")).Secret.Data)
	})
}

func TestAnIssueWhoseProcessDiedBeforeSayingSoIsTakenUp(t *testing.T) {
	leasetest.Run(t, func(w *leasetest.World) {
		w.UpdateFailure.Store(new(errors.New("killed")))
		_, err := start(w).Ask(api, false)
		require.Error(w, err)
		w.UpdateFailure.Store(nil)

		assert.Equal(w, v1alpha1.Live, start(w).Get(api).State)
		requireIssues(w, 1)
	})
}

func TestAnOutageCausesNoIssueButARevocationDoes(t *testing.T) {
	leasetest.Run(t, func(w *leasetest.World) {
		process := start(w)
		first := process.Get(api)
		leasetest.Elapse(10 * time.Second)
		w.Store.FailCalls(errDown, "Recall")
		_, err := process.Ask(api, false)
		require.ErrorIs(w, err, errDown)
		w.Store.FailCalls(nil)
		assert.Equal(w, first.ID, process.Get(api).ID)

		w.Store.RevokeAll()
		_, err = process.Ask(api, true)
		require.ErrorContains(w, err, "only a new pod", "a reload must not put a new password beside the old user name")
		assert.NotEqual(w, first.ID, process.Get(api).ID)
		requireIssues(w, 2)
	})
}

func TestRetriesOfAFailingIssueMintFew(t *testing.T) {
	leasetest.Run(t, func(w *leasetest.World) {
		process := start(w)
		w.Store.FailCalls(providers.Errorf(providers.Denied, "the cubbyhole is closed"), "Issue")
		for range 300 {
			_, err := process.Ask(api, false)
			require.ErrorContains(w, err, "the cubbyhole is closed")
			leasetest.Elapse(time.Second)
		}
		_, ever := w.Store.Users()
		assert.LessOrEqual(w, ever, 10)

		w.Store.FailCalls(nil)
		leasetest.Elapse(80 * time.Second)
		process.Get(api)
	})
}

func TestANamespaceNeverPassesItsCap(t *testing.T) {
	leasetest.Run(t, func(w *leasetest.World) {
		replicas := []*leasetest.Process{start(w), start(w)}
		var asking sync.WaitGroup
		for i := range 10 {
			asking.Go(func() {
				for range 30 {
					_, err := replicas[i%2].Ask(leasetest.Pod(fmt.Sprint(i)), false)
					if err == nil || !assert.ErrorContains(w, err, "maxLeasesPerNamespace") {
						return
					}
					time.Sleep(time.Second + time.Duration(i)*50*time.Millisecond)
				}
			})
		}
		asking.Wait()
		requireIssues(w, leasetest.MaxLeases)

		neighbour := api
		neighbour.Namespace = "shop"
		replicas[0].Get(neighbour)
	})
}

func TestARecordHoldsNothingThatOpensElsewhere(t *testing.T) {
	leasetest.Run(t, func(w *leasetest.World) {
		process := start(w)
		process.Get(api)
		record := process.Cached(api)
		stored, err := json.Marshal(record)
		require.NoError(w, err)
		assert.NotRegexp(w, "user-|token-|lease-of", string(stored)+string(record.Values[0].Lease))

		value := record.Values[0]
		_, err = leases.Open(w.Key, api, value)
		require.NoError(w, err)
		_, err = leases.Open(w.Key, leasetest.Pod("other"), value)
		require.ErrorIs(w, err, leases.ErrKeyLost)
		_, err = leases.Open(digest.Key{Secret: providers.Bytes("another")}, api, value)
		require.ErrorIs(w, err, leases.ErrKeyLost)
		value.Reference = "elsewhere:" + leasetest.Reference.Path
		_, err = leases.Open(w.Key, api, value)
		require.ErrorIs(w, err, leases.ErrKeyLost)
	})
}

func TestReplacementsAreSpreadOverTheTimeBeforeTwoThirds(t *testing.T) {
	issued, minutes := time.Unix(1_800_000_000, 0), map[int]bool{}
	for range 1000 {
		value := v1alpha1.IssuedValue{IssueTime: metav1.NewTime(issued)}
		leases.SetEnd(&value, issued.Add(150*time.Minute))
		require.WithinRange(t, value.ReplaceTime.Time, issued.Add(90*time.Minute), issued.Add(100*time.Minute))
		minutes[value.ReplaceTime.Minute()] = true
	}
	assert.GreaterOrEqual(t, len(minutes), 10)
}

// keepAlive renews a holder's first value until it is due.
func keepAlive(w *leasetest.World, process *leasetest.Process, holder v1alpha1.Holder) {
	value := process.Cached(holder).Values[0]
	lease, err := leases.Open(w.Key, holder, value)
	require.NoError(w, err)
	for time.Now().Before(value.ReplaceTime.Time) {
		leasetest.Elapse(leasetest.TTL / 2)
		_, err = w.Store.Renew(w.Context(), lease)
		require.NoError(w, err)
	}
}

func TestAValueThatIsDueIsReplacedOrElseStillGiven(t *testing.T) {
	leasetest.Run(t, func(w *leasetest.World) {
		process := start(w)
		first := process.Get(api)
		keepAlive(w, process, api)
		kept, err := process.Ask(api, true)
		require.NoError(w, err)
		assert.Equal(w, first.ID, kept.ID)

		w.Store.FailCalls(errDown, "Begin")
		old := process.Get(api)
		assert.Equal(w, first.ID, old.ID)
		require.ErrorIs(w, old.NotReplaced, errDown)

		w.Store.FailCalls(nil)
		leasetest.Elapse(2 * time.Second)
		assert.NotEqual(w, first.ID, process.Get(api).ID)
		requireIssues(w, 2)
	})
}

func TestANamespaceAtItsCapCanReplaceAPodWhoseValueIsDue(t *testing.T) {
	leasetest.Run(t, func(w *leasetest.World) {
		process := start(w)
		for i := range leasetest.MaxLeases {
			process.Get(leasetest.Pod(fmt.Sprint(i)))
		}
		_, err := process.Ask(api, false)
		require.ErrorContains(w, err, "maxLeasesPerNamespace")
		keepAlive(w, process, leasetest.Pod("0"))
		process.Get(api)
	})
}
