// Package record is what keyferry notes on a synced Secret: which parts are its own, and when each key changed.
// With that on the Secret itself, neither sync nor rollouts need to remember anything.
package record

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/resolve/digest"
)

const (
	recordAnnotation = v1alpha1.StatusPrefix + "record"
	digestAnnotation = v1alpha1.StatusPrefix + "digest"
)

// A Record is stored, so fields may be added but never changed.
type Record struct {
	Keys        []string `json:"keys,omitempty"`
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	// Written is when the data last changed, and Versions has each secret's version at that time.
	Written  metav1.Time       `json:"written"`
	Versions map[string]string `json:"versions,omitempty"`
	// Changes has each key's latest change, oldest first.
	Changes []Change `json:"changes,omitempty"`
	// Edits has the latest times at which pods could read something else.
	Edits []Edit `json:"edits,omitempty"`
}

// Of returns a Secret's record, which is empty if the Secret is nil or has none that can be read.
func Of(secret *corev1.Secret) (r Record) {
	if secret == nil || json.Unmarshal([]byte(secret.Annotations[recordAnnotation]), &r) != nil {
		return Record{}
	}
	return r
}

// IsOn reports whether keyferry has ever written the Secret.
func IsOn(secret *corev1.Secret) bool { return secret.Annotations[recordAnnotation] != "" }

// Seal makes share, which holds only what keyferry owns of a Secret, carry the record and a digest of itself.
func (r Record) Seal(key digest.Key, share *corev1.Secret) {
	delete(share.Annotations, recordAnnotation)
	delete(share.Annotations, digestAnnotation)
	r.Keys, r.Labels, r.Annotations = slices.Sorted(maps.Keys(share.Data)), slices.Sorted(maps.Keys(share.Labels)), slices.Sorted(maps.Keys(share.Annotations))
	text, err := json.Marshal(r)
	utilruntime.Must(err)
	metav1.SetMetaDataAnnotation(&share.ObjectMeta, recordAnnotation, string(text))
	share.Annotations[digestAnnotation] = sum(key, share)
}

func sum(key digest.Key, share *corev1.Secret) string {
	sum := key.New("secret", share.Namespace+"/"+share.Name)
	sum.Add([]byte(share.Type))
	digest.AddMap(sum, share.Data)
	for _, texts := range []map[string]string{share.Labels, share.Annotations} {
		pieces := map[string][]byte{}
		for name, text := range texts {
			pieces[name] = []byte(text)
		}
		delete(pieces, digestAnnotation)
		digest.AddMap(sum, pieces)
	}
	return sum.Sum()
}

// Share returns what keyferry owns of a Secret, or nil unless all of that is exactly as it was written under this key.
func Share(key digest.Key, secret *corev1.Secret) *corev1.Secret {
	if secret == nil {
		return nil
	}
	r := Of(secret)
	share := &corev1.Secret{Type: secret.Type, Data: pick(secret.Data, r.Keys), ObjectMeta: metav1.ObjectMeta{
		Namespace: secret.Namespace, Name: secret.Name, UID: secret.UID,
		Labels: pick(secret.Labels, r.Labels), Annotations: pick(secret.Annotations, append(r.Annotations, recordAnnotation, digestAnnotation)),
	}}
	if sum(key, share) != secret.Annotations[digestAnnotation] {
		return nil
	}
	return share
}

// SameDigest reports whether two Secrets were written with the same content and record.
func SameDigest(a, b *corev1.Secret) bool {
	return a.Annotations[digestAnnotation] == b.Annotations[digestAnnotation]
}

func pick[V any](all map[string]V, names []string) map[string]V {
	picked := make(map[string]V, len(names))
	for _, name := range names {
		if value, found := all[name]; found {
			picked[name] = value
		}
	}
	return picked
}

// Overlay returns a copy of secret in which share replaces what the record says was keyferry's.
func (r Record) Overlay(secret, share *corev1.Secret) *corev1.Secret {
	next := *secret
	next.Data = overlay(secret.Data, r.Keys, share.Data)
	next.Labels = overlay(secret.Labels, r.Labels, share.Labels)
	next.Annotations = overlay(secret.Annotations, r.Annotations, share.Annotations)
	return &next
}

func overlay[V any](all map[string]V, owned []string, share map[string]V) map[string]V {
	next := make(map[string]V, len(all))
	maps.Copy(next, all)
	for _, name := range owned {
		delete(next, name)
	}
	maps.Copy(next, share)
	return next
}
