package resolve

import (
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/expr"
)

// A Snapshot holds one reading of each secret that a pod or object needs, so its values agree with
// each other. Failures surface when a value is asked for. It is for one goroutine, which must Close it.
type Snapshot struct {
	watch     *Watch
	reads     []*Read
	byID      map[expr.Reference]*Read
	overflow  bool
	issued    int
	evaluator expr.Evaluator

	// size is that of the readings, which it keeps in memory even if the cache lets them go.
	size   int
	memory *fair.Use
	noRoom error
}

// A Read is one secret or folder in a snapshot.
type Read struct {
	// Reference is whole.
	Reference expr.Reference
	key       key
	// Stale is set when the store is out and this is the last good value.
	Stale bool
	*reading
	document *expr.Document
	entry    *entry
	source   *source
	// filled is set once an issued value has been put in.
	filled bool
	// refused is set when no source allows the read.
	refused bool
}

// Version is the store's name for what was read, if it has one.
func (r *Read) Version() string { return r.secret.Version }

func newSnapshot(watch *Watch, caller Caller) *Snapshot {
	snapshot := &Snapshot{watch: watch, byID: map[expr.Reference]*Read{}, memory: watch.resolver.Memory.NewUse(nil)}
	snapshot.evaluator = expr.Evaluator{Lookup: snapshot.lookup, Tenant: caller.Namespace, Reserve: snapshot.reserve}
	return snapshot
}

// reserveStep is how much memory a snapshot reserves at a time. The usual one never needs any.
const reserveStep = 128 << 10

// ErrBusy is for a snapshot that there is no room to work on just now.
var ErrBusy = providers.Errorf(providers.Throttled, "%v", errOverShare)

func (s *Snapshot) reserve(work int) error {
	bytes := (s.size + work) / reserveStep * reserveStep
	if bytes > 0 && s.noRoom == nil && !s.memory.Set(fair.Charge{Tenant: s.evaluator.Tenant, Bytes: bytes}) {
		s.noRoom = ErrBusy
	}
	return s.noRoom
}

// Close gives back the memory of a snapshot, which may be nil.
func (s *Snapshot) Close() {
	if s != nil {
		s.memory.Release()
	}
}

// IsStale reports whether a last good value stands in for any secret.
func (s *Snapshot) IsStale() bool {
	return slices.ContainsFunc(s.reads, func(read *Read) bool { return read.Stale })
}

// IsRefused reports whether access to any secret has been taken away: by its store, by a rule, or with its source.
func (s *Snapshot) IsRefused() bool {
	return slices.ContainsFunc(s.reads, func(read *Read) bool { return read.refused || providers.ClassOf(read.err) == providers.Denied })
}

// Oldest is when the earliest of the reads began. No value in the snapshot is older.
func (s *Snapshot) Oldest() time.Time {
	oldest := time.Now()
	for _, read := range s.reads {
		if !read.started.IsZero() && read.started.Before(oldest) {
			oldest = read.started
		}
	}
	return oldest
}

// VersionOf returns the store's version of the secret behind ref, if it has one.
// That of a folder stands for the names and versions of its children.
func (s *Snapshot) VersionOf(ref expr.Reference) string {
	read, err := s.read(ref)
	if err != nil {
		return ""
	}
	if !ref.Children {
		return read.Version()
	}
	sum := fnv.New32a()
	for _, child := range read.children {
		_, _ = fmt.Fprintln(sum, child, s.VersionOf(ref.Child(child)))
	}
	return fmt.Sprintf("folder-%x", sum.Sum32())
}

// Audit describes the reads for an audit line.
func (s *Snapshot) Audit() []audit.Reference {
	references := make([]audit.Reference, len(s.reads))
	for i, read := range s.reads {
		references[i] = audit.Reference{Reference: read.Reference.String(), Version: read.Version(), Role: read.key.Role, ServiceAccount: read.key.ServiceAccount.Name, Stale: read.Stale}
	}
	return references
}

// Value computes a reference or template. It is not present if an optional secret is missing.
func (s *Snapshot) Value(value *expr.Value) (content providers.Bytes, present bool, err error) {
	// An Outline cannot tell whether a default is needed, so beside an issued value even a fallback must exist.
	if slices.ContainsFunc(value.References, s.IsIssued) {
		for _, ref := range value.References {
			if _, err := s.lookup(ref); err != nil {
				return nil, false, err
			}
		}
	}
	content, present, err = s.evaluator.Evaluate(value)
	if missing, ok := errors.AsType[expr.MissingError](err); ok {
		for _, ref := range value.References {
			if read := s.byID[ref.Whole()]; read != nil && read.document == missing.Whole() {
				return nil, false, s.forgive(ref.Whole(), err)
			}
		}
	}
	return content, present, err
}

func (s *Snapshot) read(ref expr.Reference) (*Read, error) {
	if read := s.byID[ref.Whole()]; read != nil {
		return read, read.err
	}
	return nil, fmt.Errorf("over %d secrets are asked for at once: take fewer folders", MaxSecrets)
}

func (s *Snapshot) lookup(ref expr.Reference) (document *expr.Document, err error) {
	read, err := s.read(ref)
	if err == nil && read.secret.Issued && !read.filled {
		err = errNotIssued
	}
	if err == nil {
		if read.document == nil {
			read.document = s.evaluator.Open(read.secret)
		}
		document, err = read.document.Select(ref.Field)
	}
	return document, s.forgive(ref, err)
}

// forgive names the reference in err, or drops err if the reference is optional and merely missing.
func (s *Snapshot) forgive(ref expr.Reference, err error) error {
	if err == nil || ref.Optional && providers.ClassOf(err) == providers.NotFound {
		return nil
	}
	if read := s.byID[ref.Whole()]; read != nil {
		s.watch.lacks(read.entry)
	}
	return fmt.Errorf("%s: %w", ref, err)
}

// Select returns the keys and content that one reference picks, before any renaming or template.
// It tells which reference is behind a change.
func (s *Snapshot) Select(ref expr.Reference) (map[string]providers.Bytes, error) {
	if ref.Children {
		return s.Import(ref)
	}
	document, err := s.lookup(ref)
	if document == nil {
		return nil, err
	}
	if fields := s.byID[ref.Whole()].secret.Fields; fields != nil && ref.Field == "" {
		return maps.Clone(fields), nil // Binary ones have no form as a whole.
	}
	content, err := document.Bytes()
	return map[string]providers.Bytes{ref.Field: content}, err
}

// Import returns the keys that an entry of env-from or dataFrom yields.
func (s *Snapshot) Import(ref expr.Reference) (map[string]providers.Bytes, error) {
	imported := map[string]providers.Bytes{}
	if !ref.Children {
		return imported, s.importSecret(imported, ref, "")
	}
	folder, err := s.read(ref)
	if err != nil {
		return imported, s.forgive(ref, err)
	}
	found := false
	for _, name := range folder.children {
		// A listing may still name a secret that has been deleted.
		if _, err := s.read(ref.Child(name)); err != nil && providers.ClassOf(err) == providers.NotFound {
			continue
		}
		found = true
		if err := s.importSecret(imported, ref.Child(name), name); err != nil {
			return nil, err
		}
	}
	if !found {
		return imported, s.forgive(ref, providers.Errorf(providers.NotFound, "every secret in the folder has been deleted"))
	}
	return imported, nil
}

// importSecret adds a secret's fields or, for a folder's child that has none, the child under its own name.
func (s *Snapshot) importSecret(into map[string]providers.Bytes, ref expr.Reference, child string) error {
	document, err := s.lookup(ref)
	if document == nil {
		return err
	}
	fields, err := document.Import(ref.Keys, child)
	if errors.Is(err, expr.ErrNoFields) {
		return fmt.Errorf("%s: %w: give it a name under env or data instead", ref, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	for _, field := range fields {
		if _, taken := into[field.Name]; taken {
			return fmt.Errorf("%s: two fields would both be named %q: drop one with except=, change one with rename=, "+
				"or import their secrets apart, each with a prefix=", ref, field.Name)
		}
		into[field.Name] = field.Content
	}
	return nil
}
