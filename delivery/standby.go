package delivery

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

// A standby keeps a running pod's secrets at hand, for the pods that start during an outage.
type standby struct {
	pod   types.UID
	watch *resolve.Watch
	// since is a time by which the pod had its values.
	since time.Time
}

// keepAtHand reads again if another replica may have given the pod something newer, so that no later pod goes back to an older value.
// Outside a call a pod has no token, so what is read as a workload is refused here, and not polled.
func (p *Pods) keepAtHand(running *pod, s *standby) {
	plan, err := payload.NewPlan(running.injection.Frozen.Value())
	var need resolve.Need
	if err == nil {
		need, err = p.need(running, plan)
	}
	if err != nil {
		return
	}
	need.References = slices.DeleteFunc(need.References, func(ref expr.Reference) bool { return !p.catalog.ServesStale(ref.Source) })
	if snapshot := s.watch.Load(need); snapshot != nil && snapshot.Oldest().Before(s.since) && !hasVersionsOf(running, plan, snapshot) {
		need.NotBefore = s.since
		s.watch.Load(need)
	}
}

// hasVersionsOf reports whether a pod's receipt shows that it has what the snapshot has. A sidecar's files are not in it.
func hasVersionsOf(running *pod, plan *payload.Plan, snapshot *resolve.Snapshot) bool {
	receipt, _ := payload.ParseReceipt(running.injection.Receipt)
	return len(plan.Reloadable().References()) == 0 && slices.EqualFunc(plan.Fixed().References(), receipt.Entries, func(ref expr.Reference, held payload.Entry) bool {
		return held.Version != "" && held.Version == snapshot.VersionOf(ref)
	})
}
