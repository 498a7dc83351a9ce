package resolve

import (
	"bytes"
	"container/list"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/providers"
)

const (
	// maxBackoff bounds how long a corrected secret or policy goes unnoticed, and maxOutageBackoff a store's recovery.
	maxBackoff, maxOutageBackoff = time.Minute, 30 * time.Second
	// maxPause bounds how long a store's Retry-After stops the reads of a secret.
	maxPause = 5 * time.Minute
)

var errPaused = providers.Errorf(providers.Throttled,
	"the store is throttling keyferry and asked it to wait: raise its quota, or the source's refreshInterval")

// A reading is the outcome of one read. It never changes.
type reading struct {
	// started is when the store was asked. The value is no older than that.
	started  time.Time
	secret   providers.Secret
	children []string
	err      error
	// unasked is set if there was no token to ask the store with, which says nothing of the store.
	unasked bool
}

func (a *reading) sameAs(b *reading) bool {
	if a.err != nil || b.err != nil {
		return fmt.Sprint(a.err) == fmt.Sprint(b.err)
	}
	equal := func(x, y providers.Bytes) bool { return bytes.Equal(x, y) }
	return a.secret.Version == b.secret.Version && a.secret.Issued == b.secret.Issued && equal(a.secret.Data, b.secret.Data) &&
		maps.EqualFunc(a.secret.Fields, b.secret.Fields, equal) && slices.Equal(a.children, b.children)
}

// isAnswer reports whether the store said what it holds, which may be nothing.
func (a *reading) isAnswer() bool {
	return a.err == nil || providers.ClassOf(a.err) == providers.NotFound
}

func isOutage(err error) bool { return err != nil && providers.ClassOf(err).IsOutage() }

func isElsewhere(err error) bool {
	classified, ok := errors.AsType[*providers.Error](err)
	return ok && classified.Elsewhere
}

// An entry is one secret or folder, as one role sees it. It is read once at a time, so an older answer
// never replaces a newer one, and polled while anything watches it. The resolver's mu guards it.
type entry struct {
	connection *connection
	key        key
	watches    map[*Watch]struct{}

	// Each namespace in holders is charged size. It holds the entry once for each
	// of its watches or, if it was the last to use it, through its place in unused.
	holders map[string]int
	size    int
	unused  *list.Element
	// One of them, the payer, is charged for it in the process's memory.
	payer  string
	memory *fair.Use

	// latest is nil when nothing is known. lastAnswer outlasts it through an outage, but not through a refusal.
	latest, lastAnswer *reading
	// answered is set once the store itself has said anything of the secret, a refusal included.
	answered bool
	// failures counts the reads in a row that left a watch without what it needs.
	failures int
	// pausedUntil ends the store's last Retry-After. That may be for one tenant's path, so no other entry heeds it.
	pausedUntil time.Time

	// wanted is set while a read is yet to start. It waits in the queue of each namespace that asked,
	// and the first to reach it does it. askedAt is zero unless a read is in flight.
	wanted  bool
	askedAt time.Time

	timer     *time.Timer
	stopWatch func()
}

func newEntry(connection *connection, key key) *entry {
	e := &entry{
		connection: connection, key: key, size: sizeOf(key, nil),
		watches: map[*Watch]struct{}{}, holders: map[string]int{},
	}
	e.memory = connection.resolver.Memory.NewUse(e.giveWay)
	connection.entries[key] = e
	return e
}

// willRead reports whether a read that starts at or after t is in flight or to come.
func (e *entry) willRead(t time.Time) bool {
	return e.wanted || !e.askedAt.IsZero() && !e.askedAt.Before(t)
}

// readFor makes sure of a read that starts from now on, and that waits behind no other namespace's backlog.
// An urgent one does not wait behind its own namespace's either.
func (e *entry) readFor(namespace string, urgent bool) {
	if e.wanted = true; !e.askedAt.IsZero() {
		return
	}
	if urgent {
		e.connection.queue.Hurry(queuedRead{e, namespace})
	}
	e.connection.queue.Push(queuedRead{e, namespace})
	e.connection.startReads()
}

// refresh is readFor, for the holder with the shortest queue.
func (e *entry) refresh() {
	e.readFor(slices.MinFunc(slices.Collect(maps.Keys(e.holders)), func(a, b string) int {
		return e.connection.queue.Backlog(a) - e.connection.queue.Backlog(b)
	}), false)
}

// read fills in result, unless it has failed already. It alone runs without the resolver's mu.
func (e *entry) read(namespace string, result *reading) (notifier providers.Notifier) {
	if result.err != nil {
		return nil
	}
	result.err = e.connection.call(providers.WithTenant(context.Background(), namespace), func(ctx context.Context, provider providers.Provider) error {
		request, err := e.connection.request(ctx, e.key)
		if result.unasked = err != nil; err != nil {
			return err
		}
		if e.key.list {
			result.children, err = provider.List(ctx, request)
			return err
		}
		notifier, _ = provider.(providers.Notifier)
		result.secret, err = provider.Read(ctx, request)
		return err
	})
	return notifier
}

func (e *entry) finish(result *reading, notifier providers.Notifier) {
	e.askedAt = time.Time{}
	if !isOutage(result.err) {
		e.connection.answeredAt, e.answered = time.Now(), true
	}
	if e.evicted() {
		return
	}
	if notifier != nil && e.stopWatch == nil {
		e.stopWatch = notifier.Notify(e.key.Request, result.secret.Version, e.changedUpstream)
	}
	if e.record(result); e.evicted() {
		return
	}
	if e.wanted {
		e.refresh()
	}
	e.schedule()
}

// begin returns nil if the read is no longer wanted, or under way.
func (e *entry) begin() *reading {
	if !e.wanted || !e.askedAt.IsZero() || e.evicted() {
		return nil
	}
	e.wanted, e.askedAt = false, time.Now()
	if e.askedAt.Before(e.pausedUntil) {
		return &reading{started: e.askedAt, err: errPaused}
	}
	return &reading{started: e.askedAt}
}

func (e *entry) changedUpstream() {
	e.connection.resolver.mu.Lock()
	defer e.connection.resolver.mu.Unlock()
	if e.stopWatch != nil {
		e.refresh()
	}
}

// record may evict an entry that is unused.
func (e *entry) record(result *reading) {
	if result.isAnswer() {
		if err := e.resize(sizeOf(e.key, result)); err != nil {
			result = &reading{started: result.started, err: err}
		}
	}
	if classified, ok := errors.AsType[*providers.Error](result.err); ok && classified.RetryAfter > 0 {
		e.pausedUntil = time.Now().Add(min(classified.RetryAfter, maxPause))
	}
	changed := e.latest == nil || !e.latest.sameAs(result)
	if !changed {
		result.secret.Data, result.secret.Fields = e.latest.secret.Data, e.latest.secret.Fields // Snapshots may hold that copy already.
	}
	e.latest = result
	if e.failures++; result.isAnswer() && !e.isLacking() {
		e.failures = 0
	}
	if result.isAnswer() {
		e.lastAnswer = result
	} else if !isOutage(result.err) {
		e.lastAnswer = nil
		_ = e.resize(sizeOf(e.key, nil)) // It shrinks.
	}
	for watch := range e.watches {
		watch.finished(e, result.started, changed)
	}
}

// schedule sets the next poll. Jitter only shortens the interval, so a change is seen within it.
func (e *entry) schedule() {
	if e.latest == nil {
		return
	}
	jitter := func(d time.Duration) time.Duration { return d - rand.N(d/10+1) } //nolint:gosec // Spreads load only.
	delay := jitter(e.connection.interval) - time.Since(e.latest.started)
	backoff := min(time.Second<<min(max(e.failures-1, 0), 16), e.connection.interval, maxBackoff)
	switch {
	case isOutage(e.latest.err):
		delay = jitter(min(backoff, maxOutageBackoff)) + max(time.Until(e.pausedUntil), 0)
	case !e.latest.isAnswer():
		delay = jitter(backoff)
	case e.isLacking() && e.stopWatch == nil: // A store that tells of changes need not be asked.
		delay = jitter(backoff) - time.Since(e.latest.started)
	}
	if rotates := e.latest.secret.Rotates; !rotates.IsZero() {
		delay = min(delay, time.Until(rotates))
	}
	if e.connection.resolver.ServesPods {
		delay = max(delay, jitter(e.fairInterval()))
	}
	e.wakeIn(delay)
}

// isLacking reports whether a watch has failed for want of the secret, or of a field in it.
func (e *entry) isLacking() bool {
	for watch := range e.watches {
		if watch.lacking == e {
			return true
		}
	}
	return false
}

// fairInterval is how long the least busy holder takes to poll all that it uses, at the rate that it is allowed.
func (e *entry) fairInterval() time.Duration {
	fewest := math.MaxInt32
	for namespace := range e.holders {
		fewest = min(fewest, e.connection.resolver.accounts[namespace].inUse())
	}
	return time.Duration(fewest) * time.Second / ReadsPerSecond
}

func (e *entry) wakeIn(delay time.Duration) {
	if e.timer == nil {
		e.timer = time.AfterFunc(delay, e.wake)
	} else {
		e.timer.Reset(delay)
	}
}

// wake polls an entry in use. An unused one is forgotten, once its last answer is too old to serve in an outage.
func (e *entry) wake() {
	e.connection.resolver.mu.Lock()
	defer e.connection.resolver.mu.Unlock()
	switch {
	case e.wanted || !e.askedAt.IsZero() || e.evicted():
	case len(e.watches) > 0:
		e.refresh()
	case e.fallback() != nil:
		e.latest = nil
		e.stopListening()
		e.wakeIn(e.connection.maxStale - time.Since(e.lastAnswer.started))
	default:
		e.evict()
	}
}

// fallback returns the last answer if it may still be served during an outage.
func (e *entry) fallback() *reading {
	if e.lastAnswer == nil || time.Since(e.lastAnswer.started) >= e.connection.maxStale {
		return nil
	}
	return e.lastAnswer
}

func (e *entry) evicted() bool { return e.connection.entries[e.key] != e }

func (e *entry) evict() {
	delete(e.connection.entries, e.key)
	e.discharge()
	e.memory.Release()
	if e.timer != nil {
		e.timer.Stop()
	}
	e.stopListening()
}

func (e *entry) stopListening() {
	if e.stopWatch != nil {
		e.stopWatch()
		e.stopWatch = nil
	}
}
