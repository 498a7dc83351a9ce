package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/work"
)

const (
	// reminder is under the hour for which the API server keeps an event.
	reminder = 30 * time.Minute
	// marksPerTurn keeps the marking of a large workload's pods from delaying its restart.
	marksPerTurn = 20
)

// The names of the states, as the metric shows them.
const (
	current    = "current"
	unknown    = "unknown"
	stale      = "stale"
	waiting    = "waiting"
	deferred   = "deferred"
	held       = "held"
	pending    = "pending"
	restarting = "restarting"
)

var (
	workloadStates = prometheus.NewDesc("keyferry_workloads", "Workloads that keyferry keeps current, by state.", []string{"state"}, nil)
	oldestStale    = prometheus.NewDesc("keyferry_oldest_stale_seconds", "How long the workload that has held an old value longest has.", nil, nil)
)

// A state is how a workload stands and, if it is kept from restarting, why.
type state struct{ name, why string }

// report makes events of the states that someone should know about.
func (t *turn) report(status state) {
	repeated := status == t.reported && t.now.Before(t.reportedAt.Add(reminder))
	t.mu.Lock()
	if !repeated {
		t.reported, t.reportedAt = status, t.now
	}
	if !t.hasPod(finding.isStale) {
		t.staleSince = time.Time{}
	} else if t.staleSince.IsZero() {
		t.staleSince = t.now
	}
	t.mu.Unlock()
	if status.why == "" {
		return
	}
	if t.recheckAt(t.reportedAt.Add(reminder)); repeated {
		return
	}
	var causes []audit.Reference
	for _, f := range t.findings {
		causes = addCauses(causes, f.causes...)
	}
	message := fmt.Sprintf("Pods hold an old value, since %s, but %s.", describe(causes), status.why)
	switch status.name {
	case held:
		line := t.auditLine()
		line.Outcome, line.Message = audit.Held, status.why
		t.Audit.Write(line)
		t.event(corev1.EventTypeWarning, "RestartHeld", message)
	case pending:
		t.event(corev1.EventTypeWarning, "RestartPending", message)
	default:
		t.event(corev1.EventTypeNormal, "RestartWaiting", message)
	}
}

// event goes on a pod where keyferry does not mirror the workload.
func (t *turn) event(eventType, reason, message string) {
	object := t.key.reference(t.uid)
	if t.uid == "" {
		object = t.findings[0].reference()
	}
	t.Cluster.Events.Event(object, eventType, reason, work.Shorten(message))
}

func describe(causes []audit.Reference) string {
	texts := make([]string, len(causes))
	for i, cause := range causes {
		texts[i] = cause.Reference + " changed"
		if strings.HasPrefix(cause.Reference, editedSecret) {
			texts[i] = cause.Reference + " was edited or deleted as a pod started"
		}
		if cause.PreviousVersion != "" && cause.PreviousVersion != cause.Version {
			texts[i] += " from version " + cause.PreviousVersion
			if cause.Version != "" {
				texts[i] += " to " + cause.Version
			}
		}
	}
	return strings.Join(texts, ", ")
}

// A mark is a pod's v1alpha1.CurrentCondition.
type mark struct {
	status          corev1.ConditionStatus
	reason, message string
}

func (f finding) wantedMark(status state) mark {
	switch {
	case f.failure != nil && providers.ClassOf(f.failure).IsOutage():
		return f.mark // The source's status says so once, for all pods.
	case f.failure != nil:
		return mark{corev1.ConditionUnknown, string(providers.ClassOf(f.failure)), work.Shorten(f.failure.Error())}
	case !f.isStale() && f.mark == mark{}:
		return f.mark
	case !f.isStale():
		return mark{status: corev1.ConditionTrue}
	}
	wanted := mark{corev1.ConditionFalse, v1alpha1.ReasonStale, describe(f.causes)}
	if reason := map[string]string{held: v1alpha1.ReasonHeld, pending: v1alpha1.ReasonPending, deferred: v1alpha1.ReasonStale}[status.name]; reason != "" {
		wanted.reason, wanted.message = reason, wanted.message+", but "+status.why
	}
	wanted.message = work.Shorten(wanted.message)
	return wanted
}

// A conditionPatch always has a reason and a message, so that they replace the old ones.
type conditionPatch struct {
	Type               string                 `json:"type"`
	Status             corev1.ConditionStatus `json:"status"`
	Reason             string                 `json:"reason"`
	Message            string                 `json:"message"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime,omitzero"`
}

// markPods says on each pod what is known of it, where its owner and the command line can see it.
func (t *turn) markPods(ctx context.Context, status state) error {
	marked := 0
	for _, f := range t.findings {
		if marked == marksPerTurn {
			break // The changes that this has made to pods bring the next turn.
		}
		var conditions []conditionPatch
		if wanted := f.wantedMark(status); wanted != f.mark {
			conditions = append(conditions, conditionPatch{Type: v1alpha1.CurrentCondition, Status: wanted.status, Reason: wanted.reason, Message: wanted.message})
			if wanted.status != f.mark.status {
				conditions[0].LastTransitionTime = metav1.NewTime(t.now)
			}
		}
		if f.renewal != nil {
			if receipt, err := f.renewal(); err == nil && receipt != f.renewedReceipt {
				conditions = append(conditions, conditionPatch{Type: receiptCondition, Status: corev1.ConditionTrue, Message: receipt})
			}
		}
		if len(conditions) == 0 {
			continue
		}
		marked++
		if err := t.patchConditions(ctx, f.pod, conditions); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (t *turn) patchConditions(ctx context.Context, p *pod, conditions []conditionPatch) error {
	var patch struct {
		Metadata patchMeta `json:"metadata"`
		Status   struct {
			Conditions []conditionPatch `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata.UID, patch.Status.Conditions = p.UID, conditions
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name}}
	return t.Cluster.Status().Patch(ctx, object, client.RawPatch(types.StrategicMergePatchType, body))
}

func (r *Roller) measure(out chan<- prometheus.Metric) {
	counts := map[string]float64{}
	var oldest time.Duration
	r.mu.Lock()
	for _, t := range r.tracked {
		counts[t.reported.name]++
		if !t.staleSince.IsZero() {
			oldest = max(oldest, time.Since(t.staleSince))
		}
	}
	r.mu.Unlock()
	for _, name := range []string{current, unknown, stale, waiting, deferred, held, pending, restarting} {
		out <- prometheus.MustNewConstMetric(workloadStates, prometheus.GaugeValue, counts[name], name)
	}
	out <- prometheus.MustNewConstMetric(oldestStale, prometheus.GaugeValue, oldest.Seconds())
}
