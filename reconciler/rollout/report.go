package rollout

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/reconciler/work"
)

const (
	// reminder is under the hour for which the API server keeps an event.
	reminder = 30 * time.Minute
	// maxUsesSize keeps a status well within what the API server stores.
	maxUsesSize = 256 << 10
)

var (
	workloadStates = prometheus.NewDesc("keyferry_workloads", "Workloads that keyferry follows, by the state and reason of their status.", []string{"state", "reason"}, nil)
	oldestStale    = prometheus.NewDesc("keyferry_oldest_stale_seconds", "How long the workload that has held an old value longest has.", nil, nil)
)

func statusName(k key) string {
	return fmt.Sprintf("%.200s-%.8s", strings.TrimPrefix(notInNames.ReplaceAllString(strings.ToLower(k.Kind+"-"+k.Name), "-"), "-"), v1alpha1.HashName(indexOf(k)))
}

func (o *observation) status() (wanted, stored *v1alpha1.WorkloadStatus) {
	name := metav1.ObjectMeta{Namespace: o.key.Namespace, Name: statusName(o.key)}
	return &v1alpha1.WorkloadStatus{ObjectMeta: name, Workload: o.key}, o.roller.informers.statuses.Get(name.Namespace, name.Name)
}

func (o *observation) deleteStatus(ctx context.Context) error {
	if status, stored := o.status(); stored != nil {
		if err := o.roller.Cluster.Delete(ctx, status); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	o.roller.loop.Answered(o.key)
	return nil
}

// report gives the verdict to the command line, the events and the metrics.
func (o *observation) report(ctx context.Context, v v1alpha1.Verdict, a *decide.Assessment) error {
	t := o.tracked
	v.Message, v.Released = work.Shorten(v.Message), t.released
	o.listUses(&v)
	for _, change := range a.Stale {
		v.Rotations = append(v.Rotations, change.Rotation)
	}
	if !t.staleSince.IsZero() {
		v.StaleSince = new(metav1.NewTime(t.staleSince).Rfc3339Copy())
	}
	if !t.last.Time.IsZero() {
		v.LastUpdate = string(encode(seal(t.last, o.roller.DigestKey, t.uid)))
	}
	o.announce(v)
	// The cache may be behind the last write, or someone may have changed what that left.
	if status, stored := o.status(); stored == nil || !equality.Semantic.DeepEqual(v, stored.Status) || !equality.Semantic.DeepEqual(v, t.verdict) {
		status.Status = *v.DeepCopy()
		if err := o.roller.Cluster.Put(ctx, status); err != nil {
			return err
		}
	}
	o.roller.loop.Answered(o.key)
	o.roller.mu.Lock()
	defer o.roller.mu.Unlock()
	t.verdict = v
	return nil
}

func (o *observation) listUses(v *v1alpha1.Verdict) {
	size := 0
	for _, k := range slices.SortedFunc(maps.Keys(o.uses), func(a, b useKey) int {
		return cmp.Or(strings.Compare(a.via, b.via), strings.Compare(a.reference, b.reference))
	}) {
		use := *o.uses[k]
		slices.Sort(use.Versions)
		use.EndTime = o.firstEnd(k)
		if size += len(fmt.Sprint(use)) + len(`{"reference":"","via":"","versions":[]}`); size > maxUsesSize {
			v.UsesMore = true
			break
		}
		v.Uses = append(v.Uses, use)
	}
	for name := range o.objects {
		v.Objects = append(v.Objects, name.String())
	}
	slices.Sort(v.Objects)
}

// announce makes events of the waits that someone should know about.
func (o *observation) announce(v v1alpha1.Verdict) {
	t := o.tracked
	if !v.Releasable && v.State != v1alpha1.Pending {
		t.announced = ""
		return
	}
	if v.Message != t.announced || !o.now.Before(t.announcedAt.Add(reminder)) {
		t.announced, t.announcedAt = v.Message, o.now
		switch message := "Pods hold an old value, since " + v.Message + "."; v.State {
		case v1alpha1.Held:
			line := o.auditLine(o.causes())
			line.Outcome, line.Message = audit.Held, v.Message
			o.roller.Audit.Write(line)
			o.event(corev1.EventTypeWarning, "RestartHeld", message)
		case v1alpha1.Pending:
			o.event(corev1.EventTypeWarning, "RestartPending", message)
		default:
			o.event(corev1.EventTypeNormal, "RestartWaiting", message)
		}
	}
	o.next = decide.Earliest(o.now, o.next, t.announcedAt.Add(reminder))
}

// event goes on a pod where keyferry does not watch the workload.
func (o *observation) event(eventType, reason, message string) {
	object := referenceTo(o.key, o.workload.UID)
	if object.UID == "" {
		object = o.pods[0].cached.reference()
	}
	o.roller.Cluster.Events.Event(object, eventType, reason, work.Shorten(message))
}

func (o *observation) causes() (causes []audit.Reference) {
	for _, p := range o.pods {
		if p.Latest && !p.Terminating {
			causes = addCauses(causes, p.causes)
		}
	}
	return causes
}

func (o *observation) auditLine(causes []audit.Reference) audit.Line {
	return audit.Line{
		Action: audit.Restart, Outcome: audit.OK, Actor: work.Actor,
		Kind: o.key.Kind, Namespace: o.key.Namespace, Name: o.key.Name, UID: string(o.workload.UID), References: causes,
	}
}

func (r *Roller) measure(out chan<- prometheus.Metric) {
	counts := map[decide.Problem]float64{{State: v1alpha1.Failing, Reason: decide.ReasonExpired}: 0}
	for _, state := range v1alpha1.States {
		counts[decide.Problem{State: state}] = 0
	}
	gauges := map[*prometheus.Desc]float64{oldestStale: 0, uninjectedPods: 0, waitingPods: 0, outlivingPods: 0}
	r.mu.Lock()
	for _, t := range r.tracked {
		if t.verdict.State != "" {
			counts[decide.Problem{State: t.verdict.State, Reason: t.verdict.Reason}]++
		}
		if t.verdict.StaleSince != nil {
			gauges[oldestStale] = max(gauges[oldestStale], time.Since(t.verdict.StaleSince.Time).Seconds())
		}
		for _, one := range t.warnings {
			gauges[one.metric]++
		}
	}
	r.mu.Unlock()
	for labels, count := range counts {
		out <- prometheus.MustNewConstMetric(workloadStates, prometheus.GaugeValue, count, string(labels.State), labels.Reason)
	}
	for metric, value := range gauges {
		out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value)
	}
}
