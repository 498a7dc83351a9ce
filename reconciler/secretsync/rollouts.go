package secretsync

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/reconciler/content"
	"github.com/keyferry/keyferry/reconciler/record"
	"github.com/keyferry/keyferry/resolve/expr"
)

// A Secret is a synced Secret as the workloads that use it need to know it.
type Secret struct {
	// Content is nil if there is no Secret. Foreign is set unless it is as keyferry wrote it.
	Content *content.Object
	Foreign bool
	// Problem is why that may not be what the store holds.
	Problem error
	// Shared is set for the copies of a ClusterSyncedSecret.
	Shared bool
	// Kept is set once nothing syncs it.
	Kept bool

	// References are those that are asked for, whether or not they may be had.
	References []expr.Reference
	// Origins has the references behind each key, AllOrigins those of all keys, and Versions the version of each secret,
	// as of the last read that worked.
	Origins    map[string][]expr.Reference
	AllOrigins []expr.Reference
	Versions   map[string]string
	// Issued has those of the Versions that name issued values, as the Secret itself has them.
	Issued map[string]string
	// Rotating are the references whose earlier value stops working when the store changes it.
	Rotating []expr.Reference
	// ServiceAccount is whom it is read as, under identity: workload.
	ServiceAccount string

	readSince time.Time
}

// OnChange sets whom to tell when Secret may give another answer. Call it before Run.
func (s *Syncer) OnChange(changed func(namespace, name string)) { s.changed = changed }

// Secret returns nil for one that keyferry has nothing to do with. It is not known until it reflects reads made since notBefore.
func (s *Syncer) Secret(namespace, name string, notBefore time.Time) (secret *Secret, known bool) {
	k := key{Namespace: namespace, Name: name}
	if len(s.informers.claims(k)) == 0 {
		return s.kept(k), true
	}
	t := s.target(k)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !t.asked || t.notBefore.Before(notBefore) {
		t.asked, t.notBefore = true, notBefore
		s.secrets.Hurry(k)
	}
	if t.result == nil || t.result.readSince.Before(notBefore) {
		return nil, false
	}
	return t.result, t.result.Content == nil || t.result.Content == s.informers.memory.of(k).content
}

func (s *Syncer) kept(name key) *Secret {
	seen, cached := s.informers.memory.of(name), s.informers.secrets.Get(name.Namespace, name.Name)
	if cached == nil {
		return nil
	}
	return &Secret{
		References: referencesIn(record.Of(cached).Versions), Issued: issuedIn(cached), Content: seen.content, Foreign: record.Owned(s.DigestKey, seen.last) == nil, Kept: true,
		Problem: fmt.Errorf("it is kept, and nothing syncs it any more: ask for it again, or remove its label %s", v1alpha1.SyncedByLabel),
	}
}

// Deleted stands for a synced Secret that is gone with its owner, while pods still have these versions from it.
func Deleted(versions map[string]string) *Secret {
	return &Secret{References: referencesIn(versions), Kept: true, Problem: errors.New("it has been deleted, and nothing syncs it any more: ask for it again, or stop using it")}
}

func referencesIn(versions map[string]string) (references []expr.Reference) {
	for secret := range versions {
		if ref, err := expr.ParseBulk(secret); err == nil {
			references = append(references, ref)
		}
	}
	return references
}

// publish ends a pass that had nothing left to write.
func (p *pass) publish(problem error, readSince time.Time) {
	seen := p.informers.memory.of(p.name)
	if p.current != nil && !p.unlabelled && seen.version != p.current.ResourceVersion {
		return // It has changed again, which brings another pass.
	}
	p.mu.Lock()
	if p.asked {
		result := &Secret{Problem: problem, Shared: p.owner.isClusterWide(), Origins: p.origins, Versions: p.versions, readSince: readSince}
		if p.origins == nil && p.result != nil {
			result.Origins, result.AllOrigins, result.Versions = p.result.Origins, p.result.AllOrigins, p.result.Versions
		}
		if p.owner.recipe != nil {
			result.References, result.ServiceAccount = p.owner.recipe.References, p.owner.serviceAccount
		}
		if p.origins != nil {
			result.AllOrigins = result.References
			result.Rotating = slices.DeleteFunc(slices.Clone(result.References), func(ref expr.Reference) bool { return !p.snapshot.Rotates(ref) })
		}
		if p.current != nil {
			result.Content, result.Foreign, result.Issued = seen.content, p.good == nil || p.damaged, issuedIn(p.current)
		}
		p.result = result
	}
	p.mu.Unlock()
	p.changed(p.name.Namespace, p.name.Name)
	p.secrets.Answered(p.name)
}
