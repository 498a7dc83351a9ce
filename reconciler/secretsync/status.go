package secretsync

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/leases"
	"github.com/keyferry/keyferry/reconciler/work"
)

const (
	synced = "Synced"
	// gather is how long the status of a ClusterSyncedSecret waits for more of its namespaces.
	gather = 250 * time.Millisecond
	// maxVersions keeps the Version column readable.
	maxVersions = 20
)

var syncedSecrets = prometheus.NewDesc("keyferry_synced_secrets", "Secrets that are asked for, by the reason of their Ready condition.", []string{"reason"}, nil)

// An outcome is how one owner's request for one Secret stands.
type outcome struct {
	request         request
	reason, message string
	version         string
	written         int64
	// ends is zero unless it has an issued value that does.
	ends time.Time
}

// settle records the end of a pass for each claim on the Secret.
func (p *pass) settle(claims []*owner, written metav1.Time, problem error) {
	outcomes := make([]outcome, len(claims))
	problems := make([]error, len(claims))
	for i, o := range claims {
		if problems[i] = problem; o != p.owner {
			problems[i] = conflictWith(p.owner)
		}
		outcomes[i] = outcome{request: o.request(), reason: synced, version: versionText(p.versions), written: written.Unix()}
		if problems[i] != nil {
			outcomes[i] = outcome{request: o.request(), reason: reasonOf(problems[i]), message: problems[i].Error()}
		}
		if o == p.owner {
			outcomes[i].ends = p.ends()
		}
	}
	_, urgent := p.urgent.LoadAndDelete(p.name)
	p.mu.Lock()
	before := p.outcomes
	p.outcomes = outcomes
	p.mu.Unlock()

	for i, o := range claims {
		if slices.Contains(before, outcomes[i]) {
			continue
		}
		if problems[i] != nil {
			line := p.auditLine(audit.SecretWrite, o, p.name)
			line.Fail(problems[i])
			line.Reason = outcomes[i].reason
			p.Audit.Write(line)
		}
		if urgent && !o.isClusterWide() {
			p.statuses.Hurry(o.key())
		} else {
			p.reportSoon(o)
		}
	}
}

func versionText(versions map[string]string) string {
	var texts []string
	for _, secret := range slices.Sorted(maps.Keys(versions)) {
		if len(texts) == maxVersions {
			texts = append(texts, "...")
			break
		}
		texts = append(texts, versions[secret])
	}
	return strings.Join(texts, ",")
}

func (s *Syncer) reportSoon(o *owner) {
	if o.isClusterWide() {
		s.statuses.AddAfter(o.key(), gather)
	} else {
		s.statuses.Add(o.key())
	}
}

// report writes an owner's status, if it has changed and every one of its Secrets has been tried.
func (s *Syncer) report(ctx context.Context, name key) (time.Duration, error) {
	o := s.informers.owner(name)
	if o == nil {
		s.mu.Lock()
		delete(s.refreshes, name)
		s.mu.Unlock()
	}
	if o == nil || o.DeletionTimestamp != nil {
		s.statuses.Answered(name)
		return 0, nil
	}
	outcomes, complete := s.outcomesOf(o)
	if !complete {
		return 0, nil
	}
	status := statusOf(o, outcomes)
	if equality.Semantic.DeepEqual(status, o.status) {
		s.statuses.Answered(name)
		return 0, nil
	}
	if err := s.Cluster.Status().Update(ctx, o.withStatus(*status.DeepCopy())); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	s.statuses.Answered(name)
	work.AnnounceReadiness(s.Cluster, o.reference(), o.status.Conditions, status.Conditions)
	if o.status.LastChangeTime != nil && (!status.LastChangeTime.Equal(o.status.LastChangeTime)) {
		s.Cluster.Events.Event(o.reference(), corev1.EventTypeNormal, "Updated", describeUpdate(o.status.Version, status.Version))
	}
	return 0, nil
}

func describeUpdate(before, after string) string {
	if before == after || before == "" || after == "" {
		return "The Secret's content has changed."
	}
	return fmt.Sprintf("The Secret's content has changed, from version %s to %s.", before, after)
}

// outcomesOf maps each of the owner's namespaces to its outcome.
func (s *Syncer) outcomesOf(o *owner) (outcomes map[string]outcome, complete bool) {
	wanted := s.informers.wanted(o)
	outcomes = make(map[string]outcome, len(wanted))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range wanted {
		t := s.targets[name]
		if t == nil {
			return nil, false
		}
		i := slices.IndexFunc(t.outcomes, func(one outcome) bool { return one.request == o.request() })
		if i < 0 {
			return nil, false
		}
		outcomes[name.Namespace] = t.outcomes[i]
	}
	return outcomes, true
}

func statusOf(o *owner, outcomes map[string]outcome) v1alpha1.SyncedSecretStatus {
	status := *o.status.DeepCopy()
	status.Refreshed = o.refresh
	var failed []string
	var ends time.Time
	for _, namespace := range slices.Backward(slices.Sorted(maps.Keys(outcomes))) {
		one := outcomes[namespace]
		if ends = leases.Earliest(ends, one.ends); one.reason != synced {
			failed = append(failed, namespace)
			continue
		}
		status.Version = one.version
		if status.LastChangeTime == nil || status.LastChangeTime.Unix() < one.written {
			status.LastChangeTime = new(metav1.Unix(one.written, 0))
		}
	}
	slices.Reverse(failed)
	if status.EndTime = nil; !ends.IsZero() {
		status.EndTime = &metav1.Time{Time: ends}
	}

	ready := metav1.Condition{Type: v1alpha1.Ready, Status: metav1.ConditionFalse, ObservedGeneration: o.Generation}
	switch {
	case o.invalid != nil:
		ready.Reason, ready.Message = reasonOf(o.invalid), o.invalid.Error()
	case len(failed) == 0:
		ready.Status, ready.Reason = metav1.ConditionTrue, synced
	case o.isClusterWide():
		first := outcomes[failed[0]]
		ready.Reason, ready.Message = first.reason, fmt.Sprintf("in the namespace %s: %s", failed[0], first.message)
		if others := failed[1:]; len(others) > 0 {
			ready.Message += fmt.Sprintf(" (%d more are not current, such as %s)", len(others), strings.Join(others[:min(len(others), 5)], ", "))
		}
	default:
		ready.Reason, ready.Message = outcomes[o.Namespace].reason, outcomes[o.Namespace].message
	}
	ready.Message = work.Shorten(ready.Message)
	meta.SetStatusCondition(&status.Conditions, ready)
	if o.isClusterWide() {
		status.Namespaces = fmt.Sprintf("%d/%d", len(outcomes)-len(failed), len(outcomes))
	}
	return status
}

func (s *Syncer) measure(out chan<- prometheus.Metric) {
	counts := map[string]float64{synced: 0}
	s.mu.Lock()
	for _, t := range s.targets {
		for _, one := range t.outcomes {
			counts[one.reason]++
		}
	}
	s.mu.Unlock()
	for reason, count := range counts {
		out <- prometheus.MustNewConstMetric(syncedSecrets, prometheus.GaugeValue, count, reason)
	}
}
