package delivery

import (
	"context"
	"maps"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
)

const (
	// readBurst is how many reads a namespace's starting pods get before they are paced.
	readBurst = 500

	slotTimeout = 10 * time.Second
)

var (
	deliverySeconds = promauto.With(metrics.Registry).NewHistogram(prometheus.HistogramOpts{
		Name: "keyferry_delivery_seconds", Help: "How long agents waited for an answer.",
	})

	errBusy      = providers.Errorf(providers.Throttled, "keyferry has too many requests from this caller at once: it will be served in turn")
	errOverShare = providers.Errorf(providers.Throttled, "keyferry's memory is full, and this namespace has its share of it: "+
		"if that lasts, ask an administrator to raise the webhook's memory limit, or its replicas")
)

// limits keep one caller, pod or namespace from spending what all share.
type limits struct {
	reviews, reviewsPerAddress, perPod, perLauncher semaphores
	// A payload is in memory before it can be charged for, so few are built at once. A namespace gets some of those turns.
	builds turns
	// So are an image's documents. It takes eight namespaces with slow registries to hold up another.
	lookups turns
	reads   *lru.Cache[string, *rate.Limiter]
}

func newLimits() *limits {
	reads, err := lru.New[string, *rate.Limiter](10_000)
	utilruntime.Must(err)
	return &limits{
		reviews: newSemaphores(64, 4096), reviewsPerAddress: newSemaphores(16, 1024),
		perPod: newSemaphores(4, 0), perLauncher: newSemaphores(2, 0),
		builds: newTurns(4, 2), lookups: newTurns(16, 2), reads: reads,
	}
}

func (l *limits) readBudget(namespace string) *rate.Limiter {
	fresh := rate.NewLimiter(resolve.ReadsPerSecond, readBurst)
	if existing, found, _ := l.reads.PeekOrAdd(namespace, fresh); found {
		return existing
	}
	return fresh
}

// mayGet paces the pods and nodes that are read to learn a namespace's images. It never waits, and no store's reads count.
func (l *limits) mayGet(namespace string) bool { return l.readBudget("images/" + namespace).Allow() }

// inTurn runs build, which must do no I/O, once it is a namespace's turn.
func (l *limits) inTurn(ctx context.Context, namespace string, build func() error) error {
	leave, err := l.builds.take(ctx, namespace)
	if err != nil {
		return err
	}
	defer leave()
	return build()
}

// turns let a few work at once, and fewer of one namespace.
type turns struct{ all, perNamespace semaphores }

func newTurns(all, perNamespace int) turns {
	return turns{newSemaphores(all, fair.Unbounded), newSemaphores(perNamespace, 4096)}
}

func (t turns) take(ctx context.Context, namespace string) (leave func(), err error) {
	leaveNamespace, err := t.perNamespace.take(ctx, namespace)
	if err != nil {
		return nil, err
	}
	leaveAll, err := t.all.take(ctx, "")
	if err != nil {
		leaveNamespace()
		return nil, err
	}
	return func() { leaveAll(); leaveNamespace() }, nil
}

// encodedSize is about what a payload takes while it is sent: itself, and its JSON in a buffer that doubles.
func encodedSize(payload *wire.Payload) (size int) {
	for _, container := range payload.Containers {
		contents := slices.AppendSeq(slices.Clone(container.Mounted), maps.Values(container.Files))
		if container.Launch != nil {
			contents = slices.AppendSeq(contents, maps.Values(container.Launch.Env))
		}
		for _, content := range contents {
			size += len(content)
		}
	}
	return 4 * size
}

// semaphores refuse whoever would wait too long.
type semaphores struct{ slots *fair.Semaphores }

func newSemaphores(atOnce, waiting int) semaphores {
	return semaphores{fair.NewSemaphores(atOnce, waiting)}
}

func (s semaphores) take(ctx context.Context, key string) (leave func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, slotTimeout)
	defer cancel()
	if leave, err = s.slots.Take(ctx, key); err != nil {
		return nil, errBusy
	}
	return leave, nil
}
