package vault

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAnOverdueRotationIsAskedAfterLessAndLess(t *testing.T) {
	var overdue overdueRotations
	start := time.Now()
	pause := func(path string, after, ttl time.Duration) time.Duration {
		now := start.Add(after)
		return overdue.nextRead(path, now.Add(ttl), now).Sub(now)
	}
	assert.Equal(t, time.Second, pause("a", 0, 0))
	assert.Equal(t, time.Second, pause("a", 5*time.Second, 0))
	assert.Equal(t, 12*time.Second, pause("a", time.Minute, 0))
	assert.Equal(t, time.Minute, pause("a", time.Hour, 0))
	assert.Equal(t, time.Second, pause("b", time.Hour, 0))
	assert.Equal(t, time.Hour, pause("a", 2*time.Hour, time.Hour))
	assert.Equal(t, time.Second, pause("a", 3*time.Hour, 0))
}
