package migrate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
)

// A secret is a SyncedSecret's spec in the making.
type secret struct{ v1alpha1.SyncedSecretSpec }

func (c *conversion) newSecret(kind corev1.SecretType, metadata secretMetadata) *secret {
	if kind == corev1.SecretTypeOpaque {
		kind = ""
	}
	metadata = c.carried(metadata)
	return &secret{v1alpha1.SyncedSecretSpec{
		Type: kind, Labels: metadata.Labels, Annotations: metadata.Annotations,
		Data: map[string]v1alpha1.Value{}, Literals: map[string]string{},
	}}
}

// set replaces what the key held.
func (s *secret) set(key string, v *value) {
	delete(s.Data, key)
	delete(s.Literals, key)
	if text, isAll := v.literal(); isAll {
		s.Literals[key] = text
	} else {
		s.Data[key] = v1alpha1.Value(v.String())
	}
}

// setTemplates translates each of a map of templates.
func (c *conversion) setTemplates(s *secret, at manifest.Node, templates map[string]string, d dialect) {
	for _, key := range slices.Sorted(maps.Keys(templates)) {
		if v, err := d.translate(templates[key]); err != nil {
			c.fail(at.Key(key), "%.100s: %v", key, err)
		} else {
			s.set(key, v)
		}
	}
}

// refuseTemplatesIn is for labels and annotations, which keyferry never fills from a secret.
func (c *conversion) refuseTemplatesIn(at manifest.Node, metadata secretMetadata, mark string) {
	for _, texts := range []map[string]string{metadata.Labels, metadata.Annotations} {
		for key, text := range texts {
			if strings.Contains(key+text, mark) {
				c.fail(at, "%.100s: keyferry puts no secret in a label or annotation: write plain text", key)
			}
		}
	}
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: kind}
}

func (c *conversion) emitSecret(metadata metav1.ObjectMeta, s *secret) {
	c.emitOnce(secretKey{metadata.Namespace, metadata.Name}, "SyncedSecret",
		nodeOf(&v1alpha1.SyncedSecret{TypeMeta: typeMeta("SyncedSecret"), ObjectMeta: metadata, Spec: s.SyncedSecretSpec}))
}

// claim takes the SyncedSecret or ClusterSyncedSecret that makes the Secret.
func (c *conversion) claim(key secretKey, synced manifest.Node) {
	c.synced[key], c.namesakes[key.name] = c.origin(), c.origin()
	c.learnObject(key.namespace, declaration.Object{Kind: declaration.Secret, Name: key.name}, synced.Get("spec", "annotations"))
}

// makerOf takes a key with no namespace for all of them, since namespaces' labels are not known.
func (m *migration) makerOf(key secretKey) *manifest.Object {
	if key.namespace == "" {
		return m.namesakes[key.name]
	}
	return cmp.Or(m.synced[key], m.synced[secretKey{name: key.name}])
}

func (c *conversion) emitOnce(key secretKey, kind string, node manifest.Node) {
	if other := c.makerOf(key); other != nil {
		if other.Group() != v1alpha1.GroupVersion.Group || c.Kind != "SealedSecret" { // That one stays beside its SyncedSecret.
			c.fail(c.Node, "the %s at %s:%d makes the Secret %s too, and keyferry gives a Secret one maker: merge the two", other.Kind, other.File, other.Line, key.name)
		}
		return
	}
	c.note(`a Secret that exists is taken over only once it has the annotation %s: "true", and then outlives its SyncedSecret unless you set onDelete: Delete`,
		v1alpha1.AdoptAnnotation)
	if c.emit(node, kind, key.name) {
		c.claim(key, node)
	}
}
