package status

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/cluster"
	"github.com/keyferry/keyferry/reconciler/recipe"
)

const (
	sourceKind        = "SecretSource"
	syncedKind        = "SyncedSecret"
	clusterSyncedKind = "ClusterSyncedSecret"
)

func ownID(kind, namespace, name string) ID {
	return ID{v1alpha1.GroupVersion.String(), kind, namespace, name}
}

// addOwn adds one of keyferry's objects, as its Ready condition has it.
func (s *survey) addOwn(kind string, object metav1.Object, conditions []metav1.Condition) *Item {
	item := s.add(ownID(kind, object.GetNamespace(), object.GetName()))
	switch item.Why = cluster.Problem(object, conditions); item.Why {
	case "":
		item.State = v1alpha1.Current
	case cluster.NotSeen:
		item.State = v1alpha1.Waiting
	default:
		item.State, item.Reason = v1alpha1.Failing, meta.FindStatusCondition(conditions, v1alpha1.Ready).Reason
	}
	return item
}

func (s *survey) addSynced(kind string, object metav1.Object, spec *v1alpha1.SyncedSecretSpec, status *v1alpha1.SyncedSecretStatus) *Item {
	item := s.addOwn(kind, object, status.Conditions)
	item.Version, item.EndTime = status.Version, status.EndTime
	if parsed, err := recipe.Parse(spec); err == nil { // Otherwise its status says why.
		for _, use := range parsed.Uses() {
			if text := use.Reference.String(); !slices.ContainsFunc(item.Uses, func(u v1alpha1.Use) bool { return u.Reference == text }) {
				item.Uses = append(item.Uses, v1alpha1.Use{Reference: text})
			}
		}
	}
	return item
}

func (s *survey) readSources(ctx context.Context) error {
	return cluster.Each(ctx, s.Cluster, func(page *v1alpha1.SecretSourceList) {
		for _, source := range page.Items {
			s.addOwn(sourceKind, &source, source.Status.Conditions)
		}
	})
}

func (s *survey) readSyncedSecrets(ctx context.Context) error {
	return cluster.Each(ctx, s.Cluster, func(page *v1alpha1.SyncedSecretList) {
		for _, object := range page.Items {
			s.addSynced(syncedKind, &object, &object.Spec, &object.Status)
		}
	}, client.InNamespace(s.Namespace))
}

func (s *survey) readClusterSyncedSecrets(ctx context.Context) error {
	found := false
	err := cluster.Each(ctx, s.Cluster, func(page *v1alpha1.ClusterSyncedSecretList) {
		for _, object := range page.Items {
			item := s.addSynced(clusterSyncedKind, &object, &object.Spec.SyncedSecretSpec, &object.Status)
			item.selector, _ = metav1.LabelSelectorAsSelector(&object.Spec.NamespaceSelector) // Otherwise its status says why.
			found = true
		}
	})
	if s.seesClusterSecrets = err == nil; err != nil || !found {
		return err
	}
	s.labels = map[string]labels.Set{}
	return cluster.Each(ctx, s.Cluster, func(page *corev1.NamespaceList) {
		for _, namespace := range page.Items {
			s.labels[namespace.Name] = namespace.Labels
		}
	})
}

// secretIn returns what asks for a Secret, or else the kept Secret, or nil.
func (s *survey) secretIn(namespace, name string) *Item {
	if own := s.items[ownID(syncedKind, namespace, name)]; own != nil {
		return own
	}
	shared := s.items[ownID(clusterSyncedKind, "", name)]
	if known, found := s.labels[namespace]; shared != nil && (shared.selector == nil || !found || shared.selector.Matches(known)) {
		return shared
	}
	return s.items[ID{"v1", "Secret", namespace, name}]
}

// readKeptSecrets asks for metadata alone, so that no value comes near.
func (s *survey) readKeptSecrets(ctx context.Context) error {
	return cluster.EachOf(ctx, s.Cluster, func() *metav1.PartialObjectMetadataList {
		return &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "SecretList"}}
	}, func(page *metav1.PartialObjectMetadataList) {
		for _, secret := range page.Items {
			kind := secret.Labels[v1alpha1.SyncedByLabel]
			if s.secretIn(secret.Namespace, secret.Name) == nil && (kind == syncedKind || s.seesClusterSecrets) {
				item := s.add(ID{"v1", "Secret", secret.Namespace, secret.Name})
				item.State, item.Why = Kept, "no "+kind+" asks for it any more, so it will not change: delete it once nothing uses it"
			}
		}
	}, client.InNamespace(s.Namespace), client.HasLabels{v1alpha1.SyncedByLabel})
}
