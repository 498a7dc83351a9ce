package main

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/keyferry/keyferry/certs"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler"
	"github.com/keyferry/keyferry/reconciler/rollout"
	"github.com/keyferry/keyferry/reconciler/tokens"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/webhook/dryrun"
)

// reconcilerGCPercent spends a little CPU time to save much memory: the heap is mostly caches, and mostly at rest.
const reconcilerGCPercent = 25

type reconcilerFlags struct {
	serverFlags
	certificateLifetime time.Duration
	awaitAdmission      bool
	rollouts            rollout.Settings
}

func reconcilerCommand() *cobra.Command {
	var f reconcilerFlags
	command := &cobra.Command{
		Use: "reconciler", Short: "Run Secret sync, rollouts and certificates (the chart does this)", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return runReconciler(command.Context(), &f) },
	}
	flags := command.Flags()
	f.add(flags)
	flags.DurationVar(&f.certificateLifetime, "certificate-lifetime", 365*24*time.Hour, "how long a self-issued serving certificate lasts")
	flags.BoolVar(&f.awaitAdmission, "await-admission", true, "be ready only once admission answers the API server")
	flags.IntVar(&f.rollouts.MaxConcurrent, "rollouts-max-concurrent", 10, "how many restarts may be in flight")
	flags.DurationVar(&f.rollouts.Settle, "rollouts-settle", 2*time.Second, "changes that land within this cause one restart")
	flags.DurationVar(&f.rollouts.Timeout, "rollouts-timeout", 10*time.Minute, "a restart that takes longer has failed")
	flags.DurationVar(&f.rollouts.HealthyFor, "rollouts-healthy-for", 10*time.Second, "how long the first workload must stay healthy before others follow")
	flags.DurationVar(&f.rollouts.Backoff, "rollouts-backoff", 30*time.Second, "the least time between a workload's second and third restart")
	flags.Var(&f.rollouts.Window, "rollouts-window", "when healthy workloads may be restarted, such as \"Mon-Fri 22:00-04:00 Europe/Berlin\"")
	flags.StringVar(&f.rollouts.FieldManager, "rollouts-field-manager", "keyferry", "the field manager of the annotation that restarts a workload")
	return command
}

func runReconciler(stopping context.Context, f *reconcilerFlags) error {
	debug.SetGCPercent(reconcilerGCPercent)
	group, ctx := errgroup.WithContext(stopping)
	s, err := newServer(ctx, work.Actor, &f.serverFlags)
	if err != nil {
		return err
	}
	s.catalog.Tokens = tokens.New(s.cluster).Token
	keeper := certs.NewKeeper(s.cluster, s.material, f.certificateLifetime)
	replica := reconciler.New(work.Process{Cluster: s.cluster, Catalog: s.catalog, Watchdog: s.watchdog, Audit: s.audit}, s.material, &f.rollouts)
	caches := kube.Caches{s.catalog, s.material, replica}
	go caches.Run(ctx)
	go keeper.Run(ctx)
	group.Go(func() error { return health.Serve(ctx, f.healthAddress, s.startup.Check, s.watchdog) })
	if s.startup.Await(ctx, caches.Synced) {
		group.Go(func() error { return replica.Campaign(ctx, f.podName) })
		// An installer waits for readiness, and a webhook replica is ready before the Service leads to it. Work does not wait.
		if !f.awaitAdmission || s.startup.Await(ctx, dryrun.Answers(ctx, s.cluster, f.namespace, s.material.Configured)) {
			s.startup.Finish()
		}
	}
	return group.Wait()
}
