// Package recipe turns the spec of a SyncedSecret into a Secret's data. It does no I/O.
package recipe

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

// maxKeyNames bounds the length of all keys' names together, since an annotation lists them.
const maxKeyNames = 48 << 10

// A Recipe is a spec, parsed. It never changes.
type Recipe struct {
	Type                corev1.SecretType
	Labels, Annotations map[string]string
	References          []expr.Reference
	// set has dataFrom as its EnvFrom, and data as its Env.
	set      declaration.Set
	literals map[string]string
}

// Parse reports the first mistake in a spec that can be seen without reading anything.
func Parse(spec *v1alpha1.SyncedSecretSpec) (*Recipe, error) {
	r := &Recipe{Type: cmp.Or(spec.Type, corev1.SecretTypeOpaque), Labels: spec.Labels, Annotations: spec.Annotations, literals: spec.Literals}
	if r.Type == corev1.SecretTypeServiceAccountToken || r.Type == corev1.SecretTypeBootstrapToken {
		return nil, errors.New("type: keyferry makes no token Secret: use another type")
	}
	for i, text := range spec.DataFrom {
		place := declaration.Place{Annotation: "dataFrom", Entry: fmt.Sprintf("entry %d", i+1)}
		ref, err := expr.ParseBulk(string(text))
		if err != nil {
			return nil, place.Wrap(err)
		}
		r.set.EnvFrom = append(r.set.EnvFrom, declaration.Import{Place: place, Reference: ref})
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Data)) {
		place := declaration.Place{Annotation: "data", Entry: key}
		value, err := expr.ParseValue(string(spec.Data[key]))
		if _, twice := spec.Literals[key]; twice {
			err = errors.New("it is under literals too: keep one")
		}
		if err := cmp.Or(checkKey(key, renameIt), err); err != nil {
			return nil, place.Wrap(err)
		}
		r.set.Env = append(r.set.Env, declaration.Entry{Place: place, Name: key, Value: value})
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Literals)) {
		if err := checkKey(key, renameIt); err != nil {
			return nil, fmt.Errorf("literals: %w", err)
		}
	}
	for _, use := range r.Uses() {
		r.References = append(r.References, use.Reference)
	}
	if count := len(r.References); count > declaration.MaxReferences {
		return nil, fmt.Errorf("there are %d references, over the limit of %d: use dataFrom to take many fields at once", count, declaration.MaxReferences)
	}
	return r, cmp.Or(declaration.CheckPairs(r.Uses()), checkMetadata(spec))
}

const renameIt = "give it another name"

func checkKey(key, fix string) error {
	if len(validation.IsConfigMapKey(key)) > 0 {
		return fmt.Errorf("%.100q cannot be a Secret's key, which is at most 253 letters, digits, -, _ and dots: %s", key, fix)
	}
	return nil
}

func checkMetadata(spec *v1alpha1.SyncedSecretSpec) error {
	problems := slices.Concat(metavalidation.ValidateLabels(spec.Labels, field.NewPath("labels")),
		apivalidation.ValidateAnnotations(spec.Annotations, field.NewPath("annotations")))
	for _, key := range slices.Concat(slices.Collect(maps.Keys(spec.Labels)), slices.Collect(maps.Keys(spec.Annotations))) {
		if strings.HasPrefix(key, v1alpha1.StatusPrefix) {
			problems = append(problems, field.Forbidden(field.NewPath(key), "keyferry writes this itself: remove it"))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	// Always the same one, or the status would never rest.
	return slices.MinFunc(problems, func(a, b *field.Error) int { return strings.Compare(a.Error(), b.Error()) })
}

// Uses returns every reference with its place.
func (r *Recipe) Uses() []declaration.Import { return r.set.Uses() }

// Data is a Secret's keys, and the references that each came from.
type Data struct {
	Values  map[string][]byte
	Origins map[string][]expr.Reference
}

// Build computes every key, or none.
func (r *Recipe) Build(snapshot *resolve.Snapshot) (Data, error) {
	data, err := r.Collect(snapshot)
	if err != nil {
		return Data{}, err
	}
	return data, cmp.Or(snapshot.CheckPairs(), r.check(data.Values))
}

// Collect is Build, without asking whether the API server would take the result.
func (r *Recipe) Collect(snapshot resolve.Values) (Data, error) {
	data := Data{map[string][]byte{}, map[string][]expr.Reference{}}
	for _, entry := range r.set.EnvFrom {
		fields, err := snapshot.Import(entry.Reference)
		if err != nil {
			return Data{}, entry.Wrap(err)
		}
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if err := checkKey(key, expr.KeyFix(key)); err != nil {
				return Data{}, entry.Wrap(err)
			}
			data.Values[key], data.Origins[key] = fields[key], []expr.Reference{entry.Reference}
		}
	}
	for _, entry := range r.set.Env {
		content, present, err := snapshot.Value(entry.Value)
		if err != nil {
			return Data{}, entry.Wrap(err)
		}
		if present {
			data.Values[entry.Name], data.Origins[entry.Name] = content, entry.Value.References
		}
	}
	for key, text := range r.literals {
		data.Values[key], data.Origins[key] = []byte(text), nil
	}
	return data, nil
}

func (r *Recipe) check(values map[string][]byte) error {
	names, size := 0, 0
	for key, content := range values {
		names, size = names+len(key)+3, size+len(content)
	}
	if size > corev1.MaxSecretSize || names > maxKeyNames {
		return fmt.Errorf("a Secret holds at most %d bytes, under keys whose names come to %d: split it", corev1.MaxSecretSize, maxKeyNames)
	}
	// The API server's own refusal would quote a piece of the value.
	key := map[corev1.SecretType]string{
		corev1.SecretTypeDockerConfigJson: corev1.DockerConfigJsonKey, corev1.SecretTypeDockercfg: corev1.DockerConfigKey,
	}[r.Type]
	if key != "" && json.Unmarshal(values[key], new(map[string]json.RawMessage)) != nil {
		return fmt.Errorf("a Secret of the type %s needs a JSON object under the key %s: correct data, or the stored value", r.Type, key)
	}
	return nil
}

// SecretOf names the secret or folder that a reference reads, at its pinned version if it has one.
func SecretOf(ref expr.Reference) string { return ref.Whole().String() }

// Versions maps each secret that the recipe reads, as SecretOf names it, to the store's version of it.
func (r *Recipe) Versions(snapshot *resolve.Snapshot) map[string]string {
	versions := map[string]string{}
	for _, ref := range r.References {
		if version := snapshot.VersionOf(ref); version != "" {
			versions[SecretOf(ref)] = version
		}
	}
	return versions
}
