package decide

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyferry/keyferry/api/v1alpha1"
)

// An Answer is what a workload that is due is told: to go, or what to wait for.
type Answer struct {
	// Values are those that it is about.
	Values    string
	Go, Trial bool
	Wait      Wait
}

// State is all that pacing reads. Only the Rotations must outlast a leader.
type State struct {
	Workloads map[v1alpha1.Workload]*Assessment
	Rotations map[string]v1alpha1.RotationStatus
	Answers   map[v1alpha1.Workload]Answer
}

// A plan is one round of pacing.
type plan struct {
	before    State
	settings  Settings
	now       time.Time
	rotations map[string]*rotation
	// onTrial has the open rotations that have a trial and are not proven, by secret.
	onTrial map[string][]*rotation
	// candidates has the workloads that could go first, by secret and best first. imminent has those of them that are about to.
	candidates, imminent map[string][]v1alpha1.Workload
	// inFlight counts the restarts of each namespace, and of all under the empty name.
	inFlight map[string]int
	// refusing are the namespaces in which a restart is stuck.
	refusing sets.Set[string]
}

// Pace decides which workloads go now, so that a bad value reaches one and not all. It is to be run again at next.
func Pace(before State, s Settings, now time.Time) (after State, next time.Time) {
	p := &plan{
		before: before, settings: s, now: now, rotations: gather(before, s, now), inFlight: map[string]int{}, refusing: sets.New[string](),
		onTrial: map[string][]*rotation{}, candidates: map[string][]v1alpha1.Workload{}, imminent: map[string][]v1alpha1.Workload{},
	}
	after = State{before.Workloads, map[string]v1alpha1.RotationStatus{}, map[v1alpha1.Workload]Answer{}}
	for _, name := range slices.Sorted(maps.Keys(p.rotations)) {
		if r := p.rotations[name]; len(r.Trials) > 0 && r.isOpen() && !r.proven {
			p.putOnTrial(r)
		}
	}
	for _, workload := range p.queue(after.Answers) {
		answer := p.answer(workload, before.Workloads[workload])
		answer.Values = before.Workloads[workload].Values
		after.Answers[workload], next = answer, Earliest(now, next, answer.Wait.Until)
	}
	for name, r := range p.rotations {
		if !r.conclude(now) {
			continue
		}
		after.Rotations[name] = r.RotationStatus
		if r.CompletionTime != nil {
			next = Earliest(now, next, r.CompletionTime.Add(keepFinished))
		}
		for _, t := range r.Trials {
			next = Earliest(now, next, t.StartTime.Add(s.Timeout))
		}
	}
	return after, next
}

// queue returns the workloads that await an answer, in the order to give them. Those that were told to go still may.
func (p *plan) queue(answers map[v1alpha1.Workload]Answer) (due []v1alpha1.Workload) {
	var wanting []v1alpha1.Workload
	for workload, a := range p.before.Workloads {
		earlier := p.before.Answers[workload]
		going := a.IsDue() && earlier.Go && earlier.Values == a.Values
		if going {
			answers[workload] = earlier
		}
		if a.InFlight && !a.Last.Unpaced || going && a.Wants == Restart && !a.Released {
			p.takeSlot(workload)
		}
		if a.Progress == Stuck {
			p.refusing.Insert(workload.Namespace)
		}
		if a.Wants != Reported {
			wanting = append(wanting, workload)
		}
	}
	slices.SortFunc(wanting, p.compare)
	for _, workload := range wanting {
		p.nominate(workload)
		if p.before.Workloads[workload].IsDue() && !answers[workload].Go {
			due = append(due, workload)
		}
	}
	p.takeTurns(due)
	return due
}

// takeTurns puts first the namespaces that have fewest slots, and once those are short, the one that has gone longest without.
func (p *plan) takeTurns(due []v1alpha1.Workload) {
	served := map[string]time.Time{}
	for workload, a := range p.before.Workloads {
		served[workload.Namespace] = maxTime(served[workload.Namespace], a.Last.Time)
	}
	place, since, load := map[v1alpha1.Workload]int{}, map[v1alpha1.Workload]time.Time{}, maps.Clone(p.inFlight)
	for _, workload := range due {
		place[workload] = load[workload.Namespace]
		load[workload.Namespace]++
		if p.before.Answers[workload].Wait.Reason == v1alpha1.ReasonSlot {
			since[workload] = served[workload.Namespace]
		}
	}
	slices.SortStableFunc(due, func(a, b v1alpha1.Workload) int { return cmp.Or(place[a]-place[b], since[a].Compare(since[b])) })
}

func (p *plan) takeSlot(workload v1alpha1.Workload) {
	p.inFlight[""]++
	p.inFlight[workload.Namespace]++
}

func (p *plan) answer(workload v1alpha1.Workload, a *Assessment) Answer {
	tries := p.tries(a)
	if wait := p.wait(workload, tries); wait.Reason != "" {
		return Answer{Wait: wait}
	}
	if a.Wants == Restart && !a.Released && (!a.InFlight || a.Last.Unpaced) {
		// No namespace gets every slot, so one alone cannot keep the others waiting.
		if slots := p.settings.MaxConcurrent; p.inFlight[""] >= slots || p.inFlight[workload.Namespace] >= max(slots-1, 1) {
			return Answer{Wait: waitFor(v1alpha1.ReasonSlot, "too many other restarts are in flight", time.Time{})}
		}
		p.takeSlot(workload)
	}
	for _, r := range tries {
		p.startTrial(workload, r)
	}
	return Answer{Go: true, Trial: len(tries) > 0}
}
