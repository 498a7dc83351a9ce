package fair

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABacklogDelaysItsOwnKeyAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lanes := NewSemaphores(1, Unbounded)
		work := func() error { time.Sleep(time.Second); return nil }
		for range 10 {
			go func() { assert.NoError(t, lanes.Do(t.Context(), "busy", work)) }()
		}
		synctest.Wait()
		started := time.Now()
		require.NoError(t, lanes.Do(t.Context(), "other", work))
		require.Equal(t, time.Second, time.Since(started))

		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, lanes.Do(impatient, "busy", work), context.DeadlineExceeded)
		require.NoError(t, lanes.Do(t.Context(), "busy", work))
		require.Equal(t, 11*time.Second, time.Since(started))
		synctest.Wait()
		require.Empty(t, lanes.queues)
	})
}
