package rollout

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
)

// refusedRetry is how long a restart or an eviction that the API server refused waits before it is tried again.
const refusedRetry = 10 * time.Second

type patchMeta struct {
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
}

type restartPatch struct {
	Metadata patchMeta `json:"metadata"`
	Spec     struct {
		RestartAt metav1.Time `json:"restartAt,omitzero"`
		Template  struct {
			Metadata patchMeta `json:"metadata"`
		} `json:"template,omitzero"`
	} `json:"spec"`
}

// update restarts a workload, or lets its sidecars reload.
func (o *observation) update(ctx context.Context, w *decide.Workload, a *decide.Assessment, trial bool) error {
	t, next := o.tracked, decide.NextUpdate(w, *a, trial, o.roller.settings.Settings, o.now)
	next.Release = o.release()
	causes := decide.Causes(slices.DeleteFunc(slices.Clone(w.Pods), func(p decide.Pod) bool { return p.Terminating || a.Wants == decide.Restart && !p.Latest }))
	if a.Wants == decide.Reload {
		o.event(corev1.EventTypeNormal, "Reloading", "Reloading, since "+causes+".")
	} else if err := o.restart(ctx, next, causes); err != nil {
		return err
	}
	t.last, t.released, t.reloading = next, next.Release, a.Wants == decide.Reload
	return nil
}

func (o *observation) restart(ctx context.Context, update decide.Update, causes string) error {
	annotations := map[string]string{v1alpha1.RestartAnnotation: string(encode(seal(update, o.roller.DigestKey, o.workload.UID)))}
	patch := restartPatch{Metadata: patchMeta{ResourceVersion: o.workload.ResourceVersion}}
	if kindOf(o.key) == argoKind {
		patch.Metadata.Annotations, patch.Spec.RestartAt = annotations, metav1.NewTime(o.now)
	} else {
		patch.Spec.Template.Metadata.Annotations = annotations
	}
	object := &metav1.PartialObjectMetadata{TypeMeta: kindOf(o.key), ObjectMeta: metav1.ObjectMeta{Namespace: o.key.Namespace, Name: o.key.Name}}
	merge := client.RawPatch(types.MergePatchType, encode(patch))
	err := o.checkAdmission(ctx, object, merge)
	if err == nil {
		err = o.roller.Cluster.Patch(ctx, object, merge, client.FieldOwner(o.roller.settings.FieldManager))
	}
	if apierrors.IsConflict(err) {
		return err
	}
	line := o.auditLine(o.causes())
	if err == nil {
		o.tracked.generation = object.Generation
		o.event(corev1.EventTypeNormal, "Restarting", "Restarting, since "+causes+".")
	} else {
		// It gives up its place, so that a workload which cannot be patched holds up no other.
		o.tracked.notBefore = o.now.Add(refusedRetry)
		o.event(corev1.EventTypeWarning, "RestartFailed", "Cannot restart: "+err.Error())
		line.Outcome, line.Reason, line.Message = audit.Failed, "WriteFailed", err.Error()
	}
	o.roller.Audit.Write(line)
	return err
}

// unblock evicts a stale pod that its controller would not replace: an unready one for which that of a StatefulSet or
// an Argo Rollout would wait for ever, or one of a Deployment whose value is ending while its rollout is stuck.
func (o *observation) unblock(ctx context.Context, w *decide.Workload, a *decide.Assessment) error {
	i, which, why := -1, "unready pod", "blocks the restart"
	switch kindOf(o.key) {
	case statefulSetKind, argoKind:
		i = slices.IndexFunc(w.Pods, w.Blocks)
	case deploymentKind:
		i, which, why = w.Stranded(o.now), "pod", "is in a rollout that is stuck"
	}
	if i < 0 || a.Unread {
		return nil
	}
	p := o.pods[i]
	name := metav1.ObjectMeta{Namespace: o.key.Namespace, Name: p.Name}
	err := o.roller.Cluster.SubResource("eviction").Create(ctx, &corev1.Pod{ObjectMeta: name},
		&policyv1.Eviction{ObjectMeta: name, DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(p.cached.UID))}})
	switch {
	case apierrors.IsTooManyRequests(err):
		o.event(corev1.EventTypeWarning, "EvictionRefused", "The "+which+" "+p.Name+" "+why+", and a PodDisruptionBudget protects it: "+
			"delete the pod, or set the budget's unhealthyPodEvictionPolicy to AlwaysAllow.")
		o.next = decide.Earliest(o.now, o.next, o.now.Add(refusedRetry))
		return nil
	case err == nil:
		line := o.auditLine(p.causes)
		line.Kind, line.Name, line.UID, line.Reason = podKind.Kind, p.Name, string(p.cached.UID), "Evicted"
		o.roller.Audit.Write(line)
		o.event(corev1.EventTypeNormal, "Evicted", "Evicted the "+which+" "+p.Name+", which "+why+", since "+decide.Causes(w.Pods[i:i+1])+".")
	}
	return client.IgnoreNotFound(err)
}
