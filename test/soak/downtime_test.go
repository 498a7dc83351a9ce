//go:build integration

package soak

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/test/harness"
)

// downtime has the spans in which the store was out, or a component had no ready replica. Single faults are short, but they can add up.
type downtime struct {
	mu         sync.Mutex
	storeHeals time.Time
	// ready has the names of the replicas that are.
	ready []string
	spans []span
}

func (d *downtime) setStoreOut(until time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.storeHeals = until
}

func (d *downtime) sawPod(pod *corev1.Pod, exists bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ready = slices.DeleteFunc(d.ready, func(name string) bool { return name == pod.Name })
	if exists && pod.Namespace == harness.Release && (&harness.Pod{Pod: pod}).IsReady() {
		d.ready = append(d.ready, pod.Name)
	}
}

func (d *downtime) measure(ctx context.Context) {
	for wasDown := false; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		d.mu.Lock()
		now := time.Now()
		isDown := now.Before(d.storeHeals) || slices.ContainsFunc(components, func(c harness.Component) bool {
			return !slices.ContainsFunc(d.ready, func(name string) bool { return strings.HasPrefix(name, string(c)) })
		})
		if wasDown {
			d.spans[len(d.spans)-1].to = now
		} else if isDown {
			d.spans = append(d.spans, span{now, now})
		}
		wasDown = isDown
		d.mu.Unlock()
	}
}

// wasTooLong tells whether a value that was issued at one time had, by another, been through a longer outage than the manual allows.
func (d *downtime) wasTooLong(issued, by time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.spans, func(s span) bool {
		limit := s.from.Add(mayBeDown)
		return s.to.After(limit) && by.After(limit) && issued.Before(s.to) && issued.Add(life).After(s.from)
	})
}

func (d *downtime) longest() (longest time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.spans {
		longest = max(longest, s.to.Sub(s.from))
	}
	return longest
}
