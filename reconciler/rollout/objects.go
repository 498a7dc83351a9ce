package rollout

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/content"
	"github.com/keyferry/keyferry/reconciler/recipe"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/reconciler/secretsync"
	"github.com/keyferry/keyferry/reconciler/usage"
	"github.com/keyferry/keyferry/resolve/expr"
)

// An object is a Secret or ConfigMap that is followed.
type object struct {
	// content is nil while a synced Secret is missing, and synced unless keyferry writes it.
	content *content.Object
	synced  *secretsync.Secret
	// problem is why that content may not be the store's.
	problem decide.Problem
}

func watches(policy declaration.Policy, object declaration.Object) bool {
	return slices.Contains(policy.Watch, object) || slices.Contains(policy.Watch, declaration.Object{Kind: object.Kind, Name: "*"})
}

// asksFor reports whether a policy follows an object whoever made it. Under reload that is all that is mounted,
// since the kubelet renews no file of a volume while one of its objects is missing.
func (s podSpec) asksFor(policy declaration.Policy, object declaration.Object) bool {
	mounts := func(use usage.Use) bool { return use.Object == object && use.Way == usage.Volume }
	return watches(policy, object) || policy.OnChange == declaration.Restart && len(policy.Watch) == 0 ||
		policy.OnChange == declaration.Reload && slices.ContainsFunc(s.uses, mounts)
}

// remedyFor is the table in docs/rollouts.md.
func remedyFor(k key, policy declaration.Policy, use usage.Use) (_ decide.Remedy, advice string) {
	switch {
	case policy.OnChange == declaration.Ignore:
		return decide.Reported, ignored
	case policy.OnChange == declaration.Reload && use.Way == usage.Volume:
		return decide.UnderWay, ""
	case policy.OnChange == declaration.Restart || watches(policy, use.Object) || kindOf(k) == deploymentKind && use.Way != usage.Volume:
		return decide.Restart, ""
	case use.Way == usage.Volume:
		return decide.Reported, "the program may have read its files only at its start: restart it, or set " + declaration.OnChangeKey + " to restart, or to reload if it rereads them"
	default:
		return decide.Reported, "a " + k.Kind + " is not restarted by default: restart it, or set " + declaration.OnChangeKey + ": restart"
	}
}

// follow returns nil for an object that is not followed.
func (o *observation) follow(ctx context.Context, use usage.Use, asked bool) (followed *object, err error) {
	if followed = o.objects[use.Object]; followed == nil {
		followed = &object{}
		if use.Object.Kind == declaration.Secret {
			var known bool
			if followed.synced, known = o.roller.syncer.Secret(o.key.Namespace, use.Object.Name, o.tracked.readSince); !known {
				o.reading, followed.synced = true, &secretsync.Secret{}
			}
		}
	}
	if followed.synced == nil && !asked {
		return nil, nil //nolint:nilnil // As the comment says.
	}
	if o.objects[use.Object] != nil {
		return followed, nil
	}
	if o.objects[use.Object] = followed; followed.synced == nil {
		o.tracked.followed.Insert(use.Object)
		followed.content, err = o.roller.follower.Follow(ctx, o.key, o.key.Namespace, use.Object)
		return followed, err
	}
	if followed.content = followed.synced.Content; followed.synced.Problem != nil {
		followed.problem = problemOf(use, followed.synced.Problem)
	}
	return followed, nil
}

// followFor goes on following a synced Secret that has been deleted, since the pod still has what was in it.
func (o *observation) followFor(ctx context.Context, record *recorder, use usage.Use) (*object, error) {
	asked, versions := record.pod.cached.asksFor(record.pod.policy, use.Object), record.before.Versions[use.Object.String()]
	followed, err := o.follow(ctx, use, asked || versions != nil)
	if err != nil || versions == nil || followed.synced != nil {
		return followed, err
	}
	if !followed.content.Has("") {
		deleted := secretsync.Deleted(versions)
		return &object{synced: deleted, problem: problemOf(use, deleted.Problem)}, nil
	}
	if delete(record.after.Versions, use.Object.String()); !asked { // Someone else has taken it over.
		return nil, nil //nolint:nilnil // As in follow.
	}
	return followed, nil
}

func problemOf(use usage.Use, cause error) decide.Problem {
	problem := decide.Problem{State: v1alpha1.Unknown, Reason: decide.ReasonNoEvidence, Message: fmt.Sprintf("%s may be out of date: %v", use.Object, cause)}
	if class := providers.ClassOf(cause); class.IsOutage() {
		problem.Reason = string(class)
	}
	return problem
}

// origins returns the references that a key, or all if it is empty, came from. Only a read that worked has a say in that.
func (o *object) origins(key string) (origins []expr.Reference) {
	switch {
	case o.synced == nil || o.synced.Foreign:
		return nil
	case key != "" && o.content != nil && o.content.Has(key):
		return o.synced.Origins[key]
	default:
		return o.synced.AllOrigins
	}
}

// issued returns the IDs of the issued values behind a key. Where its origins are not known, that is all of the Secret's.
func (o *object) issued(key string) (ids []string) {
	if o.synced == nil {
		return nil
	}
	origins := o.origins(key)
	for _, secret := range slices.Sorted(maps.Keys(o.synced.Issued)) {
		if o.synced.Problem != nil || o.synced.Foreign || slices.ContainsFunc(origins, func(ref expr.Reference) bool { return recipe.SecretOf(ref) == secret }) {
			ids = append(ids, o.synced.Issued[secret])
		}
	}
	return ids
}

// hasRotated reports whether the store has replaced a value behind a key, so that the one of these versions no longer works.
func (o *object) hasRotated(key string, versions map[string]string) bool {
	return slices.ContainsFunc(o.origins(key), func(ref expr.Reference) bool {
		return slices.Contains(o.synced.Rotating, ref) && versions[recipe.SecretOf(ref)] != o.synced.Versions[recipe.SecretOf(ref)]
	})
}

// useOrigins lists the references behind a use. Unless the pod has the present content, it may hold those that were there before too.
func (o *observation) useOrigins(use usage.Use, followed *object, versions map[string]string, current bool) {
	if followed.synced == nil {
		return
	}
	references := followed.origins(use.Key)
	if followed.synced.Problem != nil {
		references, current = slices.Concat(references, followed.synced.References), false
	}
	for _, secret := range slices.Sorted(maps.Keys(versions)) {
		listed := slices.ContainsFunc(references, func(ref expr.Reference) bool { return recipe.SecretOf(ref) == secret })
		if ref, err := expr.ParseBulk(secret); !current && !listed && err == nil {
			references = append(slices.Clip(references), ref)
		}
	}
	for _, ref := range references {
		o.use(ref, followed.synced.ServiceAccount, use.Object.Name, versions[recipe.SecretOf(ref)])
	}
}

// subjectsOf names a synced Secret by some of its references, so that all its copies share one trial.
func (o *observation) subjectsOf(use usage.Use, followed *object, references []expr.Reference) []string {
	subjects := sets.New[string]()
	for _, ref := range references {
		if followed.synced.Issued[recipe.SecretOf(ref)] == "" {
			subjects.Insert(o.subjectOf(ref, followed.synced.ServiceAccount))
		} else { // No other Secret has that value.
			subjects.Insert(o.key.Namespace + "/" + use.Object.String())
		}
	}
	if own := strings.TrimSuffix(use.Object.String()+"#"+use.Key, "#"); len(references) == 0 {
		if followed.synced == nil || !followed.synced.Shared || followed.synced.Foreign {
			own = o.key.Namespace + "/" + own
		}
		subjects.Insert(own)
	}
	return sets.List(subjects)
}

// blameObject leaves out the references that are known not to have moved, so that their other users are not held for this one.
func (o *observation) blameObject(use usage.Use, followed *object, change decide.Change, versions map[string]string) (_ decide.Change, causes []audit.Reference) {
	var suspects []expr.Reference
	for _, ref := range followed.origins(use.Key) {
		before, now := versions[recipe.SecretOf(ref)], followed.synced.Versions[recipe.SecretOf(ref)]
		if before == "" || before != now {
			suspects = append(suspects, ref)
		}
		if before != "" && before != now {
			causes = addCauses(causes, []audit.Reference{{Reference: ref.String(), Version: now, PreviousVersion: before}})
		}
	}
	if len(causes) == 0 {
		causes = []audit.Reference{{Reference: use.Object.String()}}
	}
	narrowed := o.change(o.subjectsOf(use, followed, suspects), "")
	narrowed.Rotation = change.Rotation
	return narrowed, causes
}

func (o *observation) observeObjects(ctx context.Context, p *observedPod) error {
	record := o.newRecorder(p)
	for _, use := range p.cached.usesUnder(p.policy) {
		followed, err := o.followFor(ctx, record, use)
		if err != nil {
			return err
		}
		if followed != nil {
			p.Problem = cmp.Or(p.Problem, followed.problem)
			lacked := len(p.Stale)
			if err := o.observeUse(ctx, p, record, use, followed); err != nil {
				return err
			}
			o.useOrigins(use, followed, record.after.Versions[use.Object.String()], len(p.Stale) == lacked)
		}
	}
	return record.finish(ctx)
}

func (o *observation) observeUse(ctx context.Context, p *observedPod, record *recorder, use usage.Use, followed *object) error {
	remedy, advice := remedyFor(o.key, p.policy, use)
	if remedy == decide.Reported && o.workload.blocked != "" {
		advice = o.workload.blocked
	}
	if followed.content == nil {
		record.keep(use)
		p.Unreadable = p.Unreadable || !use.OptionalObject
		if before, found := record.before.Uses[nameOf(use)]; found {
			_, err := o.observeIssuedIn(ctx, p, use, followed, before, remedy)
			return err
		}
		return nil
	}
	if followed.synced != nil && followed.synced.Foreign && !p.cached.asksFor(p.policy, use.Object) {
		remedy, advice = decide.Reported, followed.problem.Message
	}
	if !followed.content.Replaced().IsZero() {
		if o.remember(p.cached); remedy == decide.UnderWay {
			remedy, advice = decide.Reported, "the kubelet may not rewrite the files of an object that was immutable: restart it"
		}
	}
	change := o.change(o.subjectsOf(use, followed, followed.origins(use.Key)), followed.content.Sum(o.roller.DigestKey.New("rotation", ""), use.Key))
	p.present = append(p.present, change)
	needed := use.Key
	if use.Optional {
		needed = ""
	}
	if !use.OptionalObject && !followed.content.Has(needed) {
		record.keep(use)
		p.cannotRead(providers.Errorf(providers.NotFound, "there is no %s, so a new pod could not start: put it back", strings.TrimSuffix(use.Object.String()+"#"+needed, "#")))
		return nil
	}
	held, present, started := record.settle(use, followed, remedy == decide.UnderWay)
	schedule, err := o.observeIssuedIn(ctx, p, use, followed, held, remedy)
	switch {
	case !started:
		p.has(v1alpha1.Waiting, decide.ReasonStarting, "the pod "+p.Name+" has yet to start")
	case held.Digest != present:
		versions, end := record.after.Versions[use.Object.String()], o.end(schedule)
		if followed.hasRotated(use.Key, versions) {
			end = rotated
		}
		change, causes := o.blameObject(use, followed, change, versions)
		p.lacks(change, remedy, advice, causes...).End = end
	case held.Guessed && !followed.content.Replaced().IsZero():
		p.has(v1alpha1.Unknown, decide.ReasonNoEvidence, fmt.Sprintf("%s replaces an immutable one, which the node of the pod %s may have kept: "+
			"stop every pod there that uses it, or give it a new name", use.Object, p.Name))
	case held.Guessed:
		p.has(v1alpha1.Unknown, decide.ReasonNoEvidence, fmt.Sprintf("%s was written after the pod %s started and before keyferry followed it: restart the pod to be sure", use.Object, p.Name))
	}
	return err
}
