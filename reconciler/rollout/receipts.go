package rollout

import (
	"fmt"
	"maps"
	"strings"
	"time"
	"unique"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

// receiptCondition holds a pod's own receipt's digest, a space, and a newer receipt for the same values. It keeps
// the versions up to date, since they are all that can be compared if the digest key is lost.
const receiptCondition = v1alpha1.StatusPrefix + "receipt"

// A recipient is what pods that must get the same values have in common.
type recipient struct {
	frozen         unique.Handle[string]
	serviceAccount string
}

// A supply keeps the values of one recipient polled.
type supply struct {
	plan       *payload.Plan
	references []expr.Reference
	watch      *resolve.Watch
	// doubts maps each receipt that does not match to when it was first seen. Only a later read can show it to be old.
	doubts    map[string]time.Time
	notBefore time.Time
}

// checkInjections compares the receipts of injected pods with what they would get now.
func (a *assessment) checkInjections() {
	groups := map[recipient][]*finding{}
	for i := range a.findings {
		if f := &a.findings[i]; f.injection != nil && a.policy(f.pod) != declaration.Ignore {
			who := recipient{f.injection.Frozen, f.serviceAccount}
			groups[who] = append(groups[who], f)
		}
	}
	maps.DeleteFunc(a.supplies, func(who recipient, s *supply) bool {
		if groups[who] == nil {
			s.watch.Close()
		}
		return groups[who] == nil
	})
	for who, findings := range groups {
		if err := a.checkGroup(who, findings); err != nil {
			for _, f := range findings {
				f.failure = err
			}
		}
	}
}

func (a *assessment) checkGroup(who recipient, findings []*finding) error {
	s := a.supplies[who]
	if s == nil {
		plan, err := payload.NewPlan(who.frozen.Value())
		if err != nil {
			return err
		}
		s = &supply{plan: plan.Fixed(), references: plan.Fixed().References(), watch: a.Catalog.NewWatch(a.wake)}
		a.supplies[who] = s
	}
	caller, err := a.Catalog.Caller(a.key.namespace, who.serviceAccount)
	if err != nil || len(s.references) == 0 {
		return err
	}
	snapshot := s.watch.Load(resolve.Need{Caller: caller, References: s.references, NotBefore: work.Latest(a.Began, a.confirmAt, s.notBefore)})
	if snapshot == nil {
		a.reading = true
		return nil
	}
	containers, err := s.plan.Build(snapshot)
	if err != nil {
		return err
	}
	c := comparison{a, s, snapshot, containers, make([]string, len(s.references)), map[string][]audit.Reference{}}
	for i, ref := range s.references {
		c.versions[i] = snapshot.VersionOf(ref)
	}
	piece := fmt.Sprint(payload.Digest(a.DigestKey, string(a.workload.UID), containers), c.versions)
	doubts := map[string]time.Time{}
	for _, f := range findings {
		if f.latest {
			a.values[piece] = true
		}
		if causes := c.check(f); len(causes) > 0 {
			a.blame(f, "", causes...)
			seen, known := s.doubts[f.injection.Receipt]
			if !known {
				seen = f.seen
			}
			doubts[f.injection.Receipt], s.notBefore = seen, work.Latest(s.notBefore, seen)
		}
	}
	if s.doubts = doubts; snapshot.Oldest().Before(s.notBefore) {
		a.reading = true
		a.wake()
	}
	return nil
}

// A comparison is the present values of one supply.
type comparison struct {
	*assessment
	*supply
	snapshot   *resolve.Snapshot
	containers []wire.Container
	versions   []string
	// explained saves working out the same causes for each replica.
	explained map[string][]audit.Reference
}

// check returns what a pod holds an old value of.
func (c comparison) check(f *finding) []audit.Reference {
	own, delivered := payload.ParseReceipt(f.injection.Receipt)
	if !delivered {
		return nil
	}
	f.misled = f.misled || own.Fallback
	held := own
	if text, isForOwn := strings.CutPrefix(f.renewedReceipt, own.Digest+" "); isForOwn {
		if renewed, valid := payload.ParseReceipt(text + " "); valid {
			held = renewed
		}
	}
	moved := c.differing(held, func(i int, mark payload.Mark) bool { return mark.Version != c.versions[i] })
	sameKey := held.KeyID == c.DigestKey.ID()
	if !sameKey && len(moved) > 0 {
		return moved
	}
	if sameKey && held.Digest != payload.Digest(c.DigestKey, string(f.UID), c.containers) {
		return c.explain(f, held, moved)
	}
	if !sameKey || len(moved) > 0 {
		f.renewal = func() (string, error) {
			receipt, err := c.plan.Receipt(c.DigestKey, string(f.UID), c.snapshot)
			return own.Digest + " " + strings.TrimSpace(receipt.String()), err
		}
	}
	return nil
}

// explain picks the references whose own content differs, from among those of a pod that is known to be stale.
func (c comparison) explain(f *finding, held payload.Receipt, moved []audit.Reference) []audit.Reference {
	like := fmt.Sprint(moved)
	if c.explained[like] == nil {
		now, _ := c.plan.Receipt(c.DigestKey, string(f.UID), c.snapshot) // The same build has just worked.
		causes := c.differing(held, func(i int, mark payload.Mark) bool { return i < len(now.Marks) && mark.Tag != now.Marks[i].Tag })
		if len(causes) == 0 { // The receipt was cut short.
			for i, ref := range c.references {
				causes = addCauses(causes, audit.Reference{Reference: ref.String(), Version: c.versions[i]})
			}
		}
		c.explained[like] = causes
	}
	return c.explained[like]
}

func (c comparison) differing(held payload.Receipt, differs func(int, payload.Mark) bool) (causes []audit.Reference) {
	for i, mark := range held.Marks[:min(len(held.Marks), len(c.references))] {
		if differs(i, mark) {
			causes = addCauses(causes, audit.Reference{Reference: c.references[i].String(), Version: c.versions[i], PreviousVersion: mark.Version})
		}
	}
	return causes
}
