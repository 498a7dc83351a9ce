package work

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/resolve/catalog"
	"github.com/keyferry/keyferry/resolve/digest"
)

// Actor is who the audit lines and managedFields say the reconciler is.
const Actor = "keyferry-reconciler"

// A Process is what lasts as long as the program.
type Process struct {
	Cluster  *kube.Cluster
	Catalog  *catalog.Catalog
	Watchdog *health.Watchdog
	Audit    *audit.Log
	Ledger   *leases.Ledger
}

// A Term is what the loops share while one reconciler leads and its key material stays the same.
type Term struct {
	Process
	Began      time.Time
	DigestKey  digest.Key
	DeliveryCA string
}

// Measure adds metrics that are worked out at each scrape, until stop is called. So only the leader reports them.
func Measure(collect func(chan<- prometheus.Metric), descriptions ...*prometheus.Desc) (stop func()) {
	c := &collector{collect, descriptions}
	metrics.Registry.MustRegister(c)
	return func() { metrics.Registry.Unregister(c) }
}

type collector struct {
	collect      func(chan<- prometheus.Metric)
	descriptions []*prometheus.Desc
}

func (c *collector) Collect(out chan<- prometheus.Metric) { c.collect(out) }

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, description := range c.descriptions {
		out <- description
	}
}

// RunAll runs the functions side by side, and returns when all have.
func RunAll(ctx context.Context, runs ...func(context.Context)) {
	var running sync.WaitGroup
	for _, run := range runs {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

// Latest returns the latest of the times.
func Latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
