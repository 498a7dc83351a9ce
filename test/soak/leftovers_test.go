//go:build integration

package soak

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/test/harness"
)

// keepFailure is how long a record with no value may remember a failed issue.
const keepFailure = 2 * time.Minute

// nothingLeftOver fails unless every lessee can log in, and PostgreSQL, the IssueRecords and Vault have just what is held.
func (w *world) nothingLeftOver() error {
	held, err := w.heldUsers()
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Values(held))
	return errors.Join(w.checkDatabase(names), w.checkRecords(held), w.checkTokens(names))
}

// heldUsers are by holder, as an IssueRecord names it.
func (w *world) heldUsers() (map[string]string, error) {
	held := map[string]string{}
	for _, l := range w.leases.lessees {
		pods, err := harness.Kube.CoreV1().Pods(l.ns.Name).List(w.t.Context(), metav1.ListOptions{LabelSelector: "app=" + l.Name})
		require.NoError(w.t, err)
		if len(pods.Items) != l.replicas {
			return nil, fmt.Errorf("%s has %d pods", l, len(pods.Items))
		}
		for _, pod := range pods.Items {
			login := lastLogin(l.ns, pod.Name)
			if login.Failure != "" || time.Since(login.Time) > clockSlack {
				return nil, fmt.Errorf("the last login of %s is %+v", pod.Name, login)
			}
			holder := v1alpha1.Holder{Kind: v1alpha1.PodHolder, Namespace: l.ns.Name, Name: pod.Name}
			if l.way == synced {
				holder.Kind, holder.Name = v1alpha1.SecretHolder, userSecret
				if object, err := l.ns.TrySecret(userSecret); err != nil || string(object.Data["username"]) != login.User {
					return nil, errors.Join(fmt.Errorf("the %s does not have %s, the user of %s", holder, login.User, pod.Name), err)
				}
			}
			held[holder.String()] = login.User
		}
	}
	return held, nil
}

func (w *world) checkDatabase(held []string) error {
	var present []string
	for _, engines := range w.leases.engines {
		present = append(present, engines.Users(w.t)...)
	}
	slices.Sort(present)
	return harness.Unless(slices.Equal(present, held), fmt.Sprintf("PostgreSQL has the users %s, but %s are held", present, held))
}

func (w *world) checkRecords(held map[string]string) error {
	records, err := harness.Get[v1alpha1.IssueRecordList](w.t.Context(), "namespaces/"+harness.Release+"/issuerecords")
	require.NoError(w.t, err)
	missing := maps.Clone(held)
	for _, record := range records.Items {
		var states []v1alpha1.IssueState
		for _, value := range record.Values {
			states = append(states, value.State)
		}
		switch holder := record.Holder.String(); {
		case missing[holder] != "" && slices.Equal(states, []v1alpha1.IssueState{v1alpha1.Live}):
			delete(missing, holder)
		case len(states) > 0 || record.Failure == nil || time.Since(record.Failure.RetryTime.Time) > keepFailure:
			err = errors.Join(err, fmt.Errorf("the IssueRecord of the %s is left with the values %s", holder, states))
		}
	}
	return errors.Join(err, harness.Unless(len(missing) == 0, fmt.Sprint("these have no IssueRecord with just one live value: ", missing)))
}

// checkTokens wants each to have been revoked by keyferry. One that it forgot would also be gone soon, with its user, for want of renewal.
func (w *world) checkTokens(held []string) (err error) {
	for name, i := range w.vault.allIssues() {
		_, wasRevoked := w.leases.revoked[name]
		switch {
		case slices.Contains(held, name), i.givenBack:
		case !wasRevoked && !w.downtime.wasTooLong(i.at, time.Now()):
			err = errors.Join(err, fmt.Errorf("keyferry has not revoked the token of %s", name))
		default: // Nothing renews the token of a lost lease, so it may end first.
			if _, gone := harness.Vault(w.t).Auth().Token().LookupWithContext(w.t.Context(), i.token); gone == nil {
				err = errors.Join(err, fmt.Errorf("the token of %s, whose lease was lost, is still in Vault", name))
			} else {
				require.ErrorContains(w.t, gone, "bad token")
			}
		}
	}
	return err
}
