package rollout

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler/record"
	"github.com/keyferry/keyferry/reconciler/usage"
	"github.com/keyferry/keyferry/reconciler/work"
)

const (
	// startGrace is how long a pod that has never been ready counts as starting, not as unhealthy.
	startGrace = 30 * time.Second
	// startLag bounds the time from the kubelet's reading a Secret for a container's variables to that container's start.
	// Two calls to the runtime lie between, and the kubelet gives each two minutes. Too short a bound would leave a pod stale for good.
	startLag = 4 * time.Minute
)

// A pod is what the mirror keeps of one. Most have nothing to do with secrets, or have ended, and so have no details.
type pod struct {
	kube.Meta
	*details
}

type details struct {
	// controller is the pod itself if it has none.
	controller key
	// revision and note tell which template it is from.
	revision, note string
	onChange       declaration.OnChange

	serviceAccount string
	injection      *payload.Injection
	uninjected     bool
	uses           []usage.Use

	ready bool
	// faulty is set when it is unready, but not because it is starting.
	faulty   bool
	restarts int32
	// started is the earliest of its containers' last starts, or zero.
	started time.Time
	// starts has each container's, if the pod uses a Secret.
	starts []time.Time
	// steady is the last time that it started a container, or became ready or unready.
	steady time.Time
	// seen is after all that the mirror says of it, on this process's clock.
	seen time.Time

	mark           mark
	renewedReceipt string
}

func slimPod(full *corev1.Pod) *pod {
	slim := &pod{Meta: kube.Meta{Namespace: full.Namespace, Name: full.Name}}
	if kube.HasEnded(full) || full.DeletionTimestamp != nil {
		return slim
	}
	injection, uses := payload.InjectionOf(full), usage.Of(&full.Spec)
	uninjected := injection == nil && usage.AsksForInjection(full.Annotations)
	if injection == nil && len(uses) == 0 && !uninjected {
		return slim
	}
	slim.Meta = *kube.Identity(full)
	slim.details = &details{
		controller: controllerOf(full, podKind), revision: full.Labels[appsv1.ControllerRevisionHashLabelKey],
		note: full.Annotations[noteAnnotation], onChange: onChangeOf(full),
		serviceAccount: full.Spec.ServiceAccountName, injection: injection, uninjected: uninjected, uses: uses, seen: time.Now(),
	}
	slim.readStatus(&full.Status)
	return slim
}

func (d *details) readStatus(status *corev1.PodStatus) {
	for _, container := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		d.restarts += container.RestartCount
		started := startOf(container)
		if !started.IsZero() && (d.started.IsZero() || started.Before(d.started)) {
			d.started = started
		}
		if !started.IsZero() && len(d.uses) > 0 {
			d.starts = append(d.starts, started)
		}
		d.steady = work.Latest(d.steady, started)
	}
	for _, condition := range status.Conditions {
		switch condition.Type {
		case corev1.PodReady:
			d.ready = condition.Status == corev1.ConditionTrue
			wasReady := status.Phase == corev1.PodRunning && condition.LastTransitionTime.After(d.steady)
			d.faulty, d.steady = !d.ready && (wasReady || d.restarts > 0), work.Latest(d.steady, condition.LastTransitionTime.Time)
		case v1alpha1.CurrentCondition:
			d.mark = mark{condition.Status, condition.Reason, condition.Message}
		case receiptCondition:
			d.renewedReceipt = condition.Message
		}
	}
}

func startOf(container corev1.ContainerStatus) time.Time {
	if running := container.State.Running; running != nil {
		return running.StartedAt.Time
	}
	if ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); ended != nil {
		return ended.StartedAt.Time
	}
	return time.Time{}
}

func (p *pod) isUnhealthy(now time.Time) bool {
	return p.faulty || !p.ready && now.Sub(p.CreationTimestamp.Time) > startGrace
}

// hasValues reports whether the pod has got as far as using its secrets.
func (p *pod) hasValues() bool {
	return !p.started.IsZero() && (p.injection == nil || p.injection.Receipt != "")
}

// readAt returns a time at or after which the pod read a Secret. It has read no variable until a container has started.
func (p *pod) readAt(way usage.Way) (at time.Time, hasRead bool) {
	if way != usage.Variable {
		return p.CreationTimestamp.Time, true
	}
	return p.earliestRead(p.started), !p.started.IsZero()
}

// earliestRead is when the kubelet may first have read a Secret for a container that started then.
func (p *pod) earliestRead(started time.Time) time.Time {
	return work.Latest(p.CreationTimestamp.Time, started.Add(-startLag))
}

// mayHaveRead reports whether a container may have started on what an edit left.
func (p *pod) mayHaveRead(edit record.Edit, use usage.Use) bool {
	couldStart := edit.Harm == record.Overwritten || edit.Harm == record.Removed && use.Optional || use.OptionalSecret
	if !couldStart || use.Key != "" && len(edit.Keys) > 0 && !slices.Contains(edit.Keys, use.Key) {
		return false
	}
	created := p.CreationTimestamp.Time
	return slices.ContainsFunc(p.starts, func(started time.Time) bool {
		read := p.earliestRead(started)
		if use.Way != usage.Variable && !created.Before(edit.From.Time) {
			read = created // A volume is filled before the image is pulled.
		}
		return !started.Before(edit.From.Time) && read.Before(edit.Until.Time)
	})
}

func (p *pod) reference() *corev1.ObjectReference {
	return key{podKind, p.Namespace, p.Name}.reference(p.UID)
}

// onChangeOf takes a mistake, which admission refuses, for no annotation.
func onChangeOf(object metav1.Object) declaration.OnChange {
	text, set := object.GetAnnotations()[declaration.OnChangeKey]
	if !set {
		return ""
	}
	policy, _ := declaration.ParseOnChange(text)
	return policy
}
