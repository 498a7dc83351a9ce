package status

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/cluster"
)

// keptOfName is how much of a workload's name is sure to be at the start of its pods' names.
const keptOfName = 52

func (s *survey) readWorkloads(ctx context.Context) error {
	err := cluster.Each(ctx, s.Cluster, func(page *v1alpha1.WorkloadStatusList) {
		for _, object := range page.Items {
			item, verdict := s.add(ID(object.Workload)), object.Status
			item.State, item.Reason, item.Why, item.Until, item.Trial = verdict.State, verdict.Reason, verdict.Message, verdict.Until, verdict.Trial
			item.Pods, item.Uses, item.UsesMore, item.Objects = verdict.Pods, verdict.Uses, verdict.UsesMore, verdict.Objects
			item.IsWorkload, item.Releasable, item.Pod = true, verdict.Releasable, verdict.Pod
			for _, use := range verdict.Uses {
				if item.EndTime == nil || use.EndTime.Before(item.EndTime) {
					item.EndTime = use.EndTime
				}
			}
		}
	}, client.InNamespace(s.Namespace))
	if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return err
	}
	// A tenant is forbidden a kind that does not exist, so only discovery can tell.
	served, failed := s.Clientset.Discovery().ServerResourcesForGroupVersion(v1alpha1.GroupVersion.String())
	if failed == nil && !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == "WorkloadStatus" }) {
		return errors.New("the cluster has no WorkloadStatus kind, as with keyferry 0.1.0: upgrade the chart and its CRDs, or use the command line of 0.1.0")
	}
	return err
}

// readPod finds the workload of a pod that the query names.
func (s *survey) readPod(ctx context.Context) error {
	if s.Name.Name == "" || !s.Name.AllowsKind("Pod") || len(s.podWorkloads) > 0 {
		return nil
	}
	namespaces := sets.New[string]()
	for id, item := range s.items {
		if item.IsWorkload && (s.Namespace != "" || strings.HasPrefix(s.Name.Name, id.Name[:min(len(id.Name), keptOfName)])) {
			namespaces.Insert(id.Namespace)
		}
	}
	for namespace := range namespaces {
		if err := s.followOwners(ctx, ID{"v1", "Pod", namespace, s.Name.Name}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (s *survey) followOwners(ctx context.Context, id ID) error {
	for seen := sets.New[ID](); s.items[id] == nil; {
		resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(id.APIVersion, id.Kind))
		object, err := s.Metadata.Resource(resource).Namespace(id.Namespace).Get(ctx, id.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		owner := metav1.GetControllerOfNoCopy(object)
		if owner == nil || seen.Has(id) {
			return nil
		}
		seen.Insert(id)
		id = ID{owner.APIVersion, owner.Kind, id.Namespace, owner.Name}
	}
	s.podWorkloads = append(s.podWorkloads, id)
	return nil
}
