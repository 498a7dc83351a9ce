// Package decide says how each workload stands, and which may get a new value now.
// All of it is a pure function of what was observed and the time.
package decide

import (
	"slices"
	"strings"
	"time"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
)

// Settings are the chart's rollouts values.
type Settings struct {
	MaxConcurrent                        int
	Settle, Timeout, HealthyFor, Backoff time.Duration
}

// A Change is the present content of one thing that pods use.
type Change struct {
	// Rotation names the thing and that content. It is the same for every workload.
	Rotation string
	// Changed and Subjects are as in a Rotation.
	Changed  string
	Subjects []string
}

// A Remedy is how a pod can get a change.
type Remedy int

// The remedies. One that is only Reported is left to the workload's owner.
const (
	Reported Remedy = iota
	Restart
	Reload
	// UnderWay needs nothing more: the kubelet or the sidecar is writing the files.
	UnderWay
)

// Stale is a change that a pod lacks.
type Stale struct {
	Change
	Remedy Remedy
	// Cause says what changed, and Advice what to do if it is only Reported.
	Cause, Advice string
	End
}

// An End is set where the value that a pod holds is due to stop working.
type End struct {
	// From Deadline on, waiting is the greater risk. From LastCall on, so is keeping the pod.
	Deadline, LastCall time.Time
	// Lost is set if it has stopped before it could be replaced. Its successor may fare no better.
	Lost bool
}

func hasCome(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }

// A Problem keeps a pod from being current, though it is not known to be stale.
type Problem struct {
	State           v1alpha1.State
	Reason, Message string
}

// A Pod is what was observed of one.
type Pod struct {
	Name    string
	Created time.Time
	// Latest is set when it is of the workload's present revision, and so will stay unless something is done.
	Latest, Terminating bool
	// Faulty is set when it is unready, but not because it is starting.
	Ready, Faulty bool
	// Unstarted is set until a kubelet takes it up. Silent is set when it has a node, which has not done that or has stopped reporting.
	Unstarted, Silent bool
	// AwaitsSecrets is set while its agent runs.
	AwaitsSecrets bool
	// Since is when it last became ready or unready, started a container or reloaded. Crashed is when a container was last restarted.
	Since, Crashed time.Time

	Stale []Stale
	// Expired says which of its values has ended, if any.
	Expired string
	// Fallback is set when it got last good values in an outage.
	Fallback bool
	Problem  Problem
	// Unreadable is set when the Problem is that its values cannot be had, so that a new pod would not start.
	Unreadable bool
	// MayFallBack is set if it would all the same, on last good values and newly issued ones.
	MayFallBack bool
}

// Lacks reports whether the pod is stale in a way that a remedy would mend.
func (p Pod) Lacks(remedy Remedy) bool {
	return slices.ContainsFunc(p.Stale, func(s Stale) bool { return s.Remedy == remedy })
}

func (p Pod) needsRestartFor(matches func(Stale) bool) bool {
	return p.needs(Restart) && slices.ContainsFunc(p.Stale, func(s Stale) bool { return s.Remedy == Restart && matches(s) })
}

func isChange(s Stale) bool { return s.Deadline.IsZero() }
func isLoss(s Stale) bool   { return s.Lost }

func (p Pod) needs(remedy Remedy) bool {
	return !p.Terminating && (p.Latest || remedy != Restart) && p.Lacks(remedy)
}

// An Update is a workload's last restart or reload. It is stored, so fields may be added at the end but never changed.
type Update struct {
	Time time.Time `json:"time"`
	// Subjects are those of the changes that it was for, and Values names all that a restart was to bring.
	Subjects []string `json:"subjects"`
	Values   string   `json:"change"`
	Trial    bool     `json:"trial,omitempty"`
	// Streak counts the restarts that closely preceded it.
	Streak int `json:"streak,omitempty"`
	// Release is the value that the release annotation had.
	Release string `json:"release,omitempty"`
	// Repeats counts the restarts that preceded it for the same values.
	Repeats int `json:"repeats,omitempty"`
	// Unpaced is set if it waited for no slot. It then holds none, or one namespace could take them all.
	Unpaced bool `json:"unpaced,omitempty"`
}

func (u Update) isRestart() bool { return u.Values != "" }

// A Workload is what was observed of one.
type Workload struct {
	v1alpha1.Workload
	Pods []Pod
	// Missing counts the pods that it wants and does not have. Refused is why they cannot be made, if that is known.
	Replicas, Missing int32
	Refused           string
	// Blocked is why keyferry cannot restart it.
	Blocked string
	// Behind is set while its controller is yet to act on its spec.
	Behind bool
	// Downtime is set when a restart leaves it without a pod for a while.
	Downtime bool
	Trial    declaration.Trial
	Window   *declaration.Window
	Released bool

	// Present has a change for all that its pods use, and Values names them together.
	Present []Change
	Values  string
	// Problem keeps it from being current even if all its pods are.
	Problem Problem

	Last Update
	// StaleSince is from when it has had a stale pod, and Noticed from when it has needed an update.
	StaleSince, Noticed time.Time
	// NotBefore puts off a restart, after one that the API server refused.
	NotBefore time.Time
}

// Needs returns what keyferry would have to do for the workload, or Reported if nothing.
func (w *Workload) Needs() Remedy {
	for _, remedy := range []Remedy{Restart, Reload} {
		if w.hasPod(func(p Pod) bool { return p.needs(remedy) }) {
			return remedy
		}
	}
	return Reported
}

// isUrgent reports whether a deadline lets its update go ahead of every window, hold, trial and slot.
func (w *Workload) isUrgent(now time.Time) bool {
	return w.hasPod(func(p Pod) bool {
		return slices.ContainsFunc(p.Stale, func(s Stale) bool {
			return (s.Remedy == Restart || s.Remedy == Reload) && p.needs(s.Remedy) && hasCome(s.Deadline, now)
		})
	})
}

func (w *Workload) needsRestartFor(matches func(Stale) bool) bool {
	return w.hasPod(func(p Pod) bool { return p.needsRestartFor(matches) })
}

func (w *Workload) hasPod(matches func(Pod) bool) bool { return slices.ContainsFunc(w.Pods, matches) }

// hasLatest looks only at the pods that will stay.
func (w *Workload) hasLatest(matches func(Pod) bool) bool {
	return w.hasPod(func(p Pod) bool { return p.Latest && !p.Terminating && matches(p) })
}

func subjectsOf(changes []Change) (subjects []string) {
	for _, change := range changes {
		subjects = append(subjects, change.Subjects...)
	}
	return subjects
}

func secretsOf(subjects []string) (secrets []string) {
	for _, subject := range subjects {
		if secret, _, _ := strings.Cut(subject, "#"); !slices.Contains(secrets, secret) {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

// overlap reports whether two lists of subjects may select the same bytes.
func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(one string) bool {
		secret, field, _ := strings.Cut(one, "#")
		return slices.ContainsFunc(b, func(other string) bool {
			otherSecret, otherField, _ := strings.Cut(other, "#")
			return secret == otherSecret && (field == otherField || field == "" || otherField == "")
		})
	})
}

// Earliest returns the earliest of the times that is after now, or zero.
func Earliest(now time.Time, times ...time.Time) (first time.Time) {
	for _, t := range times {
		if t.After(now) && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
