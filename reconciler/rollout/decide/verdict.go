package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
)

// The reasons that only this package gives.
const (
	reasonSettling  = "Settling"
	reasonReloading = "Reloading"
	reasonUnhealthy = "Unhealthy"
	reasonRefused   = "Refused"
	maxCauses       = 10
)

// The reasons that an observer needs too.
const (
	ReasonRestarting = "Restarting"
	ReasonStarting   = "Starting"
	ReasonNoEvidence = "NoEvidence"
	ReasonExpired    = "Expired"
)

// Conclude gives the verdict on a workload, and how each of its pods stands. Whatever is not shown to be current is not.
func Conclude(w *Workload, a Assessment, answer Answer, s Settings, now time.Time) (v v1alpha1.Verdict, pods []Wait) {
	wait := cmp.Or(a.Wait, answer.Wait, waitFor(reasonSettling, "", time.Time{}))
	worst := Wait{Problem: Problem{State: v1alpha1.Current}}
	waits := false
	count := func(name string, one Wait, pods int32, needy bool) {
		if v.Pods == nil {
			v.Pods = map[v1alpha1.State]int32{}
		}
		v.Pods[one.State] += pods
		// What keeps its update back matters more than the health of a pod that happens to have the new value.
		if needy && !waits || needy == waits && rank(one.State) < rank(worst.State) {
			worst, v.Pod, waits = one, name, needy
		}
	}
	for _, p := range w.Pods {
		needy := !a.Unread && (p.needs(Restart) || p.needs(Reload))
		one := w.stateOf(p, s, now)
		if needy {
			one = wait
		}
		one.Problem = explain(p, one.Problem)
		pods = append(pods, one)
		if !p.Terminating || one.State != v1alpha1.Current {
			count(p.Name, one, 1, needy)
		}
	}
	if w.Refused != "" {
		count("", Wait{Problem: Problem{v1alpha1.Failing, reasonRefused, "its pods are refused: " + w.Refused}}, max(w.Missing, 1), false)
	} else if w.Missing > 0 {
		count("", Wait{Problem: Problem{v1alpha1.Waiting, ReasonStarting, "not all of its pods have been made"}}, w.Missing, false)
	}
	if worst.State == v1alpha1.Current && w.Problem.State != "" {
		worst.Problem = w.Problem
	}
	v.State, v.Reason, v.Message, v.Trial = worst.State, worst.Reason, worst.Message, worst.Trial
	if !worst.Until.IsZero() {
		v.Until = new(metav1.NewTime(worst.Until.Add(time.Second - 1)).Rfc3339Copy())
	}
	v.Releasable = waits && v.State != v1alpha1.Pending && v.State != v1alpha1.Failing && v.Reason != reasonSettling
	return v, pods
}

// explain adds what a pod lacks to what it waits for.
func explain(p Pod, problem Problem) Problem {
	if p.Expired != "" && !p.Terminating {
		return Problem{v1alpha1.Failing, ReasonExpired, strings.TrimSuffix(p.Expired+", and "+cmp.Or(problem.Message, p.Problem.Message), ", and ")}
	}
	if len(p.Stale) > 0 && !p.Unreadable {
		problem.Message = strings.TrimSuffix(Causes([]Pod{p})+", but "+problem.Message, ", but ")
	}
	return problem
}

func rank(state v1alpha1.State) int { return slices.Index(v1alpha1.States, state) }

// stateOf is for a pod that waits for no decision.
func (w *Workload) stateOf(p Pod, s Settings, now time.Time) Wait {
	reported := slices.IndexFunc(p.Stale, func(stale Stale) bool { return stale.Remedy == Reported })
	overdue := !now.Before(maxTime(w.StaleSince, w.Last.Time).Add(s.Timeout))
	switch {
	case p.Unreadable || len(p.Stale) == 0 && p.Problem.State != "":
		return Wait{Problem: p.Problem}
	case len(p.Stale) == 0:
		return Wait{Problem: w.health(p, s, now)}
	case p.Terminating:
		return waitFor(ReasonRestarting, "the pod "+p.Name+" is draining", time.Time{})
	case reported >= 0 && p.Latest:
		return pending(p.Stale[reported].Advice)
	case p.Latest && overdue:
		return pending(fmt.Sprintf("the pod %s has not taken its new files in %s: see its events, and the log of its sidecar or kubelet", p.Name, s.Timeout))
	case p.Latest:
		return waitFor(reasonReloading, "the pod "+p.Name+" has yet to show that it has its new files", time.Time{})
	case overdue:
		return pending(fmt.Sprintf("its rollout has not finished in %s: see why its new pods are not ready", s.Timeout))
	default:
		return waitFor(ReasonRestarting, "", time.Time{})
	}
}

func (w *Workload) health(p Pod, s Settings, now time.Time) Problem {
	switch {
	case p.Terminating || w.isHealthy(p, s, now):
		return Problem{State: v1alpha1.Current}
	case w.isBroken(p, s, now) || p.isDown(now):
		return Problem{v1alpha1.Failing, reasonUnhealthy, "the pod " + p.Name + " has the present values, but is not healthy"}
	default:
		return Problem{v1alpha1.Waiting, ReasonStarting, "the pod " + p.Name + " has yet to show that it is healthy"}
	}
}

// Causes says what the pods hold an old value of.
func Causes(pods []Pod) string {
	var causes []string
	for _, p := range pods {
		for _, stale := range p.Stale {
			if len(causes) < maxCauses && !slices.Contains(causes, stale.Cause) {
				causes = append(causes, stale.Cause)
			}
		}
	}
	return strings.Join(causes, ", ")
}
