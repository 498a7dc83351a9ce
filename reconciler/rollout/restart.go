package rollout

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/reconciler/work"
)

// refusedRetry is how long a restart or an eviction that the API server refused waits before it is tried again.
const refusedRetry = 10 * time.Second

type patchMeta struct {
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	UID             types.UID         `json:"uid,omitempty"`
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

func (t *turn) restart(ctx context.Context, trial bool) error {
	n := note{
		Time: t.now.UTC().Round(0), Subjects: t.subjects, Change: t.present,
		Trial: trial, Streak: t.streakAt(t.now), Release: t.workload.release,
	}
	if t.last.Change == t.present { // It goes on speaking for the values that it was trying.
		n.Subjects = addSubjects(slices.Clone(t.last.Subjects), t.subjects...)
	}
	annotations := map[string]string{noteAnnotation: n.encode(t.DigestKey, t.uid)}
	patch := restartPatch{Metadata: patchMeta{ResourceVersion: t.workload.ResourceVersion}}
	if t.key.kind == argoKind {
		patch.Metadata.Annotations, patch.Spec.RestartAt = annotations, metav1.NewTime(t.now)
	} else {
		patch.Spec.Template.Metadata.Annotations = annotations
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	object := &metav1.PartialObjectMetadata{TypeMeta: t.key.kind, ObjectMeta: metav1.ObjectMeta{Namespace: t.key.namespace, Name: t.key.name}}
	err = t.Cluster.Patch(ctx, object, client.RawPatch(types.MergePatchType, body), client.FieldOwner(t.settings.FieldManager))
	if apierrors.IsConflict(err) {
		return err
	}
	line := t.auditLine()
	if err == nil {
		t.restartedAs(n, object.Generation)
		t.event(corev1.EventTypeNormal, "Restarting", "Restarting, since "+describe(t.causes)+".")
		t.wake()
	} else {
		// It gives up its place, so that a workload which cannot be patched holds up no other.
		t.retryAt = t.now.Add(refusedRetry)
		t.pacer.submit(t.key, standing{})
		t.event(corev1.EventTypeWarning, "RestartFailed", "Cannot restart: "+err.Error())
		line.Outcome, line.Reason, line.Message = audit.Failed, "WriteFailed", err.Error()
	}
	t.Audit.Write(line)
	return err
}

// unblock evicts a stale pod of a StatefulSet that is unready, since its controller would wait for it for ever.
// Only pods from before the restart are, so no pod is evicted twice for one change.
func (t *turn) unblock(ctx context.Context) error {
	i := slices.IndexFunc(t.findings, func(f finding) bool {
		return f.isStale() && !f.ready && !f.latest && t.predatesRestart(f)
	})
	if t.key.kind != statefulSetKind || i < 0 || t.isBehind() || t.isUnreadable() || t.last.Change != t.present {
		return nil
	}
	f := t.findings[i]
	name := metav1.ObjectMeta{Namespace: f.Namespace, Name: f.Name}
	err := t.Cluster.SubResource("eviction").Create(ctx, &corev1.Pod{ObjectMeta: name},
		&policyv1.Eviction{ObjectMeta: name, DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(f.UID))}})
	switch {
	case apierrors.IsTooManyRequests(err):
		t.event(corev1.EventTypeWarning, "EvictionRefused", "The unready pod "+f.Name+" blocks the restart, and a PodDisruptionBudget protects it: "+
			"delete the pod, or set the budget's unhealthyPodEvictionPolicy to AlwaysAllow.")
		t.recheckAt(t.now.Add(refusedRetry))
		return nil
	case err == nil:
		line := t.auditLine()
		line.Kind, line.Name, line.UID, line.Reason, line.References = podKind.Kind, f.Name, string(f.UID), "Evicted", f.causes
		t.Audit.Write(line)
		t.event(corev1.EventTypeNormal, "Evicted", "Evicted the unready pod "+f.Name+", which blocked the restart, since "+describe(f.causes)+".")
	}
	return client.IgnoreNotFound(err)
}

func (t *turn) auditLine() audit.Line {
	return audit.Line{
		Action: audit.Restart, Outcome: audit.OK, Actor: work.Actor,
		Kind: t.key.kind.Kind, Namespace: t.key.namespace, Name: t.key.name, UID: string(t.uid), References: t.causes,
	}
}
