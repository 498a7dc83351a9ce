package delivery

import (
	"cmp"
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/internal/wake"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/catalog"
)

// A pod is what delivery keeps of one. It holds no annotation, since those can be edited.
type pod struct {
	kube.Meta
	serviceAccount string
	injection      *payload.Injection
	// images are those of the containers that run their image's command.
	images map[string]containerImage
	node   string
	// running is set from when it has its secrets until it ends.
	running bool
	seen    time.Time
	// reload is the digest of the files that the reconciler lets its sidecar take. held is set while a failed trial keeps it from any.
	reload string
	held   bool
	// tokens is set only in a call's own copy.
	tokens storeTokens
}

func (p *pod) reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID}
}

// Pods caches the injected pods, and keeps a recent copy of what the running ones
// use, so that their replacements can start during an outage whichever replica they ask.
type Pods struct {
	cluster  *kube.Cluster
	catalog  *catalog.Catalog
	informer *kube.Informer[*pod]
	// firstSeen maps the UID of each pod in the cache to a time.Time.
	firstSeen sync.Map
	// sidecars maps the UID of each pod whose sidecar is waiting to a wake.Signal.
	sidecars sync.Map
	queue    workqueue.TypedInterface[types.NamespacedName]
}

func newPods(cluster *kube.Cluster, sources *catalog.Catalog) *Pods {
	p := &Pods{cluster: cluster, catalog: sources, queue: workqueue.NewTyped[types.NamespacedName]()}
	p.informer = kube.InformAs(cluster, &corev1.Pod{}, &corev1.PodList{}, func(full *corev1.Pod) *pod {
		slim := slimPod(full)
		first, _ := p.firstSeen.LoadOrStore(full.UID, slim.seen)
		slim.seen, _ = first.(time.Time)
		return slim
	}, client.MatchingLabels{declaration.InjectedLabel: "true"})
	p.informer.OnChange(func(before, after *pod) {
		replaced := before != nil && (after == nil || before.UID != after.UID)
		if replaced {
			p.firstSeen.Delete(before.UID)
		}
		if after != nil && after.reload != "" && (before == nil || before.reload != after.reload) {
			p.wakeSidecar(after.UID)
		}
		if changed := cmp.Or(after, before); replaced || before == nil || before.running != after.running {
			p.queue.Add(types.NamespacedName{Namespace: changed.Namespace, Name: changed.Name})
		}
	})
	return p
}

func (p *Pods) wakeSidecar(pod types.UID) {
	waiting, _ := p.sidecars.Load(pod)
	signal, _ := waiting.(wake.Signal)
	signal.Send()
}

func slimPod(full *corev1.Pod) *pod {
	slim := &pod{
		Meta: *kube.Identity(full), serviceAccount: full.Spec.ServiceAccountName,
		injection: payload.InjectionOf(full), images: imagesOf(full), node: full.Spec.NodeName, seen: time.Now(),
	}
	for _, condition := range full.Status.Conditions {
		if condition.Type == v1alpha1.ReloadCondition {
			slim.reload = condition.Message
		}
		slim.held = slim.held || condition.Type == v1alpha1.CurrentCondition && condition.Reason == v1alpha1.ReasonHeld
	}
	slim.running = slim.injection != nil && slim.injection.Receipt != "" && !kube.HasEnded(full)
	return slim
}

// find returns nil if there is no such pod. It asks the API server only when the cache lacks it.
func (p *Pods) find(ctx context.Context, namespace, name string, uid types.UID) (*pod, error) {
	if found := p.informer.Get(namespace, name); found != nil && found.UID == uid {
		return found, nil
	}
	return p.fetch(ctx, namespace, name, uid)
}

// fetch is find without the cache.
func (p *Pods) fetch(ctx context.Context, namespace, name string, uid types.UID) (found *pod, err error) {
	var full corev1.Pod
	switch err := p.cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &full); {
	case err == nil && full.UID == uid:
		found = slimPod(&full)
	case err != nil && !apierrors.IsNotFound(err):
		return nil, providers.Errorf(providers.Unavailable, "keyferry cannot get the pod from the API server: %v", err)
	}
	return found, nil
}

func (p *Pods) need(caller *pod, plan *payload.Plan) (resolve.Need, error) {
	who, err := p.catalog.Caller(caller.Namespace, caller.serviceAccount)
	who.CheckToken = caller.tokens.check
	return resolve.Need{Caller: who, References: plan.References()}, err
}

// Synced says why the cache is not yet complete.
func (p *Pods) Synced() error { return p.informer.Synced() }

// Run works until ctx ends.
func (p *Pods) Run(ctx context.Context) {
	go p.informer.Run(ctx)
	context.AfterFunc(ctx, p.queue.ShutDown)
	if kube.Await(ctx, p.catalog.Synced) != nil {
		return
	}
	standbys := map[types.NamespacedName]*standby{}
	for {
		name, stopped := p.queue.Get()
		if stopped {
			return
		}
		running := p.informer.Get(name.Namespace, name.Name)
		if known := standbys[name]; known != nil && (running == nil || !running.running || running.UID != known.pod) {
			known.watch.Close()
			delete(standbys, name)
		}
		if running != nil && running.running {
			if standbys[name] == nil {
				standbys[name] = &standby{pod: running.UID, since: time.Now(), watch: p.catalog.NewWatch(func() { p.queue.Add(name) })}
			}
			p.keepAtHand(running, standbys[name])
		}
		p.queue.Done(name)
	}
}
