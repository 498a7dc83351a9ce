// Package leasetest gives tests an API server and a store that issues, both in memory and under testing/synctest.
package leasetest

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/features"
	featurestesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/catalog"
	"github.com/keyferry/keyferry/resolve/digest"
	"github.com/keyferry/keyferry/resolve/expr"
)

// MaxLeases is the source's limit for a namespace.
const MaxLeases = 3

// Reference is the one that issues.
var Reference = expr.Reference{Source: "vault", Path: "database/creds/app"}

// A World has a clock that only Elapse moves.
type World struct {
	*testing.T
	Store   *Issuer
	Cluster *kube.Cluster
	Events  chan string
	Key     digest.Key
	// UpdateFailure, while it is set, is the API server's answer to an update.
	UpdateFailure atomic.Pointer[error]

	stops []func()
}

// A Process is one webhook or reconciler.
type Process struct {
	*leases.Ledger
	Catalog *catalog.Catalog
	world   *World
}

// Run gives test a world of its own.
func Run(t *testing.T, test func(*World)) {
	featurestesting.SetFeatureDuringTest(t, features.WatchListClient, false) // The fake cannot stream a list.
	synctest.Test(t, func(t *testing.T) {
		w := &World{T: t, Store: &Issuer{}, Events: make(chan string, 1000), Key: digest.Key{Secret: bytes.Repeat([]byte{1}, digest.KeySize)}}
		api := fake.NewClientBuilder().WithScheme(kube.Scheme).WithInterceptorFuncs(interceptor.Funcs{
			Update: func(ctx context.Context, c client.WithWatch, object client.Object, options ...client.UpdateOption) error {
				if failure := w.UpdateFailure.Load(); failure != nil {
					return *failure
				}
				return c.Update(ctx, object, options...)
			},
		})
		w.Cluster = &kube.Cluster{WithWatch: api.Build(), Events: &record.FakeRecorder{Events: w.Events}, Namespace: "keyferry"}
		w.Store.Put(Reference.Path, providers.Secret{Issued: true})
		defer func() {
			for _, stop := range w.stops {
				stop()
			}
			Elapse(2 * time.Minute) // Calls in flight run out.
		}()
		test(w)
	})
}

// Elapse lets time pass, and all that follows from it happen.
func Elapse(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// Start runs a process that knows nothing, until stop is called or the test ends.
func (w *World) Start() (ctx context.Context, _ *Process, stop func()) {
	ctx, cancel := context.WithCancel(w.Context())
	sources, key := catalog.New(ctx, w.Cluster, "", &health.Watchdog{Limit: time.Hour}), w.Key
	sources.Stores = func(v1alpha1.StoreSettings) (stores.Store, error) {
		return stores.Store{
			CheckEngine: func(_, _ string) error { return nil },
			Connect:     func(context.Context, stores.Environment) (providers.Provider, error) { return w.Store, nil },
		}, nil
	}
	sources.SetSource(Reference.Source, v1alpha1.SecretSourceSpec{
		MaxLeasesPerNamespace: MaxLeases, Access: []v1alpha1.AccessRule{{Namespaces: []string{"*"}, Paths: []string{"**"}, Allow: []v1alpha1.Verb{v1alpha1.Issue}}},
	})
	p := &Process{leases.NewLedger(w.Cluster, sources.Resolver, func() digest.Key { return key }, audit.NewLog(io.Discard)), sources, w}
	go kube.Caches{sources, p.Ledger}.Run(ctx)
	Elapse(time.Second)
	stop = func() {
		cancel()
		sources.DeleteSource(Reference.Source)
	}
	w.stops = append(w.stops, stop)
	return ctx, p, stop
}

// Pod is a holder in the namespace payments.
func Pod(name string) v1alpha1.Holder {
	return v1alpha1.Holder{Kind: v1alpha1.PodHolder, Namespace: "payments", Name: name, UID: types.UID("uid-" + name)}
}

// Ask takes the steps that a delivery does.
func (p *Process) Ask(holder v1alpha1.Holder, keep bool) (leases.Value, error) {
	ctx, cancel := context.WithTimeout(p.world.Context(), 35*time.Second)
	defer cancel()
	snapshot, err := p.Catalog.Fetch(ctx, resolve.Need{Caller: resolve.Caller{Namespace: holder.Namespace}, References: []expr.Reference{Reference}})
	if err != nil {
		return leases.Value{}, err
	}
	defer snapshot.Close()
	return p.Obtain(ctx, leases.Order{Holder: holder, Grant: snapshot.Grants()[0], Keep: keep})
}

// Get is an Ask that must work.
func (p *Process) Get(holder v1alpha1.Holder) leases.Value {
	p.world.Helper()
	value, err := p.Ask(holder, false)
	require.NoError(p.world, err)
	Elapse(0)
	return value
}
