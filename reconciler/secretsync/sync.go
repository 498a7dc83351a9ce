package secretsync

import (
	"bytes"
	"cmp"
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
	"github.com/keyferry/keyferry/reconciler/record"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

// blockedRetry is how often a Secret that is in the way, and that keyferry does not watch, is looked at again.
const blockedRetry = 5 * time.Second

// A pass is one attempt to bring a Secret up to date.
type pass struct {
	*Syncer
	*target
	name  key
	owner *owner
	// current is nil if there is no Secret. good is keyferry's part as it was last written, if that is known.
	current, good *corev1.Secret
	// damaged is set when good is from memory.
	damaged  bool
	snapshot *resolve.Snapshot
	origins  map[string][]expr.Reference
	versions map[string]string
	wrote    bool
	// next is when an issued value must be looked at again.
	next time.Time
	// notReplaced is a problem that does not keep the other keys from being written.
	notReplaced error
}

func (s *Syncer) sync(ctx context.Context, name key) (time.Duration, error) {
	current, err := s.labelled(ctx, name)
	if err == nil {
		err = s.removeIfDeselected(ctx, current)
	}
	if err != nil {
		return 0, err
	}
	claims := s.informers.claims(name)
	if len(claims) == 0 {
		s.drop(name)
		return 0, nil
	}
	p := &pass{Syncer: s, target: s.target(name), name: name, owner: claims[0], current: current}
	if err := p.look(ctx); err != nil {
		return 0, err
	}
	// Whichever has the Secret keeps it.
	if last := claims[len(claims)-1]; holderOf(p.current) == last.kind() || holderOf(p.good) == last.kind() {
		p.owner = last
	}
	notBefore := s.notBefore(p.owner, p.target)
	owned, problem := p.compute(ctx, notBefore)
	defer p.snapshot.Close()
	p.denied = owned == nil && (p.denied || p.snapshot != nil && p.snapshot.IsRefused())

	written, again, err := p.store(ctx, owned)
	switch blocked, isBlocked := errors.AsType[*obstacle](err); {
	case isBlocked:
		problem, again, err = blocked, blockedRetry, nil
	case apierrors.IsAlreadyExists(err):
		p.unlabelled = true
		return time.Millisecond, nil
	case again > 0 || apierrors.IsConflict(err) || errors.Is(ctx.Err(), context.Canceled):
		return again, err
	case err != nil:
		problem = &obstacle{"WriteFailed", "the Secret cannot be written: " + err.Error()}
	}
	if owned != nil || problem != nil {
		p.settle(claims, written, problem)
		if !p.wrote { // Otherwise the pass that the write's echo causes does this.
			p.publish(problem, notBefore)
		}
	}
	if problem != nil && again == 0 {
		again = work.FailureRetry
	}
	if due := max(time.Until(p.next), 0) + time.Millisecond; !p.next.IsZero() && (again == 0 || due < again) {
		again = due
	}
	return again, err
}

// labelled returns the whole of a Secret that is watched, or nil.
func (s *Syncer) labelled(ctx context.Context, name key) (secret *corev1.Secret, err error) {
	if s.informers.secrets.Get(name.Namespace, name.Name) == nil {
		return secret, nil
	}
	if secret = s.informers.memory.of(name).last; secret == nil {
		secret = &corev1.Secret{}
		if err = s.Cluster.Get(ctx, name, secret); err == nil {
			s.informers.memory.refill(secret)
		}
	}
	return secret, err
}

// look finds out what there is, and what there was.
func (p *pass) look(ctx context.Context) error {
	if p.unlabelled = p.unlabelled && p.current == nil; p.unlabelled {
		live, before := &corev1.Secret{}, p.informers.memory.of(p.name)
		err := p.Cluster.Get(ctx, p.name, live)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if p.unlabelled = err == nil; p.unlabelled {
			p.current = live
			p.informers.memory.observeUnlabelled(live, before)
		}
	}
	if p.good = record.Owned(p.DigestKey, p.current); p.good == nil {
		p.good = p.informers.memory.lastGood(p.name)
		p.damaged = p.good != nil
	}
	return nil
}

func holderOf(secret *corev1.Secret) (kind string) {
	if secret == nil {
		return ""
	}
	return secret.Labels[v1alpha1.SyncedByLabel]
}

// compute returns what keyferry's part should be, or why that cannot be known, or neither while reads are under way.
func (p *pass) compute(ctx context.Context, notBefore time.Time) (owned *corev1.Secret, problem error) {
	caller, err := p.Catalog.Caller(p.name.Namespace, p.owner.serviceAccount)
	caller.NotAPod = true
	if p.owner.invalid != nil || err != nil {
		p.watch.Load(resolve.Need{})
		return nil, errors.Join(p.owner.invalid, err)
	}
	r := p.owner.recipe
	_, urgent := p.urgent.Load(p.name)
	if p.snapshot = p.watch.Load(resolve.Need{Caller: caller, References: r.References, NotBefore: notBefore, Urgent: urgent}); p.snapshot == nil {
		return nil, nil //nolint:nilnil // The watch says when.
	}
	if ready, err := p.fill(ctx); !ready {
		return nil, err
	}
	data, err := r.Build(p.snapshot)
	if err != nil {
		return nil, err
	}
	p.origins, p.versions = data.Origins, r.Versions(p.snapshot)
	owned = &corev1.Secret{Type: r.Type, Data: data.Values, ObjectMeta: metav1.ObjectMeta{
		Namespace: p.name.Namespace, Name: p.name.Name, Labels: maps.Clone(r.Labels), Annotations: maps.Clone(r.Annotations),
	}}
	metav1.SetMetaDataLabel(&owned.ObjectMeta, v1alpha1.SyncedByLabel, p.owner.kind())
	p.seal(owned)
	return owned, p.notReplaced
}

// seal gives owned the record that it had, with the time and versions brought up to date if its data is new.
func (p *pass) seal(owned *corev1.Secret) {
	previous, now := cmp.Or(p.good, p.current, &corev1.Secret{}), metav1.Now().Rfc3339Copy()
	r := record.Of(previous)
	// An equal digest also shows that an edit which nobody saw was only damage.
	reissued := !maps.Equal(onlyIssued(r.Versions), onlyIssued(p.versions))
	if r.Seal(p.DigestKey, owned); record.SameDigest(owned, previous) && !reissued {
		return
	}
	if p.good == nil { // Anyone may have written this record.
		r.Versions = p.versions
		if r.IsAfter(now.Add(time.Minute)) {
			r.Changes, r.Edits, r.Earlier = nil, nil, now
		}
	}
	if r.Written.IsZero() || now.Before(&r.Written) || reissued || !maps.EqualFunc(r.Overlay(previous, owned).Data, previous.Data, bytes.Equal) {
		r.Written, r.Versions = now, p.versions
	}
	r.Seal(p.DigestKey, owned)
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
