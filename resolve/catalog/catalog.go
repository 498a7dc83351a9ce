// Package catalog keeps a Resolver in step with the cluster's sources, credentials and namespaces.
package catalog

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve"
)

// A Catalog is a Resolver and the caches that feed it.
type Catalog struct {
	*resolve.Resolver
	kube.Caches
	Sources    *kube.Informer[*v1alpha1.SecretSource]
	Namespaces *kube.Informer[*corev1.Namespace]

	sourceChanged atomic.Pointer[func(name string)]
}

// New returns a catalog that fills once it runs. Watches of credentials end with ctx.
// Its Memory is for all that the process keeps for namespaces.
func New(ctx context.Context, cluster *kube.Cluster, vaultTokenFile string, watchdog *health.Watchdog) *Catalog {
	c := &Catalog{
		Resolver:   &resolve.Resolver{Stores: stores.For, Watchdog: watchdog, Memory: fair.NewPool(fair.MemoryLimit() / 5 * 2)},
		Sources:    kube.Inform(cluster, &v1alpha1.SecretSource{}, &v1alpha1.SecretSourceList{}),
		Namespaces: kube.Inform(cluster, &corev1.Namespace{}, &corev1.NamespaceList{}),
	}
	c.Caches = kube.Caches{c.Sources, c.Namespaces}
	c.Environment = stores.Environment{
		VaultTokenFile: vaultTokenFile, Cluster: cluster,
		Credentials: cluster.Credentials(ctx, func(secret string) {
			for _, source := range c.CredentialsChanged(secret) {
				c.announce(source)
			}
		}),
	}
	c.Sources.OnChange(func(before, after *v1alpha1.SecretSource) {
		if after == nil {
			c.DeleteSource(before.Name)
			c.announce(before.Name)
		} else if before == nil || before.Generation != after.Generation || before.UID != after.UID {
			c.SetSource(after.Name, after.Spec)
			c.announce(after.Name)
		}
		if before != nil && after != nil && before.Annotations[v1alpha1.RefreshAnnotation] != after.Annotations[v1alpha1.RefreshAnnotation] {
			c.Refresh(after.Name)
			c.announce(after.Name)
		}
	})
	return c
}

// OnSource calls changed, in place of any earlier function, once a source's new spec, credentials or refresh is in effect, or it is gone.
func (c *Catalog) OnSource(changed func(name string)) { c.sourceChanged.Store(&changed) }

func (c *Catalog) announce(source string) {
	if changed := c.sourceChanged.Load(); changed != nil {
		(*changed)(source)
	}
}

// Caller describes a pod to the access rules.
func (c *Catalog) Caller(namespace, serviceAccount string) (resolve.Caller, error) {
	found := c.Namespaces.Get("", namespace)
	if found == nil {
		// Having no labels is not the same: a selector may ask for a label's absence.
		return resolve.Caller{}, providers.Errorf(providers.Unavailable, "keyferry has not yet seen the namespace %q", namespace)
	}
	return resolve.Caller{Namespace: namespace, Labels: found.Labels, ServiceAccount: serviceAccount}, nil
}
