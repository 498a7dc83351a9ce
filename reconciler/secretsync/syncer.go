// Package secretsync keeps the Secrets that SyncedSecrets and ClusterSyncedSecrets ask for.
package secretsync

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler/record"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
)

// A Syncer works for one term of leadership, and starts it knowing nothing that is not in the cluster.
type Syncer struct {
	*work.Term
	informers *Informers
	// secrets is keyed by Secret, and statuses by owner.
	secrets, statuses *work.Loop[key]
	// urgent holds the key of a Secret from when a person acts on it until it is settled.
	urgent sync.Map
	// changed is told of each Secret that a pass is done with.
	changed func(namespace, name string)
	// background runs a call to a store, so that no worker waits for one.
	background func(func(context.Context))

	mu        sync.Mutex
	targets   map[key]*target
	refreshes map[key]refresh
}

// A target is one Secret that is asked for.
type target struct {
	watch *resolve.Watch
	// unlabelled is set when the Secret exists without keyferry's label.
	unlabelled bool
	// denied is set from when access is taken away until a read works.
	denied  bool
	repairs *rate.Limiter
	orders  orders

	// Guarded by the Syncer's mu. Once a workload asks for the Secret, each pass leaves a result, from reads since notBefore.
	outcomes  []outcome
	asked     bool
	notBefore time.Time
	result    *Secret
}

// A refresh is a value of the refresh annotation, and when it was first seen.
type refresh struct {
	value string
	seen  time.Time
}

// New returns a Syncer that is yet to run. What it starts in the background ends with ctx.
func New(ctx context.Context, term *work.Term, informers *Informers) *Syncer {
	s := &Syncer{Term: term, informers: informers, changed: func(string, string) {}, targets: map[key]*target{}, refreshes: map[key]refresh{}}
	s.background = func(call func(context.Context)) { go call(ctx) }
	tenant := func(name key) string { return name.Namespace }
	s.secrets = work.NewLoop("secrets", term.Watchdog, tenant, s.sync)
	s.statuses = work.NewLoop("secret-statuses", term.Watchdog, tenant, s.report)
	return s
}

// Start queues all that there is, and from then on each change.
func (s *Syncer) Start(ctx context.Context) {
	s.informers.namespaced.Follow(ctx, s.ownerChanged)
	s.informers.clusterWide.Follow(ctx, s.ownerChanged)
	s.Catalog.Namespaces.Follow(ctx, s.namespaceChanged)
	s.Catalog.Sources.Follow(ctx, s.sourceChanged)
	s.informers.secrets.Follow(ctx, func(change kube.Change[*corev1.Secret]) {
		name := client.ObjectKeyFromObject(change.Object())
		// A change that keeps the digest is not keyferry's, and may need repair.
		if change.After == nil || change.Before != nil && record.SameDigest(change.Before, change.After) {
			s.hurry(name)
		} else {
			s.secrets.Add(name)
		}
	})
}

// Caches are those of the Secrets and their owners.
func (s *Syncer) Caches() kube.Cache { return s.informers }

// Queues returns that of the Secrets, and that of the statuses which follow from them.
func (s *Syncer) Queues() (secrets, statuses work.Queue) { return s.secrets, s.statuses }

// Run works until ctx ends.
func (s *Syncer) Run(ctx context.Context) {
	defer work.Measure(s.measure, syncedSecrets)()
	work.RunAll(ctx, s.secrets.Run, s.statuses.Run)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.targets {
		t.watch.Close()
	}
}

func (s *Syncer) ownerChanged(change kube.Change[*owner]) {
	s.statuses.Add(change.Object().key())
	if change.Before.request() == change.After.request() {
		return
	}
	for o := range change.Each {
		for _, name := range s.informers.wanted(o) {
			if change.Listed || o.isClusterWide() {
				s.secrets.Add(name)
			} else {
				s.hurry(name)
			}
		}
		if o.isClusterWide() {
			for _, secret := range s.informers.secretsNamed(o.Name) {
				s.secrets.Add(client.ObjectKeyFromObject(secret))
			}
		}
	}
}

// namespaceChanged acts on labels, which selectors and access rules look at.
func (s *Syncer) namespaceChanged(change kube.Change[*corev1.Namespace]) {
	before, after := change.Before, change.After
	if change.Listed || before != nil && after != nil && after.DeletionTimestamp == nil && maps.Equal(before.Labels, after.Labels) {
		return
	}
	namespace := change.Object().Name
	for _, o := range s.informers.ownersIn(namespace) {
		s.secrets.Add(o.key())
	}
	for _, o := range s.informers.clusterWide.List() {
		s.hurry(key{Namespace: namespace, Name: o.Name})
		s.reportSoon(o)
	}
}

// sourceChanged acts on the namespace of a kubernetes source, which is left out of the copies of its Secrets.
func (s *Syncer) sourceChanged(change kube.Change[*v1alpha1.SecretSource]) {
	if change.Listed || change.Before != nil && change.After != nil && change.Before.Generation == change.After.Generation {
		return
	}
	for source := range change.Each {
		if store := source.Spec.Kubernetes; store != nil {
			for _, o := range s.informers.clusterWide.List() {
				s.secrets.Add(key{Namespace: store.Namespace, Name: o.Name})
				s.reportSoon(o)
			}
		}
	}
}

func (s *Syncer) hurry(name key) {
	s.urgent.Store(name, true)
	s.secrets.Hurry(name)
}

func (s *Syncer) target(name key) *target {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.targets[name] == nil {
		s.targets[name] = &target{watch: s.Catalog.NewWatch(func() {
			if _, urgent := s.urgent.Load(name); urgent {
				s.secrets.Hurry(name)
			} else {
				s.secrets.Add(name)
			}
		})}
	}
	return s.targets[name]
}

func (s *Syncer) drop(name key) {
	s.urgent.Delete(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.targets[name]; t != nil {
		t.watch.Close()
		delete(s.targets, name)
	}
	s.changed(name.Namespace, name.Name)
	s.secrets.Answered(name)
}

// notBefore is from when the reads for a Secret must date. None is from before the term, when another may have led.
func (s *Syncer) notBefore(o *owner, t *target) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.refreshes[o.key()]
	if o.refresh != cmp.Or(last.value, o.status.Refreshed) && o.refresh != "" {
		last = refresh{o.refresh, time.Now()}
		s.refreshes[o.key()] = last
	}
	return work.Latest(s.Began, last.seen, t.notBefore)
}
