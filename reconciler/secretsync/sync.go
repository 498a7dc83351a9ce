package secretsync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/recipe"
	"github.com/keyferry/keyferry/reconciler/record"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
)

// blockedRetry is how often a Secret that is in the way, and that keyferry does not watch, is looked at again.
const blockedRetry = 5 * time.Second

// A pass is one attempt to bring a Secret up to date.
type pass struct {
	*Syncer
	*target
	began time.Time
	name  key
	owner *owner
	// current is nil if there is no Secret. good is keyferry's share as it was last written, if that is known.
	current, good *corev1.Secret
	// damaged is set when good is from memory.
	damaged  bool
	snapshot *resolve.Snapshot
	versions map[string]string
	wrote    bool
}

func (s *Syncer) sync(ctx context.Context, name key) (time.Duration, error) {
	current := s.mirror.secrets.Get(name.Namespace, name.Name)
	if err := s.removeIfDeselected(ctx, current); err != nil {
		return 0, err
	}
	claims := s.mirror.claims(name)
	if len(claims) == 0 {
		s.drop(name)
		return 0, nil
	}
	p := &pass{Syncer: s, target: s.target(name), began: time.Now(), name: name, owner: claims[0], current: current}
	if err := p.look(ctx); err != nil {
		return 0, err
	}
	// Whichever has the Secret keeps it.
	if last := claims[len(claims)-1]; holderOf(p.current) == last.kind() || holderOf(p.good) == last.kind() {
		p.owner = last
	}
	notBefore := s.notBefore(p.owner, p.target)
	share, problem := p.compute(notBefore)

	written, again, err := p.store(ctx, share, problem)
	switch blocked, isBlocked := errors.AsType[*obstacle](err); {
	case isBlocked:
		problem, again, err = blocked, blockedRetry, nil
	case apierrors.IsAlreadyExists(err):
		p.unmirrored = true
		return time.Millisecond, nil
	case again > 0 || apierrors.IsConflict(err) || errors.Is(ctx.Err(), context.Canceled):
		return again, err
	case err != nil:
		problem = &obstacle{"WriteFailed", "the Secret cannot be written: " + err.Error()}
	}
	if share != nil || problem != nil {
		p.settle(claims, written, problem, notBefore)
	}
	if problem != nil && again == 0 {
		again = work.FailureRetry
	}
	return again, err
}

// look finds out what there is, and what there was.
func (p *pass) look(ctx context.Context) error {
	if p.unmirrored = p.unmirrored && p.current == nil; p.unmirrored {
		live := &corev1.Secret{}
		err := p.Cluster.Get(ctx, p.name, live)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if p.unmirrored = err == nil; p.unmirrored {
			p.current = live
		}
	}
	if p.good = record.Share(p.DigestKey, p.current); p.good == nil {
		p.good = p.mirror.memory.lastGood(p.name)
		p.damaged = p.good != nil
	}
	p.timeDamage()
	return nil
}

func holderOf(secret *corev1.Secret) (kind string) {
	if secret == nil {
		return ""
	}
	return secret.Labels[v1alpha1.SyncedByLabel]
}

// compute returns what keyferry's share should be, or why that cannot be known, or neither while reads are under way.
func (p *pass) compute(notBefore time.Time) (share *corev1.Secret, problem error) {
	caller, err := p.Catalog.Caller(p.name.Namespace, "")
	if p.owner.invalid != nil || err != nil {
		p.watch.Load(resolve.Need{})
		return nil, errors.Join(p.owner.invalid, err)
	}
	r := p.owner.recipe
	_, urgent := p.urgent.Load(p.name)
	if p.snapshot = p.watch.Load(resolve.Need{Caller: caller, References: r.References, NotBefore: notBefore, Urgent: urgent}); p.snapshot == nil {
		return nil, nil //nolint:nilnil // The watch says when.
	}
	data, err := r.Build(p.snapshot)
	if err != nil {
		return nil, err
	}
	p.versions = r.Versions(p.snapshot)
	share = &corev1.Secret{Type: r.Type, Data: data.Values, ObjectMeta: metav1.ObjectMeta{
		Namespace: p.name.Namespace, Name: p.name.Name, Labels: maps.Clone(r.Labels), Annotations: maps.Clone(r.Annotations),
	}}
	metav1.SetMetaDataLabel(&share.ObjectMeta, v1alpha1.SyncedByLabel, p.owner.kind())
	p.seal(share, data)
	return share, nil
}

// seal notes on the share how it differs from what pods have been getting.
func (p *pass) seal(share *corev1.Secret, data recipe.Data) {
	previous := p.good
	if previous == nil {
		previous = p.current
	}
	noted, before := record.Of(previous), data.Values
	if previous != nil {
		// An equal digest also shows that an edit which nobody saw was only damage.
		if noted.Seal(p.DigestKey, share); record.SameDigest(share, previous) {
			return
		}
		before = previous.Data
	}
	if p.lostRecord(previous) {
		noted = noted.Assume(data, p.versions, p.lastPossibleChange())
		if previous == nil {
			noted = noted.After(record.Edits(nil, nil, time.Time{}, time.Now()))
		}
	}
	noted.Advance(before, data, p.versions, time.Now()).Seal(p.DigestKey, share)
}

// lostRecord reports whether the owner has synced before, and the record of that went while nobody watched.
func (p *pass) lostRecord(previous *corev1.Secret) bool {
	if p.owner.status.LastChangeTime == nil {
		return false
	}
	return previous == nil || !record.IsOn(previous) && (holderOf(previous) != "" || p.lostLabel())
}

// lastPossibleChange is what the owner's status can say in place of a lost record.
func (p *pass) lastPossibleChange() time.Time {
	status := p.owner.status
	switch {
	case status.Version != "" && status.Version != versionText(p.versions):
		return time.Now()
	case status.Version == "" || status.LastChangeTime.After(p.Began):
		return p.Began // This term would remember a Secret that had gone later.
	}
	return status.LastChangeTime.Add(time.Second - time.Nanosecond) // The status drops the fraction.
}

// An obstacle is a reason other than a failed read for which a Secret is not current.
type obstacle struct{ reason, message string }

func (o *obstacle) Error() string { return o.message }

func reasonOf(problem error) string {
	if blocked, ok := errors.AsType[*obstacle](problem); ok {
		return blocked.reason
	}
	return string(providers.ClassOf(problem))
}

func conflictWith(holder *owner) error {
	return &obstacle{"Conflict", fmt.Sprintf("the %s of the same name keeps this Secret: rename one of the two", holder.kind())}
}
