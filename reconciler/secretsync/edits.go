package secretsync

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/reconciler/record"
)

// noticeLag is the time that damage is given to reach a pass.
const noticeLag = 250 * time.Millisecond

func (p *pass) timeDamage() {
	intact := p.good != nil && !p.damaged
	if p.wasIntact && !intact {
		p.damagedSince = p.began.Add(-noticeLag)
	}
	p.wasIntact = intact
}

// noteEdits adds to a repair what pods could read before it, so that those which did are restarted.
func (p *pass) noteEdits(ctx context.Context, wanted, share *corev1.Secret) (*corev1.Secret, error) {
	var written *corev1.Secret
	switch {
	case share != nil && p.damaged:
		written = p.good
	case share != nil && p.good == nil && p.current != nil && record.SameDigest(share, p.current):
		written = share
	default:
		return wanted, nil
	}
	found := p.current
	if found != nil && found.ManagedFields == nil { // The mirror drops them, and they tell when each key was written.
		live := &corev1.Secret{}
		if err := p.Cluster.Get(ctx, p.name, live); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		found = found.DeepCopy()
		found.ManagedFields = live.ManagedFields
	}
	noted := record.Of(share).After(record.Edits(written.Data, found, p.damagedSince, time.Now()))
	return p.withRecord(noted, wanted, share), nil
}
