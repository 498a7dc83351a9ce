package migrate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// secretMetadata is what the other tools put on their Secrets.
type secretMetadata struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// An entry that ends in / is a prefix.
var (
	// bookkeeping is what kubectl and the other tools keep for themselves.
	bookkeeping = []string{corev1.LastAppliedConfigAnnotation, "sealedsecrets.bitnami.com/", "reconcile.external-secrets.io/", "operator.1password.io/"}
	// applierMarks say which tool applied an object. Such a tool prunes what has its mark and no owner, and is not in Git.
	applierMarks = []string{
		"app.kubernetes.io/instance", "argocd.argoproj.io/instance", "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/installation-id",
		"kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace", "helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace",
		"meta.helm.sh/", "applyset.kubernetes.io/", "config.k8s.io/owning-inventory", "kapp.k14s.io/app", "kapp.k14s.io/association", "kapp.k14s.io/identity",
		"objectset.rio.cattle.io/", "configmanagement.gke.io/", "configsync.gke.io/",
	}
)

func isAmong(keys []string, key string) bool {
	prefix, _, _ := strings.Cut(key, "/")
	return slices.Contains(keys, key) || slices.Contains(keys, prefix+"/")
}

// carried returns the labels and annotations that go on to a new object.
func (c *conversion) carried(old secretMetadata) secretMetadata {
	kept := secretMetadata{maps.Clone(old.Labels), maps.Clone(old.Annotations)}
	maps.DeleteFunc(kept.Annotations, func(key, _ string) bool { return isAmong(bookkeeping, key) })
	for _, texts := range []map[string]string{kept.Labels, kept.Annotations} {
		for key := range texts {
			if isAmong(applierMarks, key) {
				c.note("%.100s is left out, since a GitOps tool may prune a Secret that has it and no owner: remove it from each Secret before you hand that over", key)
				delete(texts, key)
			}
		}
	}
	return kept
}

func (c *conversion) ownMetadata() secretMetadata {
	return secretMetadata{c.Get("metadata", "labels").Texts(), c.Get("metadata", "annotations").Texts()}
}

// metadata is for an object that takes this one's place.
func (c *conversion) metadata(name, namespace string) metav1.ObjectMeta {
	own := c.carried(c.ownMetadata())
	return metav1.ObjectMeta{Name: name, Namespace: namespace, Labels: own.Labels, Annotations: own.Annotations}
}
