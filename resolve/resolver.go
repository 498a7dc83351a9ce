// Package resolve is the only way to a value. It checks access, shares reads among
// all who need the same secret, and keeps polling what is in use.
package resolve

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
)

const defaultMaxStale = time.Hour

// ErrMayNotRequestTokens is for Tokens to wrap where the reconciler lacks the right. Pods can still get their values, with their own tokens.
var ErrMayNotRequestTokens = providers.Errorf(providers.Denied, "keyferry's reconciler may not request a token for the ServiceAccount")

// A Resolver holds the sources of one process. Set its fields before use. It is safe for concurrent use.
type Resolver struct {
	// Stores is stores.For, except in tests.
	Stores      func(v1alpha1.StoreSettings) (stores.Store, error)
	Environment stores.Environment
	Watchdog    *health.Watchdog
	// Tokens returns a ServiceAccount's token for an audience, or an *Error. A resolver that only checks access needs none.
	Tokens func(ctx context.Context, account providers.ServiceAccount, audience string) (providers.Token, error)
	// Memory holds what is read. A resolver that only checks access needs none.
	Memory *fair.Pool
	// ServesPods paces each namespace's polls, and keeps what is polled young enough to stand in during an outage.
	ServesPods bool

	sources sync.Map // Of name to *source. Admission reads it without waiting for mu.

	// mu guards every watch, entry and account. It is never held across I/O.
	mu       sync.Mutex
	watches  map[*Watch]struct{}
	accounts accounts
}

// A source is one generation of a SecretSource.
type source struct {
	spec v1alpha1.SecretSourceSpec
	Summary
	store      stores.Store
	rules      []rule
	maxStale   time.Duration
	connection *connection
}

// A Summary is what a source's spec amounts to.
type Summary struct {
	Store           string
	RefreshInterval time.Duration
	// PerNamespace is set where a path names another secret in each namespace.
	PerNamespace bool
	// Err is set when the spec cannot work. The source then allows nothing.
	Err error
}

// SetSource adds or updates a source. What was read stays only if the store's settings are the same.
func (r *Resolver) SetSource(name string, spec v1alpha1.SecretSourceSpec) Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.source(name)
	if old != nil && reflect.DeepEqual(old.spec, spec) {
		return old.Summary
	}
	next := r.compile(spec)
	if old != nil && reflect.DeepEqual(old.spec.StoreSettings, spec.StoreSettings) {
		next.connection = old.connection
	} else {
		next.connection = newConnection(r, name, next.store)
		old.close()
	}
	next.connection.setTimes(next.RefreshInterval, next.maxStale)
	r.sources.Store(name, next)
	r.notifyAll()
	return next.Summary
}

// DeleteSource forgets a source and all that was read from it.
func (r *Resolver) DeleteSource(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.source(name).close()
	r.sources.Delete(name)
	forgetMetrics(name)
	r.notifyAll()
}

func (r *Resolver) compile(spec v1alpha1.SecretSourceSpec) *source {
	compiled := &source{spec: spec, maxStale: defaultMaxStale}
	compiled.store, compiled.Err = r.Stores(spec.StoreSettings)
	compiled.Store, compiled.RefreshInterval = compiled.store.Kind, cmp.Or(compiled.store.RefreshInterval, time.Minute)
	compiled.PerNamespace = compiled.store.PerNamespace
	if spec.RefreshInterval != nil {
		compiled.RefreshInterval = max(spec.RefreshInterval.Duration, time.Second)
	}
	if spec.MaxStale != nil {
		compiled.maxStale = spec.MaxStale.Duration
	}
	for i, access := range spec.Access {
		rule, err := compileRule(access, compiled.store)
		if err != nil && compiled.Err == nil {
			compiled.Err = fmt.Errorf("access rule %d: %w", i+1, err)
		}
		compiled.rules = append(compiled.rules, rule)
	}
	return compiled
}

func (s *source) close() {
	if s != nil {
		s.connection.close()
	}
}

func (r *Resolver) source(name string) *source {
	stored, _ := r.sources.Load(name)
	found, _ := stored.(*source)
	return found
}

func (r *Resolver) usableSource(name string) (*source, error) {
	found := r.source(name)
	if found == nil {
		return nil, fmt.Errorf("there is no SecretSource %q: check the name against 'kubectl get secretsources'", name)
	}
	if found.Err != nil {
		return nil, fmt.Errorf("an administrator must correct the SecretSource %q: %w", name, found.Err)
	}
	return found, nil
}

func (r *Resolver) notifyAll() {
	for watch := range r.watches {
		watch.changed()
	}
}

// CredentialsChanged reconnects the sources that use a Secret in keyferry's namespace, and returns their names.
func (r *Resolver) CredentialsChanged(secret string) (sources []string) {
	for _, stored := range r.sources.Range {
		if found, ok := stored.(*source); ok && found.connection.credentialsChanged(secret) {
			sources = append(sources, found.connection.source)
		}
	}
	return sources
}

// ServesStale reports whether a source's last good values may stand in during an outage.
func (r *Resolver) ServesStale(name string) bool {
	found := r.source(name)
	return found != nil && found.maxStale > 0
}

// Check asks a source's store whether its address and keyferry's identity work.
func (r *Resolver) Check(ctx context.Context, name string) error {
	found, err := r.usableSource(name)
	if err != nil {
		return err
	}
	return found.connection.call(ctx, func(ctx context.Context, provider providers.Provider) error { return provider.Check(ctx) })
}
