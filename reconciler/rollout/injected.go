package rollout

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/reconciler/work"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/digest"
	"github.com/keyferry/keyferry/resolve/expr"
)

// receiptCondition holds a pod's own receipt's digest, a space, and a newer receipt for the same values. It keeps
// the versions up to date, since they are all that can be compared if the digest key is lost.
const receiptCondition = v1alpha1.StatusPrefix + "receipt"

// maxReadsAhead is how many references are read for a pod that has yet to get them, to tell why it waits.
// Delivery paces a namespace's starting pods, and these reads must be no way round that.
const maxReadsAhead = 32

// A readKey is what pods that must get the same values have in common. Those for pinned references and for the template have no declaration.
type readKey struct {
	frozen         unique.Handle[string]
	serviceAccount string
	template       bool
}

// values are what such pods would get now. They are yet to be read if there is neither a snapshot nor an error.
type values struct {
	snapshot          *resolve.Snapshot
	err               error
	plan              *payload.Plan
	fixed, reloadable part
}

// A part is what one receipt covers.
type part struct {
	plan       *payload.Plan
	references []expr.Reference
	containers []wire.Container
	// selected and changes have an element for each reference.
	selected []map[string]providers.Bytes
	changes  []decide.Change
}

// read keeps some references polled for as long as each observation asks for them.
func (o *observation) read(k readKey, references []expr.Reference) *values {
	v := &values{}
	o.plans[k] = v
	caller, err := o.roller.Catalog.Caller(o.key.Namespace, k.serviceAccount)
	if v.err = err; err != nil {
		return v
	}
	if o.tracked.watches[k] == nil {
		loop, workload := o.roller.loop, o.key
		o.tracked.watches[k] = o.roller.Catalog.NewWatch(func() { loop.Add(workload) })
	}
	v.snapshot = o.tracked.watches[k].Load(resolve.Need{Caller: caller, References: references, NotBefore: o.tracked.readSince})
	o.reading = o.reading || v.snapshot == nil
	return v
}

// valuesFor returns nil for a pod that is not worth reading for yet.
func (o *observation) valuesFor(p *pod) *values {
	k := readKey{frozen: p.injection.Frozen, serviceAccount: p.serviceAccount}
	if v := o.plans[k]; v != nil {
		return v
	}
	plan, err := payload.NewPlan(k.frozen.Value())
	if err != nil {
		return &values{err: err}
	}
	if p.isStarting() && o.tracked.watches[k] == nil && len(plan.References()) > maxReadsAhead {
		return nil
	}
	v := o.read(k, plan.References())
	v.plan, v.fixed.plan, v.reloadable.plan = plan, plan.Fixed(), plan.Reloadable()
	for _, part := range []*part{&v.fixed, &v.reloadable} {
		if part.references = part.plan.References(); v.snapshot == nil || v.err != nil {
			continue
		}
		part.containers, v.err = part.plan.Build(v.snapshot.Outline())
		for _, ref := range part.references {
			selected, err := v.snapshot.Outline().Select(ref)
			if errors.Is(err, resolve.ErrBusy) { // Any other failure is in what the build did not need.
				v.err = err
			}
			sum, subject := o.roller.DigestKey.New("rotation", ""), o.subjectOf(ref, k.serviceAccount)
			digest.AddMap(sum, selected)
			part.selected, part.changes = append(part.selected, selected), append(part.changes, o.change([]string{subject}, sum.Sum()))
		}
	}
	return v
}

func (o *observation) observeInjected(ctx context.Context, p *observedPod) error {
	injection := p.cached.injection
	if p.cached.uninjected {
		o.observeUninjected(p)
	}
	if injection == nil {
		return nil
	}
	remedy := decide.Restart
	if p.policy.OnChange == declaration.Ignore {
		remedy = decide.Reported
	}
	ca := o.change([]string{deliveryCA}, o.roller.DeliveryCA)
	if p.present = append(p.present, ca); injection.CA.Value() != o.roller.DeliveryCA {
		p.lacks(ca, remedy, ignored, audit.Reference{Reference: deliveryCA})
	}
	if injected := o.injection(); slices.Contains(o.tracked.last.Subjects, injected.Subjects[0]) {
		p.present = append(p.present, injected)
	}
	v := o.valuesFor(p.cached)
	if v == nil {
		p.Unreadable = true
		p.awaitsAgent(o.key.Namespace)
		return nil
	}
	if err := o.observeIssued(ctx, p, v, remedy); err != nil {
		return err
	}
	own, readable := payload.ParseReceipt(injection.Receipt)
	o.useAll(p, v.fixed, own)
	o.useAll(p, v.reloadable, payload.Receipt{})
	switch {
	case v.err != nil:
		p.cannotRead(v.err)
		o.next = decide.Earliest(o.now, o.next, o.now.Add(work.FailureRetry))
		return nil //nolint:nilerr // It is the pod's problem, and not the step's.
	case v.snapshot == nil:
		return nil
	case p.cached.isStarting():
		p.awaitsAgent(o.key.Namespace)
	case !readable:
		p.has(v1alpha1.Unknown, decide.ReasonNoEvidence, "the receipt of the pod "+p.Name+" cannot be read: delete the pod, so that it is made again")
	default:
		p.Fallback = own.Fallback
		o.compareFixed(p, v, own, remedy)
		o.compareReloadable(p, v, remedy)
	}
	p.present = slices.Concat(p.present, v.fixed.changes, v.reloadable.changes)
	return nil
}

func (p *pod) isStarting() bool { return p.injection.Finished.IsZero() && p.injection.Receipt == "" }

func (p *observedPod) awaitsAgent(namespace string) {
	p.has(v1alpha1.Waiting, decide.ReasonStarting,
		fmt.Sprintf("the agent of the pod %s has yet to get its secrets: if that lasts, see 'kubectl describe pod -n %s %[1]s'", p.Name, namespace))
}

func (o *observation) useAll(p *observedPod, part part, held payload.Receipt) {
	for i, ref := range part.references {
		o.use(ref, p.cached.serviceAccount, "", entryAt(held, i).Version)
	}
}

func sumOf(receipt payload.Receipt) string {
	sum, _ := payload.SplitDigest(receipt.Digest)
	return sum
}

func entryAt(receipt payload.Receipt, i int) payload.Entry {
	if i < len(receipt.Entries) {
		return receipt.Entries[i]
	}
	return payload.Entry{}
}

func (o *observation) compareFixed(p *observedPod, v *values, own payload.Receipt, remedy decide.Remedy) {
	key, held := o.roller.DigestKey, own
	if text, isForOwn := strings.CutPrefix(p.conditions[receiptCondition].message, own.Digest+" "); isForOwn {
		if renewed, valid := payload.ParseReceipt(text + " "); valid {
			held = renewed
		}
	}
	sameKey, got := held.KeyID == key.ID(), after(p.cached.injection.Finished, p.cached.seen)
	moved := indexes(v.fixed, func(i int, ref expr.Reference) bool {
		return entryAt(held, i).Version != v.snapshot.VersionOf(ref) && (!sameKey || i < len(held.Entries)) || !sameKey && entryAt(held, i).Version == ""
	})
	switch {
	case !sameKey && len(moved) > 0:
		o.blame(p, v, v.fixed, held, moved, remedy, got)
	case sameKey && sumOf(held) != payload.Digest(key, string(p.cached.UID), v.fixed.containers):
		o.blame(p, v, v.fixed, held, o.differing(p, v.fixed, held), remedy, got)
	case !sameKey || len(moved) > 0:
		if renewed, err := v.fixed.plan.Receipt(key, string(p.cached.UID), v.snapshot); err == nil {
			p.conditions[receiptCondition] = condition{status: corev1.ConditionTrue, message: own.Digest + " " + strings.TrimSpace(renewed.String())}
		}
	}
}

func (o *observation) compareReloadable(p *observedPod, v *values, restart decide.Remedy) {
	if len(v.reloadable.references) == 0 {
		return
	}
	receipt := o.roller.informers.receipts.Get(o.key.Namespace, string(p.cached.UID))
	if receipt == nil {
		p.has(v1alpha1.Unknown, decide.ReasonNoEvidence, "the sidecar of the pod "+p.Name+" has not said which files it has: if that lasts, see its log")
		return
	}
	held, _ := payload.ParseReceipt(receipt.files)
	sent, _ := payload.ParseReceipt(receipt.sent)
	o.useAll(p, v.reloadable, held)
	if p.Ready {
		p.Since = work.Latest(p.Since, receipt.time)
	}
	present := payload.Digest(o.roller.DigestKey, string(p.cached.UID), v.reloadable.containers)
	// New files that differ only in issued values are on their way since the old ones are due.
	if sumOf(held) == present && (receipt.sent == "" || sumOf(sent) == present && sent.Digest != held.Digest) {
		return
	}
	if sumOf(held) == present {
		held = sent
	}
	reread, remedy, which := sets.New(v.plan.Reread(p.cached.injection.OneOff).References()...), restart, o.differing(p, v.reloadable, held)
	if !slices.ContainsFunc(which, func(i int) bool { return !reread.Has(v.reloadable.references[i]) }) {
		p.reload, remedy = present, decide.Reload
	}
	o.blame(p, v, v.reloadable, held, which, remedy, after(receipt.time, receipt.seen))
}

// allowReload has the webhook send a pod's sidecar the present files, and no others.
func (p *observedPod) allowReload() {
	p.conditions[v1alpha1.ReloadCondition] = condition{status: corev1.ConditionTrue, message: p.reload}
	for i := range p.Stale {
		if p.Stale[i].Remedy == decide.Reload {
			p.Stale[i].Remedy = decide.UnderWay
		}
	}
}

func indexes(part part, matches func(int, expr.Reference) bool) (found []int) {
	for i, ref := range part.references {
		if matches(i, ref) {
			found = append(found, i)
		}
	}
	return found
}

// differing picks the references whose own content may differ, from among those of a pod that is known to be stale.
func (o *observation) differing(p *observedPod, part part, held payload.Receipt) []int {
	found := indexes(part, func(i int, ref expr.Reference) bool {
		return entryAt(held, i).Tag != payload.Tag(o.roller.DigestKey, string(p.cached.UID), ref, part.selected[i])
	})
	if len(found) == 0 {
		return indexes(part, func(int, expr.Reference) bool { return true })
	}
	return found
}

// blame notes what a pod lacks, once a read from after it got its values shows that they are the older ones.
func (o *observation) blame(p *observedPod, v *values, part part, held payload.Receipt, which []int, remedy decide.Remedy, got time.Time) {
	for _, i := range which {
		ref := part.references[i]
		stale := p.lacks(part.changes[i], remedy, ignored, audit.Reference{Reference: ref.String(), Version: v.snapshot.VersionOf(ref), PreviousVersion: entryAt(held, i).Version})
		if v.snapshot.Rotates(ref) && entryAt(held, i).Version != v.snapshot.VersionOf(ref) {
			stale.End = rotated
		}
	}
	if v.snapshot.Oldest().Before(got) && o.tracked.readSince.Before(got) {
		o.tracked.readSince, o.reading = got, true
		o.roller.loop.Add(o.key)
	}
}

// after returns a time that has passed, and is after one that another machine gave in whole seconds.
func after(theirs, seen time.Time) time.Time {
	return slices.MinFunc([]time.Time{theirs.Add(time.Second), seen}, time.Time.Compare)
}

// observePins finds the references that name a version whose content is not the latest.
func (o *observation) observePins() {
	for _, serviceAccount := range slices.Sorted(maps.Keys(o.pins)) {
		pins := o.pins[serviceAccount]
		both := slices.Clone(pins)
		for _, ref := range pins {
			ref.Version = ""
			both = append(both, ref)
		}
		v := o.read(readKey{serviceAccount: serviceAccount}, both)
		for i := 0; v.snapshot != nil && i < len(pins); i++ {
			pinned, err := v.snapshot.Select(pins[i])
			latest, latestErr := v.snapshot.Select(both[len(pins)+i])
			if err == nil && latestErr == nil && maps.EqualFunc(pinned, latest, func(a, b providers.Bytes) bool { return bytes.Equal(a, b) }) {
				continue
			}
			message := pins[i].String() + " names a version that is not the latest: remove version= to follow the secret"
			if err := cmp.Or(err, latestErr); err != nil {
				message = pins[i].String() + " names a version that may not be the latest: " + err.Error()
			}
			o.problem = cmp.Or(o.problem, decide.Problem{State: v1alpha1.Pinned, Reason: "Pinned", Message: message})
			for _, use := range o.uses {
				use.Pinned = use.Pinned || use.Reference == pins[i].String()
			}
		}
	}
}
