package rollout

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/reconciler/usage"
	"github.com/keyferry/keyferry/reconciler/work"
)

// A podSpec is what a pod or a template says of its secrets, other than the injected ones.
type podSpec struct {
	policy         declaration.Policy
	serviceAccount string
	uses           []usage.Use
}

func specOf(annotations map[string]string, spec *corev1.PodSpec) podSpec {
	policy, _ := declaration.ParsePolicy(annotations) // A mistake is reported for the workload.
	return podSpec{policy, cmp.Or(spec.ServiceAccountName, "default"), usage.Of(spec)}
}

// usesUnder adds a use by no container for each object that is only watched.
func (s podSpec) usesUnder(policy declaration.Policy) []usage.Use {
	uses := slices.Clip(s.uses)
	for _, object := range policy.Watch {
		if object.Name != "*" && !slices.ContainsFunc(s.uses, func(use usage.Use) bool { return use.Object == object }) {
			uses = append(uses, usage.Use{Object: object, Optional: true, OptionalObject: true})
		}
	}
	return uses
}

func (s podSpec) secrets(namespace string, policy declaration.Policy) (names []string) {
	for _, use := range s.usesUnder(policy.Over(s.policy)) {
		if use.Object.Kind == declaration.Secret {
			names = append(names, namespace+"/"+use.Object.Name)
		}
	}
	return names
}

// A pod is what is cached of one. One that has ended has no details.
type pod struct {
	kube.Meta
	*details
}

type details struct {
	podSpec
	// controller is the pod itself if it has none.
	controller key
	node       string
	// revision and restart tell which template it is from.
	revision, restart string
	release, files    string
	injection         *payload.Injection
	uninjected        bool
	// stopsAt is the end of its activeDeadlineSeconds, if it has any.
	stopsAt        time.Time
	restartsAlways bool

	// created is finer than the creationTimestamp, if the pod was seen being made.
	created, seen time.Time
	starts        []start
	ready, faulty bool
	// These four are as in decide.Pod.
	unstarted, silent bool
	since, crashed    time.Time
	conditions        conditions
}

// A start is a container's last. If it is not the first, after is when the run before it ended.
type start struct {
	container string
	restarts  int32
	at, after time.Time
}

// conditions are those that keyferry writes.
type conditions map[corev1.PodConditionType]condition

type condition struct {
	status          corev1.ConditionStatus
	reason, message string
}

func slimPod(full *corev1.Pod, before *pod) *pod {
	if kube.HasEnded(full) {
		return &pod{Meta: kube.Meta{Namespace: full.Namespace, Name: full.Name}}
	}
	d := &details{
		podSpec: specOf(full.Annotations, &full.Spec), controller: controllerOf(full, podKind), node: full.Spec.NodeName,
		revision: cmp.Or(full.Labels["pod-template-generation"], full.Labels[appsv1.ControllerRevisionHashLabelKey]),
		restart:  full.Annotations[v1alpha1.RestartAnnotation], release: full.Annotations[v1alpha1.ReleaseAnnotation], files: full.Annotations[filesAnnotation],
		injection: payload.InjectionOf(full), created: full.CreationTimestamp.Time, seen: time.Now(),
	}
	d.uninjected = d.injection == nil && usage.AsksForInjection(full.Annotations)
	d.stopsAt, d.restartsAlways = stopTime(full.Status.StartTime, full.Spec.ActiveDeadlineSeconds), full.Spec.RestartPolicy == corev1.RestartPolicyAlways
	if before != nil && before.details != nil && before.UID == full.UID {
		d.created = before.created
	} else if age := d.seen.Sub(d.created); age < 2*time.Second && len(full.Status.ContainerStatuses) == 0 {
		d.created = d.created.Add(min(age, time.Second))
	}
	d.readStatus(&full.Status)
	d.unstarted, d.silent = full.Status.StartTime == nil, isSilent(full)
	return &pod{*kube.Identity(full), d}
}

func stopTime(started *metav1.Time, activeDeadlineSeconds *int64) time.Time {
	if started == nil || activeDeadlineSeconds == nil {
		return time.Time{}
	}
	return started.Add(time.Duration(min(*activeDeadlineSeconds, math.MaxInt32)) * time.Second)
}

func (d *details) readStatus(status *corev1.PodStatus) {
	for _, container := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		last := startOf(container)
		if !last.at.IsZero() {
			d.starts, d.since = append(d.starts, last), work.Latest(d.since, last.at)
		}
		if container.RestartCount > 0 {
			d.crashed = work.Latest(d.crashed, last.at)
		}
	}
	for _, c := range status.Conditions {
		if c.Type == corev1.PodReady {
			d.ready = c.Status == corev1.ConditionTrue
			wasReady := status.Phase == corev1.PodRunning && c.LastTransitionTime.After(d.since)
			d.faulty = !d.ready && (wasReady || !d.crashed.IsZero())
			// A pod that crashes again and again has been unready since the first time.
			if d.since = work.Latest(d.since, c.LastTransitionTime.Time); !d.ready {
				d.since = c.LastTransitionTime.Time
			}
		} else if strings.HasPrefix(string(c.Type), v1alpha1.StatusPrefix) {
			if d.conditions == nil {
				d.conditions = conditions{}
			}
			d.conditions[c.Type] = condition{c.Status, c.Reason, c.Message}
		}
	}
}

// isSilent knows the node controller's mark by its lack of a reason, since a kubelet always gives one.
func isSilent(full *corev1.Pod) bool {
	if full.Status.StartTime == nil {
		return full.Spec.NodeName != ""
	}
	return slices.ContainsFunc(full.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse && c.Reason == ""
	})
}

func startOf(container corev1.ContainerStatus) start {
	s := start{container: container.Name, restarts: container.RestartCount}
	previous := container.LastTerminationState.Terminated
	switch state := container.State; {
	case state.Running != nil:
		s.at = state.Running.StartedAt.Time
	case state.Terminated != nil:
		s.at = state.Terminated.StartedAt.Time
	case previous != nil:
		s.at = previous.StartedAt.Time
	}
	if previous != nil && previous.StartedAt.Time.Before(s.at) {
		s.after = previous.FinishedAt.Time
	}
	return s
}

type receipt struct {
	kube.Meta
	pod, files, sent string
	time, seen       time.Time
}

func slimReceipt(full *v1alpha1.Receipt) *receipt {
	return &receipt{kube.Meta{Namespace: full.Namespace, Name: full.Name}, full.Pod, full.Files, full.Sent, full.Time.Time, time.Now()}
}

func (p *pod) reference() *corev1.ObjectReference { return referenceTo(keyOf(podKind, p), p.UID) }
