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

// takeTurn waits for the tenant's lock.
func takeTurn(tenant string, timeout <-chan time.Time) (release func(), err error) {
	stored, _ := archiveLocks.LoadOrStore(tenant, make(chan struct{}, 1))
	lock, _ := stored.(chan struct{})
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-timeout:
		return nil, errSlow
	}
}

// inTurn runs a step whose input decides how slow it is. It may go on after the caller has given up, and so must not use an Evaluator.
func inTurn[T any](tenant string, run func() (T, error)) (none T, err error) {
	timeout := time.After(slowTimeout)
	release, err := takeTurn(tenant, timeout)
	if err != nil {
		return none, err
	}
	var (
		result  T
		failure error
		done    = make(chan struct{})
	)
	go func() {
		defer release()
		result, failure = run()
		close(done)
	}()
	select {
	case <-done:
		return result, failure
	case <-timeout:
		return none, errSlow
	}
}
