//go:build integration

package soak

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keyferry/keyferry/test/harness"
)

// lastLogin is empty if the pod has yet to try.
func lastLogin(ns *harness.Namespace, pod string) (last harness.Login) {
	if logins := ns.Logins(pod); len(logins) > 0 {
		last = logins[len(logins)-1]
	}
	return last
}

// noteRevoked returns all that are so far.
func (l *leases) noteRevoked(name string) map[string]time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.revoked[name].IsZero() {
		l.revoked[name] = time.Now()
	}
	return maps.Clone(l.revoked)
}

func (l *leases) noteSuccess(s success) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.successes = append(l.successes, s)
}

// checkLogins returns the first fault of each user.
func (w *world) checkLogins() error {
	w.leases.mu.Lock()
	defer w.leases.mu.Unlock()
	faults := map[string]error{}
	for _, ns := range w.tenants {
		for _, login := range ns.FailedLogins("") {
			if faults[login.User] == nil {
				faults[login.User] = w.judgeFailure(ns, login)
			}
		}
	}
	return errors.Join(slices.Collect(maps.Values(faults))...)
}

func (w *world) judgeFailure(ns *harness.Namespace, login harness.Login) error {
	for _, s := range w.leases.successes {
		if _, covered := s.revoked[login.User]; covered && s.namespace == ns.Name && login.Time.After(s.at) {
			return fmt.Errorf("the pod %s held the revoked user %s at %s, after the success of %s", login.Pod, login.User, login.Time, s.wait)
		}
	}
	// A login has the time at which it began, so it may be under way when its user is revoked.
	revoked, wasRevoked := w.leases.revoked[login.User]
	if wasRevoked && login.Time.After(revoked.Add(-clockSlack)) || w.downtime.wasTooLong(w.vault.issueOf(login.User).at, login.Time) {
		return nil
	}
	return fmt.Errorf("a login failed with no excuse: %+v", login)
}

// assertLeasesWereTried keeps a run from passing because nothing happened.
func (w *world) assertLeasesWereTried() {
	var minted, logins, failed int
	aged := map[string]bool{}
	for i, ns := range w.tenants {
		minted += len(w.leases.engines[i].Minted(w.t))
		for _, login := range ns.Logins("") {
			if logins++; login.Failure != "" {
				failed++
			} else if login.Time.Sub(w.vault.issueOf(login.User).at) > firstDue-clockSlack {
				aged[login.User] = true
			}
		}
	}
	w.t.Logf("%d users issued, %d of them used until they were due and %d revoked by the test; %d waits succeeded after that; %d logins, of which %d failed; the longest outage took %s of the %s allowed",
		minted, len(aged), len(w.leases.revoked), len(w.leases.successes), logins, failed, w.downtime.longest().Round(time.Second), mayBeDown)
	assert.NotEmpty(w.t, aged, "no user lived until it was due")
	assert.Equal(w.t, len(w.leases.revoked) > 0, len(w.leases.successes) > 0, "no wait succeeded after a revocation")
}
