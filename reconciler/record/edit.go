package record

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These keep the record within the limit on annotations.
const maxEdits, maxKeysPerEdit = 10, 10

// Harm is what an edit did.
type Harm string

// The harms.
const (
	Overwritten Harm = "overwritten"
	Removed     Harm = "removed"
	Deleted     Harm = "deleted"
)

// An Edit is a time during which the Secret did not hold what keyferry had written.
type Edit struct {
	Harm Harm `json:"harm"`
	// Keys is empty if any may have been harmed.
	Keys []string `json:"keys,omitempty"`
	// From is zero if it is not known. Until is the first whole second by which the repair is visible.
	From  metav1.Time `json:"from,omitzero"`
	Until metav1.Time `json:"until"`
}

// Edits returns how found, which is nil if it was deleted, falls short of the data that was written.
// since is when that began, or zero. The API server may know better, but only for a value that is there.
func Edits(written map[string][]byte, found *corev1.Secret, since, now time.Time) (edits []Edit) {
	add := func(harm Harm, keys []string, from time.Time) {
		if len(keys) > maxKeysPerEdit {
			keys = nil
		}
		edits = append(edits, Edit{harm, keys, metav1.NewTime(from.Truncate(time.Second)), visibleBy(now)})
	}
	if found == nil {
		add(Deleted, nil, since)
		return edits
	}
	var overwritten, removed []string
	for _, key := range slices.Sorted(maps.Keys(written)) {
		if content, exists := found.Data[key]; !exists {
			removed = append(removed, key)
		} else if !bytes.Equal(content, written[key]) {
			overwritten = append(overwritten, key)
		}
	}
	if len(overwritten) > 0 {
		add(Overwritten, overwritten, firstWrite(found, overwritten, since))
	}
	if len(removed) > 0 {
		add(Removed, removed, since)
	}
	return edits
}

// firstWrite returns when the first of these keys got its present value, or since if that is known and earlier.
func firstWrite(secret *corev1.Secret, keys []string, since time.Time) time.Time {
	written := map[string]time.Time{}
	for _, entry := range secret.ManagedFields {
		var fields struct {
			Data map[string]json.RawMessage `json:"f:data"`
			// An apply of stringData takes the key from no other manager, so a key may have several.
			StringData map[string]json.RawMessage `json:"f:stringData"`
		}
		if entry.Time == nil || entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		for _, key := range keys {
			if (fields.Data["f:"+key] != nil || fields.StringData["f:"+key] != nil) && entry.Time.After(written[key]) {
				written[key] = entry.Time.Time
			}
		}
	}
	for _, at := range written {
		if since.IsZero() || at.Before(since) {
			since = at
		}
	}
	return since
}

// After returns the record with more edits. One that carries on an earlier one, as in a fight over the Secret, extends it.
func (r Record) After(edits []Edit) Record {
	r.Edits = slices.Clone(r.Edits)
	for _, edit := range edits {
		r.Edits = slices.DeleteFunc(r.Edits, func(earlier Edit) bool {
			carriedOn := earlier.Harm == edit.Harm && slices.Equal(earlier.Keys, edit.Keys) && !earlier.Until.Time.Before(edit.From.Time)
			if carriedOn && earlier.From.Time.Before(edit.From.Time) {
				edit.From = earlier.From
			}
			return carriedOn
		})
		r.Edits = append(r.Edits, edit)
	}
	r.Edits = r.Edits[max(0, len(r.Edits)-maxEdits):]
	return r
}
