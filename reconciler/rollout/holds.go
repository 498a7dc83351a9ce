package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/reconciler/content"
	"github.com/keyferry/keyferry/reconciler/recipe"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/reconciler/usage"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve/digest"
)

const (
	holdsCondition = v1alpha1.StatusPrefix + "holds"
	// filesAnnotation changes with a pod's mounted files, since any change to its annotations has the kubelet rewrite them.
	filesAnnotation = v1alpha1.StatusPrefix + "files"

	// startLag bounds the time from the kubelet's reading an object for a container's variables to that container's start.
	// Two calls to the runtime lie between, and the kubelet gives each two minutes.
	startLag = 4 * time.Minute
	// askAgain is when the kubelet is asked once more, in case it had not yet seen the new content itself.
	// It renews its Lease every leaseRenewal.
	askAgain, leaseRenewal = 2 * time.Second, 10 * time.Second
)

// holds is what a pod's containers have of its Secrets and ConfigMaps. It is stored, so fields may be added but never changed.
type holds struct {
	KeyID string          `json:"key"`
	Uses  map[string]held `json:"uses,omitempty"`
	// Versions has, for each synced Secret, the secrets that were behind it and their versions.
	Versions map[string]map[string]string `json:"versions,omitempty"`
	// Files is a digest of what its volumes are to have, and Asked is when the kubelet was asked for that.
	Files string      `json:"files,omitempty"`
	Asked metav1.Time `json:"asked,omitzero"`
}

// held is one use, as of one start of its container.
type held struct {
	// Digest is empty if the content changed as the container started. If Guessed, it is only what was there when keyferry first looked.
	Digest   string `json:"digest,omitempty"`
	Guessed  bool   `json:"guessed,omitempty"`
	Restarts int32  `json:"restarts,omitempty"`
	// Issued are the IDs of the issued values in that content.
	Issued []string `json:"issued,omitempty"`
}

func (h held) isKnown() bool { return h.Digest != "" && !h.Guessed }

// holdsOf returns nothing of a record that was made under another key.
func holdsOf(c conditions, key digest.Key) (recorded holds) {
	if json.Unmarshal([]byte(c[holdsCondition].message), &recorded) != nil || recorded.KeyID != key.ID() {
		return holds{}
	}
	return recorded
}

// A recorder brings one pod's holds up to date.
type recorder struct {
	*observation
	pod           *observedPod
	before, after holds
	// volumes sums up the mounted content, unless some is unknown. outdated is set if the pod may lack any of it.
	volumes           digest.Digest
	unknown, outdated bool
	// rereads has the uses that the program reads again once the files are new, as they will then be.
	rereads map[string]func()
}

func (o *observation) newRecorder(p *observedPod) *recorder {
	key := o.roller.DigestKey
	r := &recorder{observation: o, pod: p, volumes: key.New("files", string(p.cached.UID)), rereads: map[string]func(){}}
	r.before = holdsOf(p.conditions, key)
	r.after = holds{KeyID: key.ID(), Uses: map[string]held{}, Versions: map[string]map[string]string{}, Files: r.before.Files, Asked: r.before.Asked}
	maps.Copy(r.after.Versions, r.before.Versions)
	return r
}

func nameOf(use usage.Use) string {
	return fmt.Sprintf("%s %s#%s %s", use.Container, use.Object, use.Key, map[usage.Way]string{usage.Variable: "env", usage.SubPath: "subPath", usage.Volume: "volume"}[use.Way])
}

// keep is for a use that cannot be compared now.
func (r *recorder) keep(use usage.Use) {
	if before, found := r.before.Uses[nameOf(use)]; found {
		r.after.Uses[nameOf(use)] = before
	}
	r.unknown = r.unknown || use.Way == usage.Volume
}

// settle returns what a container holds, and the digest of the present content. Time has a say only once for each start.
func (r *recorder) settle(use usage.Use, followed *object, rereads bool) (_ held, present string, started bool) {
	name, p := nameOf(use), r.pod.cached
	present = followed.content.Sum(r.roller.DigestKey.New("object", string(p.UID)), use.Key)
	if use.Way == usage.Volume {
		r.volumes.Add([]byte(present))
	}
	i := slices.IndexFunc(p.starts, func(s start) bool { return s.container == use.Container || use.Container == "" })
	if i < 0 {
		return held{}, present, false
	}
	h, recorded := r.before.Uses[name]
	last := p.starts[i]
	holdsPresent := func() {
		r.after.Uses[name] = held{Digest: present, Restarts: last.restarts, Issued: followed.issued(use.Key)}
		r.recordVersions(use, followed, true)
	}
	r.after.Uses[name] = h
	if !recorded || h.Restarts != last.restarts && !rereads && use.Container != "" {
		earliest := p.created // A volume is filled before any image is pulled, and a restart finds it as it is.
		if use.Way == usage.Variable && use.Container != "" || h.Digest == present && !h.Guessed {
			earliest = work.Latest(p.created, last.at.Add(-startLag), last.after)
		}
		switch r.startedWith(use, followed.content, earliest, last.at) {
		case content.Present:
			holdsPresent()
		case content.Changed:
			r.after.Uses[name] = held{Restarts: last.restarts}
		case content.Unknown:
			r.after.Uses[name] = held{Digest: present, Guessed: true, Restarts: last.restarts}
		}
	}
	r.recordVersions(use, followed, false)
	if h = r.after.Uses[name]; use.Way == usage.Volume && (h.Digest != present || h.Guessed && rereads) {
		if r.outdated = true; rereads {
			r.rereads[name] = holdsPresent
		}
	}
	if rereads && h.Digest != present { // The kubelet may write them at any moment.
		r.after.Uses[name] = held{Issued: h.Issued}
	} else if h.Digest == present && followed.synced != nil { // A new value may have given the same bytes for this key.
		h.Issued = followed.issued(use.Key)
		r.after.Uses[name] = h
	}
	return r.after.Uses[name], present, true
}

func (r *recorder) startedWith(use usage.Use, object *content.Object, earliest, started time.Time) content.Start {
	p := r.pod.cached
	keyLost := p.conditions[holdsCondition] != condition{} && r.before.KeyID == ""
	switch start := object.StartedWith(use, earliest, started); {
	case start == content.Unknown && !keyLost && slices.Contains(r.tracked.inherited, use.Object.String()):
		return content.Changed // It was followed already, and no change may be lost to the time without a leader.
	case start == content.Present && !object.Replaced().IsZero() && r.mayHaveKept(p, use.Object, object.Replaced()):
		return content.Unknown
	default:
		return start
	}
}

// recordVersions notes which secrets are behind a use even if it is not known which versions the pod has.
func (r *recorder) recordVersions(use usage.Use, followed *object, holdsPresent bool) {
	versions := map[string]string{}
	maps.Copy(versions, r.after.Versions[use.Object.String()])
	for _, ref := range followed.origins(use.Key) {
		secret := recipe.SecretOf(ref)
		version, listed := versions[secret]
		if holdsPresent {
			version = followed.synced.Versions[secret]
		}
		if listed || len(versions) < maxSubjects {
			versions[secret], r.after.Versions[use.Object.String()] = version, versions
		}
	}
}

func (r *recorder) finish(ctx context.Context) error {
	if len(r.after.Uses) == 0 {
		delete(r.pod.conditions, holdsCondition)
		return nil
	}
	if files := r.volumes.Sum(); !r.unknown && (r.outdated || r.after.Files != "") && files != r.after.Files {
		r.after.Files, r.after.Asked, r.pod.files = files, metav1.NewTime(r.now), files
	}
	if r.pod.Ready && r.pod.policy.OnChange == declaration.Reload && !r.after.Asked.IsZero() {
		r.pod.Since = work.Latest(r.pod.Since, r.after.Asked.Add(askAgain))
	}
	err := r.awaitKubelet(ctx)
	r.pod.conditions[holdsCondition] = condition{status: corev1.ConditionTrue, message: string(encode(r.after))}
	return err
}

// awaitKubelet takes the files for written once the kubelet has been asked twice, and has been in touch since.
func (r *recorder) awaitKubelet(ctx context.Context) error {
	again := r.after.Asked.Add(askAgain)
	if len(r.rereads) == 0 || r.unknown || r.pod.Terminating { // The kubelet leaves the files of a pod that drains.
		return nil
	}
	if !r.now.Before(again) {
		r.pod.files = r.after.Files + " again"
	}
	if written := again.Add(leaseRenewal); r.now.Before(written) || r.pod.files != r.pod.cached.files {
		r.next = decide.Earliest(r.now, r.next, again, written)
		return nil
	}
	var lease coordinationv1.Lease
	err := r.roller.Cluster.Get(ctx, client.ObjectKey{Namespace: corev1.NamespaceNodeLease, Name: r.pod.cached.node}, &lease)
	if err != nil || lease.Spec.RenewTime == nil || !lease.Spec.RenewTime.After(again) {
		r.next = decide.Earliest(r.now, r.next, r.now.Add(leaseRenewal/2))
		return client.IgnoreNotFound(err)
	}
	for _, holdsPresent := range r.rereads {
		holdsPresent()
	}
	return nil
}
