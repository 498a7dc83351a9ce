package delivery

import (
	"context"
	"fmt"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

func (p *pod) holder() v1alpha1.Holder {
	return v1alpha1.Holder{Kind: v1alpha1.PodHolder, Namespace: p.Namespace, Name: p.Name, UID: p.UID}
}

// fill puts the pod's own values in a snapshot. Those that it may replace are issued anew if they are due, or else notReplaced says why not.
func (s *Server) fill(ctx context.Context, c *call, snapshot *resolve.Snapshot, mayReplace func(expr.Reference) bool) (notReplaced, _ error) {
	for _, grant := range snapshot.Grants() {
		value, err := s.ledger.Obtain(ctx, leases.Order{Holder: c.pod.holder(), Grant: grant, Actor: c.line.Actor, Keep: !mayReplace(grant.Reference)})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", grant.Reference, err)
		}
		if snapshot.Fill(grant, value.Secret); value.NotReplaced != nil {
			notReplaced = fmt.Errorf("%s: %w", grant.Reference, value.NotReplaced)
		}
	}
	c.line.References = snapshot.Audit()
	return notReplaced, nil
}

// schedule is that of the first among a sidecar's values that it must replace.
func (r *reload) schedule(ctx context.Context, snapshot *resolve.Snapshot, held []string) (first leases.Schedule, err error) {
	grants := snapshot.Grants()
	if len(grants) == 0 {
		return first, nil
	}
	record, err := r.ledger.Covering(ctx, r.call.pod.holder(), held)
	if err != nil {
		return first, err
	}
	for _, grant := range grants {
		if r.replaces(grant.Reference) {
			first = first.Or(leases.ScheduleOf(leases.Among(record, held, grant.Reference)))
		}
	}
	return first, nil
}
