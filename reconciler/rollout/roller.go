// Package rollout compares what pods hold with the present values, and carries out what package decide makes of that.
package rollout

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler/content"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/reconciler/secretsync"
	"github.com/keyferry/keyferry/reconciler/work"
)

// batch lets one step cover several changes of a large workload's pods.
const batch = 100 * time.Millisecond

// Settings are the chart's rollouts values.
type Settings struct {
	decide.Settings
	Window       declaration.Window
	FieldManager string
}

// A Roller works for one term of leadership, and starts it knowing nothing that is not in the cluster.
type Roller struct {
	*work.Term
	settings      *Settings
	informers     *Informers
	syncer        *secretsync.Syncer
	follower      *content.Follower[key]
	loop          *work.Loop[key]
	pacer         *pacer
	holderChanged atomic.Pointer[func(v1alpha1.Holder)]

	mu      sync.Mutex
	tracked map[key]*tracked
}

// New returns a Roller that has queued all that there is, and queues each change until ctx ends.
func New(ctx context.Context, term *work.Term, settings *Settings, informers *Informers, syncer *secretsync.Syncer) *Roller {
	r := &Roller{Term: term, settings: settings, informers: informers, syncer: syncer, tracked: map[key]*tracked{}}
	r.loop = work.NewLoop("rollouts", term.Watchdog, func(k key) string { return k.Namespace }, r.step)
	r.follower = content.NewFollower(ctx, term.Cluster, r.queue)
	r.pacer = newPacer(ctx, term, settings.Settings, informers, r.loop.Hurry)
	syncer.OnChange(r.secretChanged)
	informers.pods.Follow(ctx, func(change kube.Change[*pod]) {
		for p := range change.Each {
			r.podChanged(p)
		}
		if before, after := change.Before, change.After; before != nil && before.details != nil && (after == nil || after.details == nil || after.UID != before.UID) {
			r.podWent(before)
		}
	})
	informers.receipts.Follow(ctx, func(change kube.Change[*receipt]) {
		r.podChanged(informers.pods.Get(change.Object().Namespace, change.Object().pod))
	})
	informers.replicaSets.Follow(ctx, func(change kube.Change[*replicaSet]) {
		for set := range change.Each {
			if !change.Listed {
				r.queue(set.controller)
				r.queue(keyOf(replicaSetKind, set))
			}
		}
	})
	for kind, informer := range informers.workloads {
		informer.Follow(ctx, func(change kube.Change[*workload]) { r.queue(keyOf(kind, change.Object())) })
	}
	informers.statuses.Follow(ctx, func(change kube.Change[*v1alpha1.WorkloadStatus]) { r.queue(change.Object().Workload) })
	r.Catalog.Namespaces.Follow(ctx, r.namespaceChanged)
	return r
}

// Queue is that of the workloads.
func (r *Roller) Queue() work.Queue { return r.loop }

// Synced says why changes to the objects that are followed may be going unseen.
func (r *Roller) Synced() error { return r.follower.Synced() }

// Run works until ctx ends.
func (r *Roller) Run(ctx context.Context) {
	defer work.Measure(r.measure, workloadStates, oldestStale, uninjectedPods, waitingPods, outlivingPods)()
	work.RunAll(ctx, r.loop.Run, r.pacer.run, r.pacer.writes.Run)
	for k := range r.tracked {
		r.forget(k)
	}
}

func (r *Roller) queue(k key) { r.loop.AddAfter(k, batch) }

func (r *Roller) podChanged(p *pod) {
	if p != nil && p.details != nil {
		r.queue(r.informers.top(p))
		r.tellOfPod(p)
	}
}

func (r *Roller) secretChanged(namespace, name string) {
	r.tellOf(r.syncer.Holder(namespace, name))
	for _, p := range r.informers.podsUsing(namespace + "/" + name) {
		r.queue(r.informers.top(p))
	}
	for kind, using := range r.informers.workloadsUsing {
		for _, w := range using(namespace + "/" + name) {
			r.queue(keyOf(kind, w))
		}
	}
}

// namespaceChanged acts on labels, which access rules look at, and on the window.
func (r *Roller) namespaceChanged(change kube.Change[*corev1.Namespace]) {
	before, after := change.Before, change.After
	if change.Listed || after == nil || before != nil && maps.Equal(before.Labels, after.Labels) && maps.Equal(before.Annotations, after.Annotations) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for k := range r.tracked {
		if k.Namespace == after.Name {
			r.loop.Add(k)
		}
	}
}
