package webhook

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/resolve/catalog"
)

type cachedCluster struct {
	*catalog.Catalog
	limitRangesIn func(namespace string) []*corev1.LimitRange
	quotasIn      func(namespace string) []*corev1.ResourceQuota
}

// CacheCluster returns the Cluster of a live webhook, and the cache that it needs beside the catalog's.
func CacheCluster(cluster *kube.Cluster, sources *catalog.Catalog) (Cluster, kube.Cache) {
	ranges := kube.Inform(cluster, &corev1.LimitRange{}, &corev1.LimitRangeList{})
	quotas := kube.Inform(cluster, &corev1.ResourceQuota{}, &corev1.ResourceQuotaList{})
	return cachedCluster{sources, ranges.Index(byNamespace), quotas.Index(byNamespace)}, kube.Caches{ranges, quotas}
}

func byNamespace[T metav1.Object](object T) []string { return []string{object.GetNamespace()} }

func (c cachedCluster) Surroundings(namespace string) (around Surroundings) {
	if found := c.Namespaces.Get("", namespace); found != nil {
		around.NamespaceAnnotations = found.Annotations
	}
	for _, limitRange := range c.limitRangesIn(namespace) {
		around.Limits = append(around.Limits, limitRange.Spec.Limits...)
	}
	around.HasQuota = len(c.quotasIn(namespace)) > 0
	around.Audience = c.Audience
	return around
}
