//go:build integration

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/test/harness"
)

// A user runs keyferry status --wait.
type user string

const (
	administrator user = "administrator"
	viewer        user = "viewer"

	// An administrator's wait refreshes the source. The pauses leave most changes for a poll to find.
	meanWaitPause = 5 * time.Second
	// heartbeatSlack is how much older than the latest Heartbeat the one behind a wait's success can be.
	heartbeatSlack = 5 * time.Second
)

var users = []user{administrator, viewer}

// A claim is what the success of a wait says of one pod: that it holds a version, or a later one.
type claim struct {
	wait    string
	pod     types.UID
	version int
	// held is what the pod had when the wait ended. It is empty if the pod had yet to report.
	held string
	// afterVerdict is set if the pod may be too new for the reconciler's answer to cover it.
	afterVerdict bool
}

// startWaits has each user wait for one secret after another. end returns how often each succeeded.
func (w *world) startWaits() (end func() map[user]int) {
	ctx, cancel := context.WithCancel(w.t.Context())
	successes := make([]int, len(users))
	var running sync.WaitGroup
	for i, who := range users {
		// The rounds have the streams from 1 up.
		random := rand.New(rand.NewPCG(*seed, ^uint64(i)))
		running.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(time.Duration(random.ExpFloat64() * float64(meanWaitPause))):
				}
				if ns, s := w.pickSecret(random); w.wait(who, ns, s) {
					successes[i]++
				}
			}
		})
	}
	w.t.Cleanup(running.Wait)
	return func() map[user]int {
		cancel()
		running.Wait()
		return map[user]int{administrator: successes[0], viewer: successes[1]}
	}
}

// wait runs the command once, and gives the ledger what its success claims.
func (w *world) wait(who user, ns *harness.Namespace, s secret) (succeeded bool) {
	version, began := w.ledger.latest(s), time.Now()
	wait, succeeded := w.runWait(who, ns, w.reference(s.name), 30*time.Second)
	if succeeded {
		if err := w.claim(s, version, began, wait); err != nil {
			w.ledger.witness(err)
		}
	}
	return succeeded
}

// runWait returns an account of the command. It may time out, but not fail otherwise.
func (w *world) runWait(who user, ns *harness.Namespace, reference string, timeout time.Duration) (wait string, succeeded bool) {
	args := []string{"status", "-n", ns.Name, "--uses", ns.Expand(reference), "--wait", "--timeout", timeout.String()}
	if who == viewer {
		args = append(args, "--as", ns.Name)
	}
	began := time.Now()
	out, err := harness.Try("", harness.Program(), args...)
	if err != nil && !strings.Contains(out.Stderr, "still waiting after") {
		w.ledger.witness(err)
	}
	return fmt.Sprintf("the %s's wait from %s to %s, which printed:\n%s",
		who, began.UTC().Format(time.StampMilli), time.Now().UTC().Format(time.StampMilli), out.Stdout), err == nil
}

// claim asks the API server for the pods, since the ledger's watch may still show one that has gone.
func (w *world) claim(s secret, version int, began time.Time, wait string) error {
	pods, err := harness.Kube.CoreV1().Pods(s.namespace).List(w.t.Context(), metav1.ListOptions{LabelSelector: secretLabel + "=" + s.name})
	beat, beatErr := harness.Get[v1alpha1.Heartbeat](w.t.Context(), harness.Heartbeat)
	if err := errors.Join(err, beatErr); err != nil {
		return err
	}
	for _, item := range pods.Items {
		pod := &harness.Pod{Pod: &item}
		if kube.HasEnded(pod.Pod) || pod.Container("app").State.Terminated != nil {
			continue
		}
		createdBy := pod.CreationTimestamp.Add(time.Second)
		c := claim{
			wait: wait, pod: pod.UID, version: version, held: w.ledger.lastReport(pod.UID),
			afterVerdict: createdBy.After(began) && createdBy.After(beat.Time.Add(-heartbeatSlack)),
		}
		if way(pod.Labels[wayLabel]) == reloaded && c.held != "" && !w.ledger.isAtLeast(s, c.held, version) {
			// Its report of a new file may be on the way.
			out, err := pod.TryExec("app", "cat "+valueFile)
			if err != nil {
				continue // It has been deleted since.
			}
			c.held = out.Stdout
		}
		w.ledger.addClaim(c)
	}
	return nil
}

func (l *ledger) lastReport(uid types.UID) string {
	defer l.lock()()
	if values := l.holder(uid).values; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (l *ledger) isAtLeast(s secret, value string, version int) bool {
	defer l.lock()()
	_, err := l.versionOf(s, value, version)
	return err == nil
}

func (l *ledger) addClaim(c claim) {
	defer l.lock()()
	l.claims = append(l.claims, c)
}

// judgeClaims settles those about the pods that had reported before the logs were last read.
func (l *ledger) judgeClaims(reported map[*holder][]string) {
	l.claims = slices.DeleteFunc(l.claims, func(c claim) bool {
		h := l.holder(c.pod)
		if len(reported[h]) == 0 {
			return false
		}
		held := c.held
		if held == "" {
			held = reported[h][0]
		}
		// An outage or damage after the verdict can give a new pod an old value.
		excused := c.afterVerdict && (held == damage || len(h.stale) > 0)
		if _, err := l.versionOf(h.secret(), held, c.version); err != nil && !excused {
			l.witnessed = append(l.witnessed, fmt.Errorf("%s held %q, and not version %d or later, at the success of %s", h, held, c.version, c.wait))
		}
		return true
	})
}
