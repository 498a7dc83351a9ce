// Package reconciler puts together what runs under the leader's lease: source checks, Secret sync, rollouts and the upkeep of issued values.
package reconciler

import (
	"context"
	"errors"
	"time"

	"github.com/keyferry/keyferry/certs"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/internal/wake"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/reconciler/heartbeat"
	"github.com/keyferry/keyferry/reconciler/keeper"
	"github.com/keyferry/keyferry/reconciler/leader"
	"github.com/keyferry/keyferry/reconciler/rollout"
	"github.com/keyferry/keyferry/reconciler/secretsync"
	"github.com/keyferry/keyferry/reconciler/sources"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve/digest"
)

// A Reconciler is one replica. Its informers run whether it leads or not.
type Reconciler struct {
	kube.Caches
	process         work.Process
	settings        *rollout.Settings
	material        *certs.Material
	materialChanged wake.Signal
	secrets         *secretsync.Informers
	workloads       *rollout.Informers
}

// New must be called before the process's catalog and the material run.
func New(process work.Process, material *certs.Material, settings *rollout.Settings) *Reconciler {
	digestKey := func() digest.Key {
		key, _ := material.DigestKey() // Without it, no Secret counts as intact.
		return key
	}
	process.Ledger = leases.NewLedger(process.Cluster, process.Catalog.Resolver, digestKey, process.Audit)
	r := &Reconciler{
		process: process, settings: settings, material: material, materialChanged: wake.New(),
		workloads: rollout.NewInformers(process.Cluster), secrets: secretsync.NewInformers(process.Cluster, process.Catalog, digestKey),
	}
	r.Caches = kube.Caches{r.secrets, r.workloads, process.Ledger}
	material.OnChange(r.materialChanged.Send)
	return r
}

// Campaign leads whenever it can, until ctx ends. Every informer must have synced.
func (r *Reconciler) Campaign(ctx context.Context, podName string) error {
	return leader.Run(ctx, r.process.Cluster, podName, r.lead)
}

// lead starts afresh whenever the digest key or delivery's CA is replaced, since all that was worked out depends on them.
func (r *Reconciler) lead(ctx context.Context) {
	var term *work.Term
	stop := func() {}
	for {
		key, found := r.material.DigestKey()
		ca := r.material.DeliveryCA()
		if found && ca != "" && (term == nil || key.ID() != term.DigestKey.ID() || ca != term.DeliveryCA) {
			stop()
			term = &work.Term{Process: r.process, Began: time.Now(), DigestKey: key, DeliveryCA: ca}
			stop = r.start(ctx, term)
		}
		select {
		case <-r.materialChanged:
		case <-ctx.Done():
			stop()
			return
		}
	}
}

func (r *Reconciler) start(ctx context.Context, term *work.Term) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		started := term.Watchdog.Begin("the start of a term")
		syncer := secretsync.New(ctx, term, r.secrets)
		roller := rollout.New(ctx, term, r.settings, r.workloads, syncer)
		syncer.Start(ctx)
		leaseKeeper := keeper.New(ctx, term, roller)
		started()
		secrets, statuses := syncer.Queues()
		synced := func() error { return errors.Join(term.Catalog.Synced(), r.Synced(), roller.Synced()) }
		beat := &heartbeat.Writer{
			Term: term, Synced: synced, Readers: []heartbeat.Reader{term.Catalog, leaseKeeper},
			Queues: []work.Queue{leaseKeeper.Queue(), secrets, statuses, roller.Queue()},
		}
		work.RunAll(ctx, sources.New(term).Run, syncer.Run, roller.Run, leaseKeeper.Run, beat.Run)
	}()
	return func() {
		defer term.Watchdog.Begin("the end of a term")()
		cancel()
		<-stopped
	}
}
