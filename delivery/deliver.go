package delivery

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

// shareWindow bounds the age of a read that is shared with a pod which is slow to start, or runs its agent again.
const shareWindow = 10 * time.Second

// deliver answers an init container.
func (s *Server) deliver(ctx context.Context, c *call) (*wire.Payload, error) {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	plan, err := payload.NewPlan(c.pod.injection.Frozen.Value())
	if err != nil {
		return nil, err
	}
	need, err := s.need(c.pod, plan)
	if err != nil {
		return nil, err
	}
	// When this replica first saw the pod is after its creation by any clock, and finer than its creationTimestamp.
	need.NotBefore, need.Budget = c.pod.seen, s.limits.readBudget(c.pod.Namespace)
	if oldest := c.arrived.Add(-shareWindow); oldest.After(need.NotBefore) {
		need.NotBefore = oldest
	}
	commands, err := s.imageCommands(ctx, c, plan, need.NotBefore)
	if err != nil {
		return nil, err
	}
	snapshot, err := s.catalog.Fetch(ctx, need)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	c.line.References = snapshot.Audit()
	if len(snapshot.Grants()) > 0 {
		// Nothing is issued for a pod that could not start anyway.
		if err := s.limits.inTurn(ctx, c.pod.Namespace, func() error {
			_, err := plan.Build(snapshot.Outline())
			return err
		}); err != nil {
			return nil, err
		}
		if _, err := s.fill(ctx, c, snapshot, func(expr.Reference) bool { return true }); err != nil {
			return nil, err
		}
	}
	var answer *wire.Payload
	if err := s.limits.inTurn(ctx, c.pod.Namespace, func() (err error) {
		answer, err = s.build(c.pod, plan, snapshot)
		return err
	}); err != nil {
		return nil, err
	}
	for i, command := range commands {
		launch := answer.Containers[i].Launch
		launch.Image, launch.Ticket = command.Image, command.Ticket
	}
	if snapshot.IsStale() {
		c.line.Outcome = audit.Stale
		s.cluster.Events.Event(c.pod.reference(), corev1.EventTypeWarning, "DeliveredStale",
			"A store is unreachable or throttling, so the pod got the last good values. See 'kubectl get secretsources'.")
	}
	return answer, nil
}

func (s *Server) build(caller *pod, plan *payload.Plan, snapshot *resolve.Snapshot) (*wire.Payload, error) {
	key, uid := s.digestKey(), string(caller.UID)
	containers, err := plan.Build(snapshot)
	if err := cmp.Or(err, snapshot.CheckPairs()); err != nil {
		return nil, err
	}
	receipt, err := plan.Fixed().Receipt(key, uid, snapshot)
	if err != nil {
		return nil, err
	}
	reloadable, err := plan.Reloadable().Receipt(key, uid, snapshot)
	if err != nil {
		return nil, err
	}
	return &wire.Payload{
		Containers: containers, FileMode: plan.FileMode,
		Receipt: receipt.String(), FilesDigest: reloadable.Digest,
	}, nil
}
