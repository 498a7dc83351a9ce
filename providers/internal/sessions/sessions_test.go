package sessions

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/providers"
)

func TestOnlyAWorkloadsSessionEndsAfterTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := New(Cloud[time.Time]{Login: func(context.Context, providers.Request) (time.Time, time.Time, error) {
			return time.Now(), time.Now().Add(time.Hour), nil
		}})
		age := func(as providers.Request) (age time.Duration) {
			require.NoError(t, cache.Use(t.Context(), as, func(began time.Time) (bool, error) {
				age = time.Since(began)
				return false, nil
			}))
			return age
		}
		own, pod := providers.Request{}, providers.Request{ServiceAccount: providers.ServiceAccount{Namespace: "a", Name: "b"}, Token: "token"}
		age(own)
		age(pod)
		time.Sleep(5 * time.Minute)
		assert.Equal(t, 5*time.Minute, age(pod))
		time.Sleep(5 * time.Minute)
		assert.Zero(t, age(pod))
		assert.Equal(t, 10*time.Minute, age(own))
	})
}
