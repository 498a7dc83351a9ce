package check

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
	"github.com/keyferry/keyferry/webhook"
)

// A world is as much of a cluster as the manifests describe.
type world struct {
	sources    map[string]*givenSource
	namespaces map[string]*givenNamespace
	// broken sources have been reported, so their users are not.
	broken map[string]bool
	limits map[string][]corev1.LimitRangeItem
	// exact has the sources as written. The others give the benefit of the doubt to a
	// namespace whose labels, or whose very name, the manifests do not give.
	exact, anyLabels, anyName resolve.Resolver
}

type givenSource struct {
	file string
	line int
	spec [sha256.Size]byte
}

type givenNamespace struct{ labels, annotations map[string]string }

func newWorld() *world {
	w := &world{
		sources: map[string]*givenSource{}, namespaces: map[string]*givenNamespace{},
		broken: map[string]bool{}, limits: map[string][]corev1.LimitRangeItem{},
	}
	w.exact.Stores, w.anyLabels.Stores, w.anyName.Stores = stores.For, stores.For, stores.For
	return w
}

func (w *world) hasSources() bool { return len(w.sources) > 0 }

func (w *world) addSource(name string, spec v1alpha1.SecretSourceSpec) error {
	anyLabels, anyName := spec.DeepCopy(), spec.DeepCopy()
	for i := range spec.Access {
		anyLabels.Access[i].NamespaceSelector = &metav1.LabelSelector{}
		anyName.Access[i] = ForAnyNamespace(spec.Access[i])
	}
	w.anyLabels.SetSource(name, *anyLabels)
	w.anyName.SetSource(name, *anyName)
	return w.exact.SetSource(name, spec).Err
}

// ForAnyNamespace widens a rule so that every namespace has what it gives to any.
func ForAnyNamespace(rule v1alpha1.AccessRule) v1alpha1.AccessRule {
	rule.Namespaces, rule.NamespaceSelector, rule.Paths = []string{"*"}, nil, slices.Clone(rule.Paths)
	for i, path := range rule.Paths {
		rule.Paths[i] = strings.ReplaceAll(path, "{namespace}", "*")
	}
	if rule.Identity == v1alpha1.WorkloadIdentity {
		rule.Roles = append(slices.Clone(rule.Roles), rule.Role)
		for i, role := range rule.Roles {
			rule.Roles[i] = strings.ReplaceAll(role, "{namespace}", "*")
		}
	}
	return rule
}

func (w *world) addLimits(namespace string, limitRange *manifest.Object) {
	var spec corev1.LimitRangeSpec
	if _, err := manifest.Decode(limitRange.Get("spec"), &spec); err == nil {
		w.limits[namespace] = append(w.limits[namespace], spec.Limits...)
	}
}

func (w *world) addNamespace(object *manifest.Object) {
	annotations := object.Get("metadata", "annotations").Texts()
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	w.namespaces[object.Name] = &givenNamespace{object.Get("metadata", "labels").Texts(), annotations}
}

func (w *world) namespace(name string) *givenNamespace {
	return cmp.Or(w.namespaces[name], &givenNamespace{})
}

func (w *world) surroundings(namespace string) webhook.Surroundings {
	return webhook.Surroundings{NamespaceAnnotations: w.namespace(namespace).annotations, Limits: w.limits[namespace], Audience: w.exact.Audience}
}

func (w *world) labels(namespace string) labels.Set {
	return labels.Merge(w.namespace(namespace).labels, labels.Set{corev1.LabelMetadataName: namespace})
}

// selected returns the namespaces that a selector matches, of those that it or the manifests name.
func (w *world) selected(written *metav1.LabelSelector) ([]string, error) {
	selector, err := metav1.LabelSelectorAsSelector(written)
	if err != nil {
		return nil, err
	}
	names := slices.Collect(maps.Keys(w.namespaces))
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		if requirement.Key() == corev1.LabelMetadataName {
			names = append(names, requirement.ValuesUnsorted()...)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !selector.Matches(w.labels(name)) }), nil
}

// checkAccess reports each reference once, for the first namespace that may not have it. The caller is yet to be given one.
func (in *inspection) checkAccess(namespaces []string, caller resolve.Caller, uses []declaration.Import, locate func(string) manifest.Node) {
	for _, use := range uses {
		if !in.world.hasSources() || in.world.broken[use.Reference.Source] {
			continue
		}
		if severity, err := in.authorize(namespaces, caller, use.Reference); err != nil {
			message := use.Wrap(fmt.Errorf("%s: %w", use.Reference.Whole(), err)).Error()
			in.findings = append(in.findings, in.Finding(severity, locate(message), message))
		}
	}
}

func (in *inspection) authorize(namespaces []string, caller resolve.Caller, ref expr.Reference) (manifest.Severity, error) {
	w := in.world
	if w.sources[ref.Source] == nil {
		return manifest.Error, fmt.Errorf("there is no SecretSource %q among these manifests: correct the name, or add its file with -f", ref.Source)
	}
	if len(namespaces) == 0 {
		caller.Namespace = "any"
		err := w.anyName.Authorize(caller, ref)
		if errors.Is(err, resolve.ErrNoRule) {
			err = fmt.Errorf("no access rule of the SecretSource %q allows this path to any namespace: correct the path, or ask an administrator for a rule", ref.Source)
		}
		return manifest.Error, err
	}
	var doubt error
	for _, namespace := range namespaces {
		caller.Namespace, caller.Labels = namespace, w.labels(namespace)
		err := w.exact.Authorize(caller, ref)
		switch {
		case err == nil:
		case w.namespaces[namespace] == nil && w.anyLabels.Authorize(caller, ref) == nil:
			doubt = fmt.Errorf("access depends on the labels of the namespace %q: add its manifest with -f", namespace)
		case providers.ClassOf(err) == providers.Denied && in.Namespace+in.DefaultNamespace == "" && in.Kind != "ClusterSyncedSecret":
			return manifest.Error, fmt.Errorf("%w (the manifest names no namespace: give it with -n)", err)
		default:
			return manifest.Error, err
		}
	}
	return manifest.Warning, doubt
}
