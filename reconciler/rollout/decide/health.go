package decide

import (
	"slices"
	"time"
)

func (p Pod) downAt() time.Time {
	if p.Faulty {
		return p.Since.Add(downFor)
	}
	return p.Created.Add(startGrace + downFor)
}

func (p Pod) isDown(now time.Time) bool { return !p.Ready && !now.Before(p.downAt()) }

// withoutLostPods leaves out those on a lost node, whose fate says nothing of a value.
func (w *Workload) withoutLostPods(now time.Time) *Workload {
	heard := *w
	heard.Pods = slices.DeleteFunc(slices.Clone(w.Pods), func(p Pod) bool { return p.Silent && (p.Faulty || p.isDown(now)) })
	return &heard
}

// isDown reports whether the old value may be what is wrong, so that waiting would protect nothing.
func (w *Workload) isDown(now time.Time) bool {
	live, down := 0, 0
	for _, p := range w.Pods {
		if p.Terminating {
			continue
		}
		if live++; len(p.Stale) > 0 && p.isDown(now) {
			down++
		}
	}
	return down > live/2
}

// provenAt is from when a ready pod shows that its values work. It allows for Kubernetes dropping the fraction of a second.
func (w *Workload) provenAt(p Pod, s Settings) time.Time {
	return maxTime(p.Since.Add(time.Second), w.Last.Time).Add(s.HealthyFor)
}

func maxTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// isHealthy asks for proof only of a pod that has a new value, is on trial, or has crashed.
func (w *Workload) isHealthy(p Pod, s Settings, now time.Time) bool {
	inDoubt := p.Since.Before(w.Last.Time.Add(s.Timeout)) || w.Last.Trial || !p.Crashed.IsZero()
	return p.Ready && (!inDoubt || !now.Before(w.provenAt(p, s)))
}

func (w *Workload) isBroken(p Pod, s Settings, now time.Time) bool {
	return p.Faulty || p.Crashed.After(w.Last.Time.Add(-time.Second)) && !w.isHealthy(p, s, now) && now.Before(p.Crashed.Add(s.Timeout))
}

func (w *Workload) progress(s Settings, now time.Time) Progress {
	switch {
	case w.Last.Time.IsZero() || w.Missing == 0 && !w.hasPod(func(p Pod) bool { return !p.Terminating }):
		return Idle
	case w.Behind:
		return Rolling
	case w.hasLatest(func(p Pod) bool { return w.isBroken(p, s, now) }):
		return Broken
	case w.Last.isRestart() && !now.Before(w.Last.Time.Add(stuckAfter)) && !w.hasPod(func(p Pod) bool { return p.Terminating || p.Latest && !w.predates(p) }):
		return Stuck
	case w.Missing > 0 || w.hasPod(func(p Pod) bool { return !p.Terminating && (!p.Ready || !p.Latest || p.Lacks(UnderWay)) }):
		return Rolling
	case w.hasLatest(func(p Pod) bool { return now.Before(w.provenAt(p, s)) }):
		return Proving
	default:
		return Steady
	}
}

// next returns the first time to come at which any comparison with the clock has another result.
func (w *Workload) next(s Settings, now time.Time) time.Time {
	next := Earliest(now, w.Last.Time.Add(stuckAfter), w.Last.Time.Add(s.Timeout), w.StaleSince.Add(s.Timeout), w.Noticed.Add(s.Settle))
	for _, p := range w.Pods {
		for _, stale := range p.Stale {
			next = Earliest(now, next, stale.Deadline, stale.LastCall)
		}
		if p.Ready {
			next = Earliest(now, next, w.provenAt(p, s), p.Crashed.Add(s.Timeout))
		} else {
			next = Earliest(now, next, p.downAt(), p.Crashed.Add(s.Timeout))
		}
	}
	if w.Needs() != Restart {
		return next
	}
	next = Earliest(now, next, w.NotBefore, w.Last.Time.Add(w.Last.pause(s)))
	if w.Window.IsOpen(now) { // It may close while the workload waits for others.
		return Earliest(now, next, now.Truncate(time.Minute).Add(time.Minute))
	}
	return Earliest(now, next, w.Window.Opens(now))
}
