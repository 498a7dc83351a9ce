package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An Informer caches objects as values of type T, which callers share and must not change.
type Informer[T metav1.Object] struct {
	informer cache.SharedIndexInformer
	source   *listWatch
	handlers []cache.ResourceEventHandlerRegistration
}

// Inform caches whole objects of the example's kind. list is an empty list of that kind.
func Inform[T client.Object](cluster *Cluster, example T, list client.ObjectList, options ...client.ListOption) *Informer[T] {
	return InformAs(cluster, example, list, func(object T) T {
		object.SetManagedFields(nil)
		return object
	}, options...)
}

// InformAs keeps only what slim makes of each object.
func InformAs[O client.Object, T metav1.Object](cluster *Cluster, example O, list client.ObjectList, slim func(O) T, options ...client.ListOption) *Informer[T] {
	source := &listWatch{client: cluster.WithWatch, empty: list, options: options, kind: kindOf(example)}
	source.slim = func(item runtime.Object) metav1.Object {
		object, _ := item.(O)
		return slim(object)
	}
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{ListWithContextFunc: source.list, WatchFuncWithContext: source.watch},
		example, 0, cache.Indexers{})
	utilruntime.Must(informer.SetTransform(func(item any) (any, error) {
		switch item := item.(type) {
		case slimmed:
			return item.Object, nil
		case O:
			return slim(item), nil
		default:
			return item, nil
		}
	}))
	return &Informer[T]{informer: informer, source: source}
}

// InformOne caches the one object with this name. namespace is empty for a cluster-scoped kind.
func InformOne[T client.Object](cluster *Cluster, example T, list client.ObjectList, namespace, name string) *Informer[T] {
	return Inform(cluster, example, list, client.InNamespace(namespace), client.MatchingFields{"metadata.name": name})
}

func kindOf(example client.Object) string {
	if kinds, _, err := Scheme.ObjectKinds(example); err == nil {
		return kinds[0].Kind
	}
	return example.GetObjectKind().GroupVersionKind().Kind
}

// Optional marks a kind whose CRD need not exist. Its absence then counts as having no objects.
func (i *Informer[T]) Optional() *Informer[T] {
	i.source.optional = true
	return i
}

// A Change is one object's step from Before, which is nil if it is new, to After, which is nil if it is gone.
type Change[T metav1.Object] struct {
	Before, After T
	// Listed is set when the object was merely there already.
	Listed bool
}

// Each yields the states that are not nil.
func (c Change[T]) Each(yield func(T) bool) {
	for _, object := range []T{c.Before, c.After} {
		if metav1.Object(object) != metav1.Object(typed[T](nil)) && !yield(object) {
			return
		}
	}
}

// Object returns the last state.
func (c Change[T]) Object() (last T) {
	for object := range c.Each {
		last = object
	}
	return last
}

// OnChange calls handle, from one goroutine, for every change. before is nil for a new object and after for a deleted one.
// Call it before Run.
func (i *Informer[T]) OnChange(handle func(before, after T)) {
	i.handlers = append(i.handlers, i.register(func(change Change[T]) { handle(change.Before, change.After) }))
}

// Follow calls handle, from one goroutine, for every object there is and then for every change, until ctx ends.
// It returns once it has been through those that there are.
func (i *Informer[T]) Follow(ctx context.Context, handle func(Change[T])) {
	if registration := i.register(handle); registration != nil {
		context.AfterFunc(ctx, func() { _ = i.informer.RemoveEventHandler(registration) })
		// While the API server is away, it is not known whether the kind is absent.
		_ = wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) {
			return registration.HasSynced() || i.source.absent(), nil
		})
	}
}

// register returns nil once the informer has stopped.
func (i *Informer[T]) register(handle func(Change[T])) cache.ResourceEventHandlerRegistration {
	registration, _ := i.informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(item any, listed bool) { handle(Change[T]{After: typed[T](item), Listed: listed}) },
		UpdateFunc: func(before, after any) { handle(Change[T]{Before: typed[T](before), After: typed[T](after)}) },
		DeleteFunc: func(item any) { handle(Change[T]{Before: typed[T](item)}) },
	})
	return registration
}

func typed[T metav1.Object](item any) T {
	if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
		item = missed.Obj
	}
	object, _ := item.(T)
	return object
}

// Index returns a look-up of objects by the keys that keysOf gives them. Call it before Run.
func (i *Informer[T]) Index(keysOf func(T) []string) func(key string) []T {
	name := fmt.Sprint(len(i.informer.GetIndexer().GetIndexers()))
	utilruntime.Must(i.informer.AddIndexers(cache.Indexers{name: func(item any) ([]string, error) { return keysOf(typed[T](item)), nil }}))
	return func(key string) []T {
		items, err := i.informer.GetIndexer().ByIndex(name, key)
		utilruntime.Must(err)
		return allTyped[T](items)
	}
}

func allTyped[T metav1.Object](items []any) []T {
	objects := make([]T, len(items))
	for n, item := range items {
		objects[n] = typed[T](item)
	}
	return objects
}

// Get returns nil if there is no such object.
func (i *Informer[T]) Get(namespace, name string) T {
	item, _, _ := i.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	return typed[T](item)
}

// List returns every object, in no order.
func (i *Informer[T]) List() []T { return allTyped[T](i.informer.GetStore().List()) }

// Run keeps the cache current until ctx ends.
func (i *Informer[T]) Run(ctx context.Context) { i.informer.RunWithContext(ctx) }

// Synced says why the first listing has not yet reached every handler, or why changes may now be going unseen.
func (i *Informer[T]) Synced() error {
	synced := i.informer.HasSynced() && i.source.watching.Load()
	for _, handler := range i.handlers {
		synced = synced && handler.HasSynced()
	}
	if synced || i.source.absent() {
		return nil
	}
	if failure := i.source.failure.Load(); failure != nil {
		return *failure
	}
	return errors.New("still listing " + i.source.kind + " objects")
}

// A Cache is an informer of any type, or a group of them.
type Cache interface {
	Run(ctx context.Context)
	Synced() error
}

// Caches is a group that runs and syncs as one.
type Caches []Cache

// Run returns when ctx ends.
func (m Caches) Run(ctx context.Context) {
	for _, one := range m {
		go one.Run(ctx)
	}
	<-ctx.Done()
}

// Synced returns the first reason to wait.
func (m Caches) Synced() error {
	for _, one := range m {
		if err := one.Synced(); err != nil {
			return err
		}
	}
	return nil
}
