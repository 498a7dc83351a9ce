package resolve

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyferry/keyferry/internal/wake"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	// MaxSecrets bounds the secrets that one pod or Secret reads, the children of folders included.
	MaxSecrets = 2000
	// ReadsPerSecond bounds the reads for one namespace's starting pods, and likewise the polls for its running ones.
	ReadsPerSecond = 50
	// failureShare is how long a failure is passed to further pods before the store is asked again.
	failureShare = time.Second
	// patience is how long a pod waits for a store, in its queue too.
	patience = readTimeout + 2*time.Second
)

var errOverBudget = providers.Errorf(providers.Throttled,
	"this namespace's pods ask for more distinct secrets a second than keyferry allows: they will start in turn")

// A Need is what one pod or object wants read.
type Need struct {
	Caller     Caller
	References []expr.Reference
	// NotBefore rules out reads that started earlier. It is on this process's clock, and not in the future.
	NotBefore time.Time
	// Urgent puts the reads ahead of polls and backlogs, since someone is waiting.
	Urgent bool
	// Budget, if set, is charged for each read that could not be shared. A watch that gets one read gets
	// all that it needs, as a debt: pods that each got a part of their secrets would starve one another.
	Budget *rate.Limiter
	// AcceptsStale lets the last good value stand in during an outage.
	AcceptsStale bool

	failuresNotBefore time.Time
	// impatient waits no more.
	impatient bool
}

// A Watch keeps the secrets of its last Load polled.
type Watch struct {
	resolver *Resolver
	changed  func()
	// namespace is that of the last Load, and holds its entries.
	namespace string
	entries   map[*entry]struct{}
	// pending holds the entries that the last Load lacked, and from when their reads must date.
	pending map[*entry]time.Time
	// lacking is the entry at which the use of the last Load failed. It alone is read again before its time.
	lacking *entry
	// funded is set once the budget has let it read, and refused while a Load goes on without that.
	funded, refused bool
}

// NewWatch calls changed whenever Load may give another answer. changed must not block or call the Resolver.
func (r *Resolver) NewWatch(changed func()) *Watch {
	r.mu.Lock()
	defer r.mu.Unlock()
	watch := &Watch{resolver: r, changed: changed}
	if r.watches == nil {
		r.watches = map[*Watch]struct{}{}
	}
	r.watches[watch] = struct{}{}
	return watch
}

// Close stops the polling that only this watch needed.
func (w *Watch) Close() {
	w.resolver.mu.Lock()
	defer w.resolver.mu.Unlock()
	w.release(w.restart(""))
	delete(w.resolver.watches, w)
}

// restart returns what the watch held until now.
func (w *Watch) restart(namespace string) (holder string, held map[*entry]struct{}) {
	holder, held = w.namespace, w.entries
	w.namespace, w.entries, w.pending = namespace, map[*entry]struct{}{}, map[*entry]time.Time{}
	w.refused, w.lacking = false, nil
	return holder, held
}

func (w *Watch) release(holder string, held map[*entry]struct{}) {
	for e := range held {
		if _, still := w.entries[e]; !still {
			delete(e.watches, w)
		}
		e.release(holder)
	}
}

// Load returns what is known, or nil if reads are still under way. It never waits for a store.
func (w *Watch) Load(need Need) *Snapshot {
	w.resolver.mu.Lock()
	defer w.resolver.mu.Unlock()
	if _, open := w.resolver.watches[w]; !open {
		return nil
	}
	// What is still needed is held anew before the old hold ends, so it never counts as unused.
	defer w.release(w.restart(need.Caller.Namespace))
	snapshot := newSnapshot(w, need.Caller)
	for _, ref := range need.References {
		if folder := w.load(need, ref, snapshot); folder != nil {
			for _, child := range folder.children {
				w.load(need, ref.Child(child), snapshot)
			}
		}
	}
	if len(w.pending) > 0 {
		return nil
	}
	return snapshot
}

// load adds one secret or folder to the snapshot, and returns its reading unless it was there already or is pending.
func (w *Watch) load(need Need, ref expr.Reference, snapshot *Snapshot) *reading {
	id := ref.Whole()
	if _, done := snapshot.byID[id]; done || snapshot.overflow {
		return nil
	}
	if snapshot.overflow = len(snapshot.reads) == MaxSecrets; snapshot.overflow {
		return nil
	}
	read := &Read{Reference: id}
	snapshot.byID[id], snapshot.reads = read, append(snapshot.reads, read)

	source, ways, err := w.resolver.authorize(need.Caller, ref)
	if err != nil {
		read.reading, read.refused = &reading{err: err}, true
		return nil
	}
	// The first way to give an answer counts. Failing that, the first failure does, unless it only says that the path is of the other sort.
	for i, way := range ways {
		result, stale := &reading{err: way.err}, false
		if way.err == nil {
			result, stale = w.current(need, source.connection, way.key)
		}
		settled := result == nil || result.isAnswer()
		if settled || i == 0 || isElsewhere(read.err) {
			read.key, read.reading, read.Stale = way.key, result, stale
		}
		if settled {
			break
		}
	}
	if read.source = source; read.reading != nil && read.secret.Issued {
		if snapshot.issued++; snapshot.issued > MaxIssued {
			read.reading = &reading{err: fmt.Errorf("one pod or Secret may have at most %d issued values: split it", MaxIssued)}
		}
	}
	if read.entry = source.connection.entries[read.key]; read.entry != nil {
		snapshot.size += read.entry.size
	}
	return read.reading
}

// lacks notes that a snapshot was of no use for want of something in one entry, which may be nil.
func (w *Watch) lacks(e *entry) {
	w.resolver.mu.Lock()
	defer w.resolver.mu.Unlock()
	if _, held := w.entries[e]; held && w.lacking == nil && !e.evicted() && e.latest != nil && e.latest.isAnswer() {
		w.lacking = e
		e.schedule()
	}
}

func (w *Watch) current(need Need, connection *connection, key key) (result *reading, stale bool) {
	e, notBefore := connection.entries[key], need.NotBefore
	if !w.hasRoom(key, e) {
		return &reading{err: errOverLimit}, false
	}
	if e != nil {
		result = e.latest
	}
	if result != nil && result.err != nil && need.failuresNotBefore.After(notBefore) {
		notBefore = need.failuresNotBefore
	}
	known := result != nil && !result.started.Before(notBefore)
	shared := known || e != nil && e.willRead(notBefore)
	if !shared && !w.charge(need.Budget) {
		return &reading{err: errOverBudget}, false
	}
	if e == nil {
		e = newEntry(connection, key)
	}
	if err := e.hold(w.namespace); err != nil {
		e.drop()
		return &reading{err: err}, false
	}
	e.watches[w], w.entries[e] = struct{}{}, struct{}{}
	if !known && (e.wanted || !shared) {
		e.readFor(w.namespace, need.Urgent)
	}

	switch {
	case known && need.AcceptsStale && isOutage(result.err) && !result.unasked:
		return e.standIn(result.err)
	case known:
		return result, false
	case need.impatient:
		return e.withoutAnswer()
	default:
		w.pending[e] = notBefore
		return nil, false
	}
}

// hasRoom reports whether the namespace may hold an entry, which is nil if it is yet to be made.
func (w *Watch) hasRoom(key key, e *entry) bool {
	if e == nil {
		return w.resolver.accounts.makeRoom(w.namespace, sizeOf(key, nil))
	}
	return e.holders[w.namespace] > 0 || w.resolver.accounts.makeRoom(w.namespace, e.size)
}

// withoutAnswer is what a pod gets that can wait no longer. A store that answers others is not out: the queue is long.
func (e *entry) withoutAnswer() (result *reading, stale bool) {
	err := providers.Errorf(providers.Unavailable,
		"the store gave no answer in %s: see 'kubectl describe secretsource %s'", patience, e.connection.source)
	if e.latest != nil && isOutage(e.latest.err) || time.Since(e.connection.answeredAt) >= readTimeout {
		return e.standIn(err)
	}
	return &reading{err: err}, false
}

// standIn is what a pod gets in an outage. That a secret was missing is an answer too, or an optional one would keep pods from starting.
func (e *entry) standIn(outage error) (result *reading, stale bool) {
	last := e.fallback()
	switch {
	case last == nil:
		return &reading{err: outage}, false
	case last.err != nil:
		return &reading{started: last.started, err: fmt.Errorf("the store is unreachable or throttling, and its last answer was: %w", last.err)}, true
	default:
		return last, true
	}
}

func (w *Watch) charge(budget *rate.Limiter) bool {
	if budget == nil {
		return true
	}
	if w.funded {
		return budget.Reserve().OK()
	}
	w.funded = !w.refused && budget.Allow()
	w.refused = !w.funded
	return w.funded
}

// finished wakes the owner once, when the last read that it waits for is in.
func (w *Watch) finished(e *entry, started time.Time, changed bool) {
	if notBefore, waiting := w.pending[e]; waiting && !started.Before(notBefore) {
		delete(w.pending, e)
		changed = true
	}
	if changed && len(w.pending) == 0 {
		w.changed()
	}
}

// Fetch waits for what a starting pod needs. During an outage, it gives the last good values, marked stale.
func (r *Resolver) Fetch(ctx context.Context, need Need) (*Snapshot, error) {
	changed := wake.New()
	watch := r.NewWatch(changed.Send)
	defer watch.Close()
	need.Urgent, need.AcceptsStale, need.failuresNotBefore = true, true, time.Now().Add(-failureShare)
	timeout := time.After(patience)
	for {
		if snapshot := watch.Load(need); snapshot != nil {
			if err := snapshot.reserve(0); err != nil {
				return nil, err
			}
			return snapshot, nil
		}
		select {
		case <-changed:
		case <-timeout:
			need.impatient = true
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", providers.Errorf(providers.Unavailable, "the request ended before the store answered"), ctx.Err())
		}
	}
}
