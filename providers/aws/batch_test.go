package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
	"github.com/keyferry/keyferry/providers/providertest"
)

type recordedCall struct {
	at    time.Time
	role  string
	names []string
}

// recordingBatcher is paced as the provider's is. Its AWS refuses any call that names "p0" or "denied…".
func recordingBatcher() (*batcher, *[]recordedCall) {
	var mu sync.Mutex
	var calls []recordedCall
	paced := &parameterStore{pace: rate.NewLimiter(callsPerSecond, callBurst), waiting: fair.NewSemaphores(1, fair.Unbounded)}
	return newBatcher(paced.awaitTurn, func(_ context.Context, role string, names []string) (*ssm.GetParametersOutput, error) {
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, recordedCall{time.Now(), role, names})
		if slices.ContainsFunc(names, func(name string) bool { return name == "p0" || strings.HasPrefix(name, "denied") }) {
			return nil, &smithy.GenericAPIError{Code: "AccessDeniedException"}
		}
		return &ssm.GetParametersOutput{InvalidParameters: names}, nil
	}), &calls
}

func TestBatchesAreFullAndThreeProcessesStayUnderTheQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, calls := recordingBatcher()
		providertest.Together(500, func(i int) {
			role := fmt.Sprint(i % 2)
			name := fmt.Sprint(role, "/", i)
			output, err := b.get(t.Context(), role, name)
			if assert.NoError(t, err) {
				assert.Contains(t, output.InvalidParameters, name)
			}
		})
		require.Len(t, *calls, 50)
		for i, call := range *calls {
			for _, name := range call.names {
				require.Equal(t, call.role, name[:1], "roles share no call")
			}
			if share := 40 / 3; i >= share {
				require.GreaterOrEqual(t, call.at.Sub((*calls)[i-share].at), time.Second)
			}
		}
	})
}

func TestARefusedNameFailsAloneAndSpoilsOneBatchOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, calls := recordingBatcher()
		for _, want := range []int{1 + batchSize, 2} {
			*calls = nil
			providertest.Together(batchSize, func(i int) {
				_, err := b.get(t.Context(), "", fmt.Sprint("p", i))
				assert.Equal(t, i == 0, err != nil)
			})
			require.Len(t, *calls, want)
		}
	})
}

func TestOneCallerCannotCancelABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, calls := recordingBatcher()
		impatient, cancel := context.WithTimeout(t.Context(), gatherTime/2)
		defer cancel()
		_, err := b.get(impatient, "", "a")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = b.get(t.Context(), "", "b")
		require.NoError(t, err)
		require.Equal(t, []string{"a", "b"}, (*calls)[0].names)
	})
}

func TestOneTenantsEndlessRefusedNamesDoNotDelayAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := recordingBatcher()
		greedy, stop := context.WithCancel(providers.WithTenant(t.Context(), "greedy"))
		for reader := range providertest.Parallel / 2 {
			go func() {
				for i := 0; greedy.Err() == nil; i++ {
					_, _ = b.get(greedy, "", fmt.Sprint("denied-", reader, "-", i))
				}
			}()
		}
		for range 5 {
			time.Sleep(time.Second)
			started := time.Now()
			providertest.Together(batchSize, func(i int) {
				_, err := b.get(providers.WithTenant(t.Context(), "modest"), "", fmt.Sprint("own-", i))
				assert.NoError(t, err)
			})
			assert.Less(t, time.Since(started), 300*time.Millisecond)
		}
		stop()
		time.Sleep(time.Minute) // Lets the last batches end.
	})
}

func TestOneTenantsManyPodsDoNotDelayAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := recordingBatcher()
		get := func(namespace string) {
			pod := providertest.Workload(providers.ServiceAccount{Namespace: namespace, Name: "app"}, "aws", "role", "")
			_, err := b.get(providers.WithTenant(t.Context(), namespace), memo.KeyOf(pod), "name")
			assert.NoError(t, err)
		}
		var greedy sync.WaitGroup
		for range providertest.Parallel / 2 {
			greedy.Go(func() { get("greedy") })
		}
		time.Sleep(2 * gatherTime)
		started := time.Now()
		get("modest")
		assert.Less(t, time.Since(started), 300*time.Millisecond)
		greedy.Wait()
	})
}
