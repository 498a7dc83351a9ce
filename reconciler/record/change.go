package record

import (
	"bytes"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/reconciler/recipe"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	// These keep the record within the limit on annotations.
	maxChangesPerWrite, maxReferencesPerChange = 20, 5
	maxEarlierChanges, maxEarlierNames         = 30, 32 << 10

	// propagation is the time that a write is given to reach the kubelets.
	propagation = 250 * time.Millisecond
)

// A Change is what one write did to the keys that come from the same references.
type Change struct {
	// Time is the first whole second by which the write is visible: a pod created from then on has the new data.
	Time metav1.Time `json:"time"`
	// Keys got another value or were removed. Added had none before.
	Keys  []string `json:"keys,omitempty"`
	Added []string `json:"added,omitempty"`
	// References are those behind the change. There are none if only a literal changed.
	References []audit.Reference `json:"references,omitempty"`
}

// Advance returns the record after the data has gone from before to data. versions has the version of each secret read.
func (r Record) Advance(before map[string][]byte, data recipe.Data, versions map[string]string, now time.Time) Record {
	return r.advance(data, versions, now, func(key string) (existed, same bool) {
		old, existed := before[key]
		return existed, existed && bytes.Equal(old, data.Values[key])
	})
}

func (r Record) advance(data recipe.Data, versions map[string]string, now time.Time, compare func(key string) (existed, same bool)) Record {
	known := map[string]bool{}
	for _, earlier := range r.Changes {
		for _, key := range earlier.Keys {
			known[key] = true
		}
	}
	var changes []Change
	changeOf := func(key string) *Change {
		references := r.behind(data.Origins[key], versions)
		i := slices.IndexFunc(changes, func(change Change) bool { return slices.Equal(change.References, references) })
		if i < 0 && len(changes) < maxChangesPerWrite {
			changes = append(changes, Change{Time: visibleBy(now), References: references})
		}
		if i < 0 { // Past the limit, the last takes the rest.
			i = len(changes) - 1
			changes[i].References = appendNew(changes[i].References, references...)
		}
		return &changes[i]
	}
	keys := slices.Concat(slices.Collect(maps.Keys(data.Values)), r.Keys)
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		existed, same := compare(key)
		switch _, exists := data.Values[key]; {
		case exists && !existed && !known[key]:
			change := changeOf(key)
			change.Added = append(change.Added, key)
		case !exists || !same:
			change := changeOf(key)
			change.Keys = append(change.Keys, key)
		}
	}
	if len(changes) > 0 || r.Written.IsZero() {
		r.Changes, r.Written, r.Versions = append(survivors(r.Changes, changes), changes...), metav1.NewTime(now.Truncate(time.Second)), versions
	}
	return r
}

// Assume returns the record as if every key had changed at some time. It stands in for a history that was lost.
func (r Record) Assume(data recipe.Data, versions map[string]string, changed time.Time) Record {
	return r.advance(data, versions, changed, func(string) (existed, same bool) { return true, false })
}

func visibleBy(written time.Time) metav1.Time {
	return metav1.NewTime(written.Add(propagation + time.Second).Truncate(time.Second))
}

// Postpone corrects the changes and the repair of a write that began and ended at these times, if it took longer than they allow for.
func (r Record) Postpone(began, ended time.Time) (_ Record, late bool) {
	postpone := func(visible *metav1.Time) {
		if visible.After(began) && visible.Time.Before(ended) {
			*visible, late = visibleBy(ended), true
		}
	}
	r.Changes, r.Edits = slices.Clone(r.Changes), slices.Clone(r.Edits)
	for i := range r.Changes {
		postpone(&r.Changes[i].Time)
	}
	for i := range r.Edits {
		postpone(&r.Edits[i].Until)
	}
	return r, late
}

// behind returns those of a key's references whose version moved, or all if none did.
func (r Record) behind(origins []expr.Reference, versions map[string]string) []audit.Reference {
	var moved, all []audit.Reference
	for _, ref := range origins {
		line := audit.Reference{Reference: ref.String(), Version: versions[recipe.SecretOf(ref)], PreviousVersion: r.Versions[recipe.SecretOf(ref)]}
		all = appendNew(all, line)
		if line.Version != line.PreviousVersion {
			moved = appendNew(moved, line)
		}
	}
	if len(moved) > 0 {
		return moved
	}
	return all
}

func appendNew(lines []audit.Reference, more ...audit.Reference) []audit.Reference {
	for _, line := range more {
		if len(lines) < maxReferencesPerChange && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// survivors returns what later changes leave of the earlier ones, as far back as there is room.
func survivors(earlier, later []Change) (left []Change) {
	superseded := map[string]bool{}
	for _, change := range later {
		for _, key := range change.Keys {
			superseded[key] = true
		}
	}
	names := 0
	for _, old := range slices.Backward(earlier) {
		old.Keys = slices.DeleteFunc(slices.Clone(old.Keys), func(key string) bool { return superseded[key] })
		old.Added = slices.DeleteFunc(slices.Clone(old.Added), func(key string) bool { return superseded[key] })
		keys := slices.Concat(old.Keys, old.Added)
		for _, key := range keys {
			names += len(key) + 3
		}
		if len(keys) > 0 && names <= maxEarlierNames && len(left) < maxEarlierChanges {
			left = append(left, old)
		}
	}
	slices.Reverse(left)
	return left
}
