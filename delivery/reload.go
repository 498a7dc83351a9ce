package delivery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/internal/wake"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	// reloadWait is how long a sidecar waits before it must show its token again. With jitter, it is under the agent's deadline.
	reloadWait = 4 * time.Minute
	// failureWait is the same once a read has failed. Were sidecars sent away at once, an outage
	// would have all of them asking for a token review every few seconds.
	failureWait = time.Minute
	// unattended is how long the reconciler must have been gone for sidecars to reload without it.
	unattended = 10 * time.Minute
	// issueRetry is how often a value that is due is asked for.
	issueRetry = time.Second
)

var errNotNotified = errors.New("the sidecar could not put its new files in place or notify the program, and tries again: see its log")

// A reload is one sidecar's wait for new files.
type reload struct {
	*Server
	call    *call
	plan    *payload.Plan
	sidecar *sidecar
	// notBefore is from when the reads must date. allowed is the last digest that they were made again for.
	notBefore time.Time
	allowed   string
	// replaces tells which issued values a reload can replace, and next is when time alone may bring new files.
	replaces func(expr.Reference) bool
	next     time.Time
	// acceptsStale is set once a store's outage would keep an issued value from being replaced.
	acceptsStale bool
}

// reload answers a sidecar once its files differ from those that it has, and it may take them.
func (s *Server) reload(ctx context.Context, c *call) (*wire.Payload, error) {
	plan, err := payload.NewPlan(c.pod.injection.Frozen.Value())
	if err != nil {
		return nil, err
	}
	r := &reload{Server: s, call: c, plan: plan.Reloadable(), replaces: plan.Replaceable(c.pod.injection.OneOff)}
	if r.sidecar, err = s.findSidecar(ctx, c, plan.Notify != ""); err != nil {
		return nil, err
	}
	if r.sidecar.digest == "" && r.sidecar.receipt.Sent != "" {
		s.report(c, errNotNotified)
	}
	changed := wake.New()
	watch := s.catalog.NewWatch(changed.Send)
	defer watch.Close()
	s.sidecars.Store(c.pod.UID, changed)
	defer s.sidecars.CompareAndDelete(c.pod.UID, changed)

	var failed <-chan time.Time
	reported := ""
	for timeout := time.After(wait.Jitter(reloadWait, 0.25)); ; {
		answer, failure, err := r.look(ctx, watch, changed)
		if answer != nil || err != nil {
			return answer, err
		}
		if failure != nil && failure.Error() != reported {
			s.report(c, failure)
			reported, failed = failure.Error(), time.After(wait.Jitter(failureWait, 0.25))
		}
		var due <-chan time.Time
		if !r.next.IsZero() {
			due = time.After(time.Until(r.next))
		}
		select {
		case <-changed:
			continue
		case <-due:
			continue
		case <-timeout:
		case <-failed:
		case <-s.draining:
		case <-ctx.Done():
		}
		return nil, nil //nolint:nilnil // Nothing is new.
	}
}

// look returns the files to send, if there are any. A failure to have the present ones is no reason to end the wait.
func (r *reload) look(ctx context.Context, watch *resolve.Watch, again wake.Signal) (answer *wire.Payload, failure, err error) {
	c := r.call
	r.next = time.Time{}
	need, err := r.need(c.pod, r.plan)
	if err != nil {
		return nil, nil, err
	}
	need.NotBefore, need.Budget, need.AcceptsStale = r.notBefore, r.limits.readBudget(c.pod.Namespace), r.acceptsStale
	snapshot := watch.Load(need)
	if snapshot == nil {
		return nil, nil, nil
	}
	defer snapshot.Close()
	c.line.References = snapshot.Audit()
	var present payload.Receipt
	if err := r.limits.inTurn(ctx, c.pod.Namespace, func() error {
		present, failure = r.plan.Receipt(r.digestKey(), string(c.pod.UID), snapshot)
		return nil
	}); err != nil {
		return nil, nil, err
	}
	sum := present.Digest
	heldSum, held := payload.SplitDigest(r.sidecar.digest)
	if heldSum == sum && failure == nil {
		present.Digest = r.sidecar.digest
	}
	if err := r.sidecar.confirm(ctx, present); err != nil {
		return nil, nil, err
	}
	schedule, err := r.schedule(ctx, snapshot, held)
	if err != nil {
		return nil, nil, err
	}
	now, pod := time.Now(), cmp.Or(r.informer.Get(c.pod.Namespace, c.pod.Name), c.pod)
	if r.next = schedule.Due; leases.HasCome(schedule.Due, now) {
		r.next = schedule.Urgent
	}
	if leases.HasCome(r.next, now) {
		r.next = time.Time{}
	}
	switch {
	case pod.reload != r.allowed && !slices.Contains([]string{"", sum, heldSum}, pod.reload):
		r.allowed, r.notBefore = pod.reload, now // The reconciler has read something newer.
		again.Send()
	case failure != nil && !r.acceptsStale && leases.HasCome(schedule.Due, now):
		r.acceptsStale = true
		again.Send()
	case failure != nil || sum == heldSum && !leases.HasCome(schedule.Due, now):
	case snapshot.IsStale() && sum != heldSum: // Last good values may be older than the pod's.
	case r.notBefore.IsZero() && snapshot.Oldest().Before(c.arrived) && sum != heldSum:
		r.notBefore = c.arrived // The pod's files may be from a later read by another replica. They must never go back.
		again.Send()
	// Files that a hold keeps back go with an issued value that is about to end. Without them the pod would fail anyway.
	case sum == heldSum || len(held) > 0 && leases.HasCome(schedule.Urgent, now) || r.mayTake(ctx, pod, sum):
		r.next = now.Add(wait.Jitter(issueRetry, 1))
		if failure, err = r.fill(ctx, c, snapshot, r.replaces); err != nil {
			return nil, err, nil
		}
		answer, err = r.send(ctx, snapshot)
	}
	return answer, failure, err
}

// mayTake keeps a value that has not passed its trial from a sidecar that has never been given it.
func (r *reload) mayTake(ctx context.Context, pod *pod, sum string) bool {
	if sent, _ := payload.SplitDigest(digestIn(r.sidecar.receipt.Sent)); sum == pod.reload || sum == sent {
		return true
	}
	ctx, cancel := kube.WithTimeout(ctx)
	defer cancel()
	var beat v1alpha1.Heartbeat
	err := r.cluster.Get(ctx, client.ObjectKey{Name: v1alpha1.HeartbeatName}, &beat)
	return client.IgnoreNotFound(err) == nil && time.Since(beat.Time.Time) > unattended && !pod.held
}

// send records the files first, since from then on the pod may have either. It sends none that the sidecar has.
func (r *reload) send(ctx context.Context, snapshot *resolve.Snapshot) (answer *wire.Payload, err error) {
	var present payload.Receipt
	var containers []wire.Container
	if err := r.limits.inTurn(ctx, r.call.pod.Namespace, func() (err error) {
		if present, err = r.plan.Receipt(r.digestKey(), string(r.call.pod.UID), snapshot); err == nil {
			containers, err = r.plan.Build(snapshot)
		}
		return err
	}); err != nil || present.Digest == r.sidecar.digest {
		return answer, err
	}
	if err := r.sidecar.record(ctx, r.sidecar.receipt.Files, present.String()); err != nil {
		return nil, err
	}
	return &wire.Payload{Containers: containers, FileMode: r.plan.FileMode, FilesDigest: present.Digest, Notify: r.plan.Notify}, nil
}
