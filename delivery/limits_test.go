package delivery

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/delivery/imagecmd"
	"github.com/keyferry/keyferry/resolve"
)

func TestSemaphoresBoundThoseWhoWorkAndThoseWhoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line := newSemaphores(1, 1)
		leave, err := line.take(t.Context(), "a")
		require.NoError(t, err)
		served := make(chan func(), 1)
		go func() {
			next, err := line.take(t.Context(), "a")
			assert.NoError(t, err)
			served <- next
		}()
		synctest.Wait()
		assert.Empty(t, served)

		began := time.Now()
		_, err = line.take(t.Context(), "a")
		assert.ErrorIs(t, err, errBusy)
		leaveOther, err := line.take(t.Context(), "b")
		require.NoError(t, err)
		assert.Zero(t, time.Since(began), "neither waits")

		leave()
		(<-served)()
		leaveOther()
	})
}

func TestAWaitForATurnEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line := newSemaphores(1, 1)
		leave, err := line.take(t.Context(), "a")
		require.NoError(t, err)
		for deadline, waited := range map[time.Duration]time.Duration{time.Second: time.Second, time.Hour: slotTimeout} {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			began := time.Now()
			_, err = line.take(ctx, "a")
			cancel()
			assert.ErrorIs(t, err, errBusy)
			assert.Equal(t, waited, time.Since(began))
		}
		leave()
	})
}

func TestEachNamespaceHasOneReadBudget(t *testing.T) {
	limits, now := newLimits(), time.Now()
	assert.True(t, limits.readBudget("a").AllowN(now, readBurst))
	assert.False(t, limits.readBudget("a").AllowN(now, 1))
	assert.True(t, limits.mayGet("a"), "a launcher does not wait for its namespace's reads")
	assert.True(t, limits.readBudget("b").AllowN(now, 1))
	assert.True(t, limits.readBudget("a").AllowN(now.Add(time.Second), resolve.ReadsPerSecond))
}

// A silentRegistry counts the requests that wait for it.
type silentRegistry struct{ waiting atomic.Int32 }

func (r *silentRegistry) RoundTrip(request *http.Request) (*http.Response, error) {
	r.waiting.Add(1)
	defer r.waiting.Add(-1)
	<-request.Context().Done()
	return nil, request.Context().Err()
}

func TestLookUpsAreCappedInAllAndForANamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry, limits := &silentRegistry{}, newLimits()
		finder := imagecmd.NewFinder(imagecmd.Settings{Registries: imagecmd.Registries{"registry.test"}}, nil, registry)
		var pods sync.WaitGroup
		defer pods.Wait()
		start := func(namespace string) int {
			for tag := range 5 {
				pods.Go(func() {
					_, err := finder.Find(t.Context(), imagecmd.Query{Namespace: namespace, Image: fmt.Sprint("registry.test/app:", tag), Turn: limits.lookups.take})
					assert.Error(t, err)
				})
			}
			synctest.Wait()
			return int(registry.waiting.Load())
		}
		for n := 1; n <= 10; n++ {
			assert.Equal(t, min(2*n, 16), start(fmt.Sprint(n)))
		}
	})
}
