package secretsync

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler/recipe"
)

// A key names a Secret or its owner. That of a ClusterSyncedSecret has no namespace.
type key = types.NamespacedName

// An owner is a SyncedSecret or a ClusterSyncedSecret, parsed.
type owner struct {
	kube.Meta
	// recipe is nil if the spec is invalid.
	recipe  *recipe.Recipe
	invalid error
	// selector is nil for a SyncedSecret, and for one that is invalid.
	selector       labels.Selector
	deletes        bool
	serviceAccount string
	refresh        string
	status         v1alpha1.SyncedSecretStatus
}

func newOwner(object client.Object, spec *v1alpha1.SyncedSecretSpec, status v1alpha1.SyncedSecretStatus) *owner {
	o := &owner{
		Meta: *kube.Identity(object), status: status, serviceAccount: spec.ServiceAccountName,
		deletes: spec.OnDelete == v1alpha1.Delete, refresh: object.GetAnnotations()[v1alpha1.RefreshAnnotation],
	}
	o.recipe, o.invalid = recipe.Parse(spec)
	return o
}

func newClusterOwner(object *v1alpha1.ClusterSyncedSecret) *owner {
	o := newOwner(object, &object.Spec.SyncedSecretSpec, object.Status)
	var err error
	if o.selector, err = metav1.LabelSelectorAsSelector(&object.Spec.NamespaceSelector); err != nil {
		o.selector, o.invalid = nil, fmt.Errorf("namespaceSelector: %w", err)
	}
	return o
}

func (o *owner) key() key { return key{Namespace: o.Namespace, Name: o.Name} }

func (o *owner) isClusterWide() bool { return o.Namespace == "" }

func (o *owner) kind() string {
	if o.isClusterWide() {
		return v1alpha1.ClusterSyncedSecretKind
	}
	return v1alpha1.SyncedSecretKind
}

func (o *owner) reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: v1alpha1.GroupVersion.String(), Kind: o.kind(), Namespace: o.Namespace, Name: o.Name, UID: o.UID}
}

// ownerReferences are what the garbage collector acts on, so by default there are none.
func (o *owner) ownerReferences() []metav1.OwnerReference {
	if !o.deletes {
		return nil
	}
	return []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: o.kind(), Name: o.Name, UID: o.UID, Controller: new(true)}}
}

// A request tells one version of what an owner asks for from another.
type request struct {
	uid        types.UID
	generation int64
	refresh    string
	deleted    bool
}

func (o *owner) request() request {
	if o == nil {
		return request{}
	}
	return request{o.UID, o.Generation, o.refresh, o.DeletionTimestamp != nil}
}

// withStatus returns an object for the status subresource, which ignores the spec.
func (o *owner) withStatus(status v1alpha1.SyncedSecretStatus) client.Object {
	if o.isClusterWide() {
		return &v1alpha1.ClusterSyncedSecret{ObjectMeta: o.Meta, Status: status}
	}
	return &v1alpha1.SyncedSecret{ObjectMeta: o.Meta, Status: status}
}

func (o *owner) selects(namespace *corev1.Namespace) bool {
	return o.selector != nil && o.selector.Matches(labels.Set(namespace.Labels))
}
