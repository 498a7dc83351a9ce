package rollout

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
)

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	paused             = "it is paused: resume it"
	onDelete           = "its update strategy is OnDelete: delete its pods when it suits you"
)

type (
	kind = metav1.TypeMeta
	key  = v1alpha1.Workload
)

var (
	podKind         = kind{APIVersion: "v1", Kind: "Pod"}
	jobKind         = kind{APIVersion: "batch/v1", Kind: "Job"}
	cronJobKind     = kind{APIVersion: "batch/v1", Kind: "CronJob"}
	replicaSetKind  = kind{APIVersion: "apps/v1", Kind: "ReplicaSet"}
	deploymentKind  = kind{APIVersion: "apps/v1", Kind: "Deployment"}
	statefulSetKind = kind{APIVersion: "apps/v1", Kind: "StatefulSet"}
	daemonSetKind   = kind{APIVersion: "apps/v1", Kind: "DaemonSet"}
	argoKind        = kind{APIVersion: kube.ArgoRollout.GroupVersion().String(), Kind: kube.ArgoRollout.Kind}
)

func keyOf(k kind, object metav1.Object) key {
	return key{APIVersion: k.APIVersion, Kind: k.Kind, Namespace: object.GetNamespace(), Name: object.GetName()}
}

func kindOf(k key) kind { return kind{APIVersion: k.APIVersion, Kind: k.Kind} }

func indexOf(k key) string { return k.APIVersion + " " + k.String() }

func referenceTo(k key, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: k.APIVersion, Kind: k.Kind, Namespace: k.Namespace, Name: k.Name, UID: uid}
}

// controllerOf returns the object itself if it has no controller.
func controllerOf(object metav1.Object, own kind) key {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return key{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: object.GetNamespace(), Name: owner.Name}
	}
	return keyOf(own, object)
}

type replicaSet struct {
	kube.Meta
	controller key
	revision   string
}

func slimReplicaSet(full *metav1.PartialObjectMetadata) *replicaSet {
	return &replicaSet{kube.Meta{Namespace: full.Namespace, Name: full.Name}, controllerOf(full, replicaSetKind), full.Annotations[revisionAnnotation]}
}

// A workload is what keyferry can restart, or, if blocked says why not, what it only reports on.
type workload struct {
	kube.Meta
	blocked, refused string
	downtime         bool
	policy           declaration.Policy
	// declared is what its template asks to have injected, unless its annotations have a mistake.
	template         podSpec
	declared         *declaration.Declaration
	mistake          error
	release, restart string
	// made counts the pods that its controller says it has.
	replicas, made int32
	// observed is the generation that its controller has acted on, and so the one that revision is of.
	observed int64
	revision string
	// restartAt is an Argo Rollout's: it replaces every pod that is older.
	restartAt time.Time
	// stopsAt is the end of a Job's activeDeadlineSeconds.
	stopsAt time.Time
}

func newWorkload(object client.Object, template *corev1.PodTemplateSpec, replicas, made int32, observed int64) *workload {
	w := &workload{
		Meta: *kube.Identity(object), template: specOf(template.Annotations, &template.Spec), replicas: replicas, made: made, observed: observed,
		release: object.GetAnnotations()[v1alpha1.ReleaseAnnotation], restart: template.Annotations[v1alpha1.RestartAnnotation], downtime: replicas < 2,
	}
	if w.policy, w.mistake = declaration.ParsePolicy(object.GetAnnotations()); w.mistake == nil {
		w.declared, w.mistake = declaration.Parse(template.Annotations)
	}
	return w
}

func slimDeployment(full *appsv1.Deployment) *workload {
	w := newWorkload(full, &full.Spec.Template, ptr.Deref(full.Spec.Replicas, 1), full.Status.Replicas, full.Status.ObservedGeneration)
	w.revision = full.Annotations[revisionAnnotation]
	rolling := full.Spec.Strategy.RollingUpdate
	w.downtime = rolling == nil || w.downtime && slices.Contains([]string{"0", "0%"}, rolling.MaxSurge.String())
	if full.Spec.Paused {
		w.blocked = paused
	}
	for _, condition := range full.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue && condition.Reason == "FailedCreate" {
			w.refused = condition.Message
		}
	}
	return w
}

func slimStatefulSet(full *appsv1.StatefulSet) *workload {
	w := newWorkload(full, &full.Spec.Template, ptr.Deref(full.Spec.Replicas, 1), full.Status.Replicas, full.Status.ObservedGeneration)
	w.revision = full.Status.UpdateRevision
	switch strategy := full.Spec.UpdateStrategy; {
	case strategy.Type == appsv1.OnDeleteStatefulSetStrategyType:
		w.blocked = onDelete
	case strategy.RollingUpdate != nil && ptr.Deref(strategy.RollingUpdate.Partition, 0) > 0:
		w.blocked = "its update is staged by a partition: delete its pods when it suits you, or set the partition to 0"
	}
	return w
}

func slimDaemonSet(full *appsv1.DaemonSet) *workload {
	status := full.Status
	w := newWorkload(full, &full.Spec.Template, status.DesiredNumberScheduled, status.CurrentNumberScheduled, status.ObservedGeneration)
	// It does not say which revision is current. Its template's generation tells while it rolls, but not after a rollback.
	if w.downtime = true; status.UpdatedNumberScheduled < status.DesiredNumberScheduled {
		w.revision = full.Annotations[appsv1.DeprecatedTemplateGeneration]
	}
	if full.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		w.blocked = onDelete
	}
	return w
}

func slimJob(full *batchv1.Job) *workload {
	template, wanted := &full.Spec.Template, int32(1)
	// Each of a Job's conditions says that it has ended, is ending or is suspended.
	if slices.ContainsFunc(full.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Status == corev1.ConditionTrue }) {
		template, wanted = &corev1.PodTemplateSpec{}, 0
	}
	w := newWorkload(full, template, wanted, full.Status.Active, full.Generation)
	w.blocked, w.stopsAt = "a Job is never run again: let it finish", stopTime(full.Status.StartTime, full.Spec.ActiveDeadlineSeconds)
	return w
}

func slimCronJob(full *batchv1.CronJob) *workload {
	return newWorkload(full, &full.Spec.JobTemplate.Spec.Template, 0, 0, full.Generation)
}

// slimArgoRollout has the restart annotation on the object, since a change of its template would start a whole canary.
func slimArgoRollout(full *unstructured.Unstructured) *workload {
	var rollout struct {
		Spec struct {
			Replicas  *int32                 `json:"replicas"`
			Paused    bool                   `json:"paused"`
			RestartAt metav1.Time            `json:"restartAt"`
			Template  corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(full.Object, &rollout)
	w := newWorkload(full, &rollout.Spec.Template, ptr.Deref(rollout.Spec.Replicas, 1), 0, full.GetGeneration())
	w.restart = full.GetAnnotations()[v1alpha1.RestartAnnotation]
	if at := rollout.Spec.RestartAt.Time; !at.After(time.Now().Add(time.Second)) { // One that is yet to come replaces nothing now.
		w.restartAt = at
	}
	if rollout.Spec.Paused {
		w.blocked = paused
	} else if err != nil {
		w.blocked = "its spec cannot be read: " + err.Error()
	}
	return w
}
