// Package heartbeat says how recent the reconciler's answers are, so that nobody has to guess it.
package heartbeat

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler/work"
)

const (
	period = 2 * time.Second
	// patience is how long one answer may hold up the heartbeat, before its namespace is left out.
	patience = 2 * time.Second
)

var errLate = errors.New("answers are still being worked out")

// A Reader knows how recent its news of each source is, and which namespaces that leaves out.
type Reader interface {
	ReadTimes() (since map[string]time.Time, behind []string)
}

// A Writer works for one term of leadership.
type Writer struct {
	*work.Term
	// Synced says why changes in the cluster may be going unseen.
	Synced  func() error
	Readers []Reader
	// Queues are those that a read passes through on its way to the answers, in that order.
	Queues []work.Queue
}

// Run works until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(term context.Context) {
		ctx, cancel := kube.WithTimeout(term)
		defer cancel()
		if err := w.write(ctx); err != nil && term.Err() == nil {
			slog.Warn("cannot write the heartbeat", "cause", err)
		}
	}, period)
}

// write takes the times first, and then waits until all that happened before them has been answered.
func (w *Writer) write(ctx context.Context) error {
	if err := kube.Await(ctx, w.Synced); err != nil {
		return err
	}
	beat := &v1alpha1.Heartbeat{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.HeartbeatName}, Time: metav1.NowMicro(), Reads: map[string]metav1.MicroTime{}}
	var behind []string
	for _, reader := range w.Readers {
		reads, late := reader.ReadTimes()
		behind = append(behind, late...)
		for source, since := range reads {
			if known, found := beat.Reads[v1alpha1.HashName(source)]; !found || since.Before(known.Time) {
				beat.Reads[v1alpha1.HashName(source)] = metav1.NewMicroTime(since)
			}
		}
	}
	for _, queue := range w.Queues {
		late, err := flush(ctx, queue)
		if err != nil {
			return err
		}
		behind = append(behind, late...)
	}
	for _, namespace := range sets.List(sets.New(behind...)) {
		beat.Behind = append(beat.Behind, v1alpha1.HashName(namespace))
	}
	return w.Cluster.Put(ctx, beat)
}

// flush waits for the answers that are owed now, and returns the tenants whose answers take too long.
func flush(ctx context.Context, queue work.Queue) (late []string, err error) {
	began := time.Now()
	err = kube.Await(ctx, func() error {
		owed := queue.Unanswered(began)
		late = slices.Collect(maps.Keys(owed))
		if slices.ContainsFunc(late, func(tenant string) bool { return time.Since(owed[tenant]) < patience }) {
			return errLate
		}
		return nil
	})
	return late, err
}
