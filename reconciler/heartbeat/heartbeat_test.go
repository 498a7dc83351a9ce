package heartbeat

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/catalog"
	"github.com/keyferry/keyferry/resolve/expr"
	"github.com/keyferry/keyferry/resolve/resolvetest"
)

// A debt is a queue that owes one tenant an answer between two times.
type debt struct {
	tenant       string
	since, until time.Time
}

func (d debt) Unanswered(before time.Time) map[string]time.Time {
	if d.since.Before(before) && time.Now().Before(d.until) {
		return map[string]time.Time{d.tenant: d.since}
	}
	return nil
}

func owes(tenant string, since, until time.Duration) debt {
	return debt{tenant, time.Now().Add(since), time.Now().Add(until)}
}

// newWriter returns the Heartbeats that it writes, too.
func newWriter(queues ...work.Queue) (*Writer, <-chan *v1alpha1.Heartbeat) {
	beats := make(chan *v1alpha1.Heartbeat, 100)
	api := fake.NewClientBuilder().WithScheme(kube.Scheme).WithInterceptorFuncs(interceptor.Funcs{
		Patch: func(_ context.Context, _ client.WithWatch, object client.Object, _ client.Patch, _ ...client.PatchOption) error {
			beat, _ := object.(*v1alpha1.Heartbeat)
			beats <- beat
			return nil
		},
	})
	store := &resolvetest.Store{}
	store.Set("db", "value")
	process := work.Process{Cluster: &kube.Cluster{WithWatch: api.Build()}, Catalog: &catalog.Catalog{Resolver: resolvetest.NewResolver(store)}}
	return &Writer{Term: &work.Term{Process: process}, Synced: func() error { return nil }, Readers: []Reader{process.Catalog}, Queues: queues}, beats
}

func TestEveryTwoSecondsItSaysFromWhenTheReadsDate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, beats := newWriter()
		defer w.Catalog.DeleteSource(resolvetest.Source)
		began := time.Now()
		w.Catalog.NewWatch(func() {}).Load(resolve.Need{Caller: resolve.Caller{Namespace: "a"}, References: []expr.Reference{{Source: resolvetest.Source, Path: "db"}}})
		synctest.Wait()
		go w.Run(t.Context())
		for i := range 3 {
			beat := <-beats
			assert.Equal(t, time.Duration(i)*2*time.Second, beat.Time.Sub(began))
			assert.Equal(t, began, beat.ReadSince(resolvetest.Source))
			assert.Empty(t, beat.Behind)
			assert.NotContains(t, beat.Reads, resolvetest.Source, "every user may get it")
		}
	})
}

func TestItWaitsForTheAnswersThatWereOwedAtItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The first queue's answer is work for the second.
		w, beats := newWriter(owes("a", -time.Millisecond, time.Second), owes("a", 900*time.Millisecond, 1500*time.Millisecond), owes("b", time.Minute, time.Hour))
		began := time.Now()
		require.NoError(t, w.write(t.Context()))
		beat := <-beats
		assert.WithinRange(t, time.Now(), began.Add(1500*time.Millisecond), began.Add(1600*time.Millisecond))
		assert.Equal(t, began, beat.Time.Time)
		assert.Empty(t, beat.Behind)
	})
}

func TestALateNamespaceIsLeftOutAndDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, beats := newWriter(owes("late", -time.Millisecond, time.Minute))
		go w.Run(t.Context())
		for _, delay := range []time.Duration{2100 * time.Millisecond, 0} {
			beat := <-beats
			assert.LessOrEqual(t, time.Since(beat.Time.Time), delay)
			assert.False(t, beat.Covers("late"))
			assert.True(t, beat.Covers("other"))
			assert.NotContains(t, beat.Behind, "late", "every user may get it")
		}
		time.Sleep(time.Minute)
		for len(beats) > 0 {
			<-beats
		}
		assert.True(t, (<-beats).Covers("late"))
	})
}

func TestThereIsNoneWhileChangesMayGoUnseen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, beats := newWriter()
		back := time.Now().Add(time.Minute)
		w.Synced = func() error {
			if time.Now().Before(back) {
				return errors.New("cannot watch Pod objects")
			}
			return nil
		}
		go w.Run(t.Context())
		assert.WithinRange(t, (<-beats).Time.Time, back, back.Add(3*time.Second))
	})
}
