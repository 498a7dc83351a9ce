package secretsync

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	featurestesting "k8s.io/client-go/features/testing"
	events "k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve/catalog"
	"github.com/keyferry/keyferry/resolve/digest"
	"github.com/keyferry/keyferry/resolve/resolvetest"
)

// interval is a source's default refreshInterval.
const interval = time.Minute

var (
	digestKey = digest.Key{Secret: bytes.Repeat([]byte{1}, digest.KeySize)}
	db        = key{Namespace: "payments", Name: "db"}

	errDown   = providers.Errorf(providers.Unavailable, "the store is down")
	errDenied = providers.Errorf(providers.Denied, "the store says no")
)

// A world is an API server and a store in memory, under a clock that only elapse moves. The store's password is "one".
type world struct {
	*testing.T
	memory  int
	cluster *kube.Cluster
	store   *resolvetest.Store
	syncer  *Syncer
	// stop ends the reconciler that is running.
	stop func()
}

func inWorld(t *testing.T, test func(*world)) {
	featurestesting.SetFeatureDuringTest(t, features.WatchListClient, false) // The fake cannot stream a list.
	synctest.Test(t, func(t *testing.T) {
		api := fake.NewClientBuilder().WithScheme(kube.Scheme).WithStatusSubresource(&v1alpha1.SyncedSecret{}).
			WithInterceptorFuncs(interceptor.Funcs{Create: create, Watch: watchSelected}).Build()
		w := &world{T: t, store: &resolvetest.Store{}, cluster: &kube.Cluster{WithWatch: api, Events: &events.FakeRecorder{}, Namespace: "keyferry"}}
		w.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: db.Namespace}})
		w.setPassword("one")
		w.start()
		defer func() { w.stop() }()
		test(w)
	})
}

func create(ctx context.Context, c client.WithWatch, object client.Object, options ...client.CreateOption) error {
	object.SetUID(uuid.NewUUID())
	object.SetCreationTimestamp(metav1.Now())
	return c.Create(ctx, object, options...)
}

// watchSelected applies a label selector, which the fake's watch ignores.
func watchSelected(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) (watch.Interface, error) {
	all, err := c.Watch(ctx, list, options...)
	if err != nil {
		return nil, err
	}
	selector := (&client.ListOptions{}).ApplyOptions(options).LabelSelector
	return watch.Filter(all, func(event watch.Event) (watch.Event, bool) {
		object, _ := event.Object.(client.Object)
		return event, selector == nil || selector.Matches(labels.Set(object.GetLabels()))
	}), nil
}

func elapse(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// start runs a reconciler that knows nothing.
func (w *world) start() {
	ctx, cancel := context.WithCancel(w.Context())
	watchdog := &health.Watchdog{Limit: time.Hour}
	sources := catalog.New(ctx, w.cluster, "", watchdog)
	sources.Stores, sources.Memory = w.store.For, fair.NewPool(cmp.Or(w.memory, 1<<30))
	sources.SetSource("vault", resolvetest.Spec())
	informers := NewInformers(w.cluster, sources, func() digest.Key { return digestKey })
	go kube.Caches{sources, informers}.Run(ctx)
	elapse(time.Second)

	process := work.Process{Cluster: w.cluster, Catalog: sources, Watchdog: watchdog, Audit: audit.NewLog(io.Discard)}
	w.syncer = New(ctx, &work.Term{Process: process, Began: time.Now(), DigestKey: digestKey}, informers)
	w.syncer.Start(ctx)
	go w.syncer.Run(ctx)
	elapse(time.Second)
	w.stop = func() {
		cancel()
		sources.DeleteSource("vault")
		elapse(interval) // Reads in flight run out.
	}
}

func (w *world) setPassword(password string) {
	w.store.SetFields("secret/db", map[string]string{"user": "app", "password": password})
}

func (w *world) create(object client.Object) {
	require.NoError(w, w.cluster.Create(w.Context(), object))
	elapse(time.Second)
}

func (w *world) delete(object client.Object) {
	require.NoError(w, w.cluster.Delete(w.Context(), object))
	elapse(time.Second)
}

func (w *world) edit(change func(*corev1.Secret)) {
	secret := w.secret()
	change(secret)
	require.NoError(w, w.cluster.Update(w.Context(), secret))
	elapse(time.Second)
}

func named() metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: db.Namespace, Name: db.Name} }

func syncedSecret() *v1alpha1.SyncedSecret {
	return &v1alpha1.SyncedSecret{ObjectMeta: named(), Spec: v1alpha1.SyncedSecretSpec{
		Data:   map[string]v1alpha1.Value{"user": "vault:secret/db#user", "password": "vault:secret/db#password"},
		Labels: map[string]string{"team": "payments"}, Annotations: map[string]string{"example.com/owner": "payments"},
	}}
}

// handMade is a Secret that keyferry did not write.
func handMade(password string, annotations map[string]string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: named(), Type: corev1.SecretTypeOpaque, Data: map[string][]byte{"user": []byte("app"), "password": []byte(password)}}
	secret.Annotations = annotations
	return secret
}

func (w *world) secret() *corev1.Secret {
	secret := &corev1.Secret{}
	require.NoError(w, w.cluster.Get(w.Context(), db, secret))
	return secret
}

func (w *world) password() string { return string(w.secret().Data["password"]) }

func (w *world) owner() *v1alpha1.SyncedSecret {
	owner := &v1alpha1.SyncedSecret{}
	require.NoError(w, w.cluster.Get(w.Context(), db, owner))
	return owner
}

func (w *world) reason() string {
	ready := meta.FindStatusCondition(w.owner().Status.Conditions, v1alpha1.Ready)
	require.NotNil(w, ready)
	return ready.Reason
}

// told returns what rollouts learn of the Secret from a read that starts now.
func (w *world) told() *Secret {
	now := time.Now()
	w.syncer.Secret(db.Namespace, db.Name, now)
	elapse(time.Second)
	secret, known := w.syncer.Secret(db.Namespace, db.Name, now)
	require.True(w, known)
	return secret
}
