package resolve

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
)

const (
	readTimeout = 10 * time.Second
	// A tenant gets half of a source's reads in flight, so its backlog or its slow secrets leave room for others.
	readsPerSource, readsPerTenant = 32, 16
)

// A connection is one store, and what was read from it. It outlives changes to access rules and credentials.
type connection struct {
	resolver *Resolver
	source   string
	store    stores.Store
	closed   atomic.Bool

	// Guarded by the resolver's mu.
	interval, maxStale time.Duration
	refreshed          time.Time
	entries            map[key]*entry
	queue              *fair.Order[queuedRead]
	inFlight           int
	// answeredAt is when a read last ended in anything but an outage.
	answeredAt time.Time

	// building guards the provider and the names of the Secrets that it was built from.
	building    sync.Mutex
	provider    providers.Provider
	credentials map[string]bool
}

// A queuedRead waits in one namespace's queue.
type queuedRead struct {
	entry     *entry
	namespace string
}

func newConnection(resolver *Resolver, source string, store stores.Store) *connection {
	return &connection{
		resolver: resolver, source: source, store: store, queue: fair.New(func(read queuedRead) string { return read.namespace }, readsPerTenant),
		entries: map[key]*entry{}, credentials: map[string]bool{},
	}
}

func (c *connection) setTimes(interval, maxStale time.Duration) {
	if c.resolver.ServesPods && maxStale > 0 {
		interval = min(interval, max(maxStale/2, time.Second))
	}
	sooner := interval < c.interval
	c.interval, c.maxStale = interval, maxStale
	if sooner {
		for _, e := range c.entries {
			e.schedule()
		}
	}
}

func (c *connection) close() {
	c.closed.Store(true)
	for _, e := range c.entries {
		e.evict()
	}
	go func() {
		c.building.Lock()
		defer c.building.Unlock()
		c.dropProvider()
	}()
}

func (c *connection) dropProvider() {
	if c.provider != nil {
		time.AfterFunc(readTimeout, c.provider.Close) // Calls in flight may finish.
		c.provider = nil
	}
}

func (c *connection) credentialsChanged(secret string) (used bool) {
	c.building.Lock()
	used = c.credentials[secret]
	if used {
		c.dropProvider()
	}
	c.building.Unlock()
	if !used {
		return false
	}
	c.resolver.mu.Lock()
	defer c.resolver.mu.Unlock()
	for _, e := range c.entries {
		if len(e.watches) > 0 && (e.latest == nil || e.latest.err != nil) {
			e.refresh()
		}
	}
	return true
}

func (c *connection) connect(ctx context.Context) (providers.Provider, error) {
	c.building.Lock()
	defer c.building.Unlock()
	if c.closed.Load() {
		return nil, providers.Errorf(providers.Unavailable, "the SecretSource %q has just changed", c.source)
	}
	if c.provider == nil {
		env := c.resolver.Environment
		env.Credentials = func(ctx context.Context, name string) (map[string]providers.Bytes, error) {
			c.credentials[name] = true
			return c.resolver.Environment.Credentials(ctx, name)
		}
		provider, err := c.store.Connect(ctx, env)
		if err != nil {
			return nil, err
		}
		c.provider = provider
	}
	return c.provider, nil
}

// call is the one way to the store: under a deadline, and in the watchdog's sight.
func (c *connection) call(ctx context.Context, do func(context.Context, providers.Provider) error) error {
	defer c.resolver.Watchdog.Begin("a read of the SecretSource " + c.source)()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	started := time.Now()
	provider, err := c.connect(ctx)
	if err == nil {
		err = do(ctx, provider)
	}
	observeCall(c.source, started, err)
	return err
}

// request adds the token of a ServiceAccount that the store is to see.
func (c *connection) request(ctx context.Context, k key) (request providers.Request, err error) {
	if request = k.Request; k.ServiceAccount.Name != "" {
		request.Token, err = c.resolver.Tokens(ctx, k.ServiceAccount, c.store.Audience)
	}
	return request, err
}

// startReads starts as many of the queued reads as there is room for. The resolver's mu must be held.
func (c *connection) startReads() {
	for c.inFlight < readsPerSource && c.queue.Len() > 0 {
		next := c.queue.Pop()
		result := next.entry.begin()
		if result == nil {
			c.queue.Done(next)
			continue
		}
		c.inFlight++
		go func() {
			notifier := next.entry.read(next.namespace, result)
			c.resolver.mu.Lock()
			defer c.resolver.mu.Unlock()
			c.inFlight--
			c.queue.Done(next)
			next.entry.finish(result, notifier)
			c.startReads()
		}()
	}
}
