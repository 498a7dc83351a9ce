package decide

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keyferry/keyferry/api/v1alpha1"
)

// ending makes the newest pod stale for a value whose deadline, and last call, is so far ahead.
func ending(in time.Duration) edit {
	return func(w *Workload) {
		stale(w)
		pod(func(p *Pod) { p.Stale[len(p.Stale)-1].End = End{Deadline: noon.Add(in), LastCall: noon.Add(in)} })(w)
	}
}

func lost(w *Workload) {
	ending(-hour)(w)
	pod(func(p *Pod) { p.Stale[len(p.Stale)-1].Lost = true })(w)
}

func TestWhatTheEndOfAValueOverrides(t *testing.T) {
	fallsBack := pod(func(p *Pod) { p.MayFallBack = true })
	for name, c := range map[string]struct {
		edits  []edit
		wants  Remedy
		reason string
	}{
		"no window while there is time":   {[]edit{ending(hour), atNight}, Restart, "Window"},
		"a window at the deadline":        {[]edit{ending(0), atNight}, Restart, ""},
		"settling":                        {[]edit{ending(0), settling}, Restart, ""},
		"a backoff":                       {[]edit{replaced(5*second, "old"), streak(3), ending(0)}, Restart, ""},
		"the limit on repeats":            {[]edit{replaced(minute, "new"), repeated(3), ending(hour)}, Restart, ""},
		"not a revision that fails":       {[]edit{ending(0), unreadyFor(minute)}, Reported, "Pending"},
		"not a pause":                     {[]edit{ending(0), paused}, Reported, "Pending"},
		"not a failure to read":           {[]edit{ending(0), unreadable}, Reported, ""},
		"another store's outage":          {[]edit{ending(0), unreadable, fallsBack}, Restart, ""},
		"but only at the deadline":        {[]edit{ending(hour), unreadable, fallsBack}, Reported, ""},
		"a loss needs no window":          {[]edit{lost, atNight}, Restart, ""},
		"but losses in a row do back off": {[]edit{replaced(5*second, "old"), streak(1), lost}, Restart, "Backoff"},
	} {
		a := assess(c.edits...)
		assert.Equal(t, c.wants, a.Wants, name)
		assert.Equal(t, c.reason, a.Wait.Reason, name)
	}
	assert.Equal(t, noon.Add(minute), assess(ending(minute), atNight).Next, "it is looked at again at the deadline")
}

func TestOnlyChangesAndLossesCountAsFlapping(t *testing.T) {
	for name, c := range map[string]struct {
		cause  edit
		streak int
	}{"a change": {stale, 1}, "a loss": {lost, 1}, "an end": {ending(0), 0}} {
		w := workloadOf("shop/api", replaced(minute, "old"), c.cause)
		assert.Equal(t, c.streak, NextUpdate(w, Assess(w, defaults, noon), false, defaults, noon).Streak, name)
	}
}

func TestADeadlineEndsAHold(t *testing.T) {
	workloads := scene{"a/x": failing(minute), "a/later": {ending(hour)}, "a/now": {ending(0)}}.assess(defaults)
	state := paced(State{Workloads: workloads, Rotations: stored(tried("a/x", minute, v1alpha1.Failed))}, defaults, noon)
	assert.Equal(t, map[string]string{"a/later": "Held", "a/now": "go"}, told(state))
}

func TestUrgentRestartsTakeNoSlotFromOthers(t *testing.T) {
	s := defaults
	s.MaxConcurrent = 1
	w := workloadOf("a/x", ending(0))
	unpaced := NextUpdate(w, Assess(w, s, noon), false, s, noon).Unpaced
	c := scene{"a/x": append(trying(minute), func(w *Workload) { w.Last.Unpaced = unpaced }), "a/y": {ending(0)}, "b/x": {stale}}
	state := State{Workloads: c.assess(s), Rotations: stored(tried("gone/x", hour, v1alpha1.Passed))}
	assert.Equal(t, map[string]string{"a/y": "go", "b/x": "go"}, told(paced(state, s, noon)))
}

func TestWhichPodAStuckRolloutStrands(t *testing.T) {
	deployed := restarted(minute, "new")
	for name, c := range map[string]struct {
		edits []edit
		index int
	}{
		"one at its last call":               {[]edit{ending(0), deployed, starting(minute)}, 0},
		"or whose successors are refused":    {[]edit{ending(0), deployed, refused}, 0},
		"one of a revision that fails":       {[]edit{ending(0), unreadyFor(minute)}, 0},
		"none of one that works":             {[]edit{ending(0)}, -1},
		"none before that":                   {[]edit{ending(second), deployed, starting(minute)}, -1},
		"none for a change":                  {[]edit{stale, deployed, starting(minute)}, -1},
		"none while the rollout moves":       {[]edit{ending(0), deployed, starting(second)}, -1},
		"none while another drains":          {[]edit{ending(0), deployed, draining, starting(minute)}, -1},
		"none if new pods can get no values": {[]edit{ending(0), deployed, starting(minute), pod(func(p *Pod) { p.AwaitsSecrets = true })}, -1},
	} {
		assert.Equal(t, c.index, workloadOf("shop/api", c.edits...).Stranded(noon), name)
	}
}

func TestAPodWhoseValueHasEndedIsFailing(t *testing.T) {
	w := workloadOf("shop/api", ending(-hour), paused, pod(func(p *Pod) { p.Expired = "the password has ended" }))
	v, _ := Conclude(w, Assess(w, defaults, noon), Answer{}, defaults, noon)
	assert.Equal(t, Problem{v1alpha1.Failing, "Expired", "the password has ended, and it is paused"}, Problem{v.State, v.Reason, v.Message})
	assert.False(t, v.Releasable)
}
