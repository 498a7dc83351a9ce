package expr

import (
	"fmt"
	"sync"
	"time"
)

const slowTimeout = 5 * time.Second

var errSlow = fmt.Errorf("the key stores and password hashes of this namespace take over %s: make fewer at once, or export its archives with fewer iterations", slowTimeout)

// archiveLocks holds one lock for each tenant. An archive chooses its own number of key derivation
// rounds, and no library here can be interrupted, so a tenant gets one slow step at a time.
var archiveLocks sync.Map

// inTurn runs a slow step, which may go on after the caller has given up, and so must not use an Evaluator.
func inTurn[T any](tenant string, run func() (T, error)) (none T, err error) {
	type outcome struct {
		result T
		err    error
	}
	stored, _ := archiveLocks.LoadOrStore(tenant, make(chan struct{}, 1))
	lock, _ := stored.(chan struct{})
	done, timeout := make(chan outcome, 1), time.After(slowTimeout)
	for {
		select {
		case lock <- struct{}{}:
			go func(lock chan struct{}) {
				result, err := run()
				done <- outcome{result, err}
				<-lock
			}(lock)
			lock = nil
		case got := <-done:
			return got.result, got.err
		case <-timeout:
			return none, errSlow
		}
	}
}
