package vault

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"math"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/keyferry/keyferry/providers"
)

// beyondAnyMaximum is an increment that Vault answers with the time left until the maximum, which nothing else tells.
const beyondAnyMaximum seconds = 100 * 365 * 24 * 60 * 60

// deadline returns when the value in an engine's reply stops working, however it is renewed.
//
// The token and the lease are stretched to their maximum in turn, and never both at once. A lease dies with its
// token, so after a crash at any point the value ends within one usual term, even if nobody revokes it.
func (c *client) deadline(ctx context.Context, token string, issued reply, started time.Time) (time.Time, error) {
	ends, err := expiryIn(issued)
	if err != nil || issued.LeaseID == "" {
		return ends, err
	}
	info, _, err := c.lookToken(ctx, token)
	if err != nil {
		return ends, err
	}
	lease := providers.Lease{Token: providers.Token(token), ID: providers.Token(issued.LeaseID)}
	type renewal struct {
		renew     func(context.Context, providers.Lease, seconds) (providers.Term, error)
		increment seconds
	}
	var renewals []renewal
	if issued.Renewable {
		renewals = []renewal{{c.renewLease, beyondAnyMaximum}, {c.renewLease, issued.LeaseDuration}}
	} else if issued.LeaseDuration > 0 {
		ends = earliest(ends, started.Add(issued.LeaseDuration.duration()))
	}
	if info.Period == 0 {
		// The usual terms are named, since some renewals would otherwise repeat the last increment.
		before := []renewal{{c.renewToken, beyondAnyMaximum}, {c.renewToken, min(info.CreationTTL, issued.LeaseDuration)}}
		renewals = append(append(before, renewals...), renewal{c.renewToken, info.CreationTTL})
	} else if info.ExplicitMaxTTL > 0 {
		ends = earliest(ends, time.Unix(info.CreationTime, 0).Add(info.ExplicitMaxTTL.duration()))
	}
	for _, step := range renewals {
		term, err := step.renew(ctx, lease, step.increment)
		if err != nil {
			return ends, err
		}
		if step.increment == beyondAnyMaximum {
			ends = earliest(ends, term.Until.Add(-time.Second)) // Vault counts a maximum from the start of a second.
		}
	}
	return ends, nil
}

// expiryIn returns the end that a value has in itself, or the zero time.
func expiryIn(issued reply) (time.Time, error) {
	data, err := decode[struct {
		Certificate       string `json:"certificate"`
		ClientCertificate string `json:"client_certificate"`
		SignedKey         string `json:"signed_key"`
		ExpiresAt         int64  `json:"expires_at_seconds"`
	}](issued)
	switch {
	case err != nil:
		return time.Time{}, err
	case data.Certificate != "" || data.ClientCertificate != "":
		return notAfter(data.Certificate + data.ClientCertificate)
	case data.SignedKey != "":
		return validBefore(data.SignedKey)
	case data.ExpiresAt > 0:
		return time.Unix(data.ExpiresAt, 0), nil
	}
	return time.Time{}, nil
}

func notAfter(text string) (time.Time, error) {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate.NotAfter, nil
		}
	}
	return time.Time{}, peer.Garbled()
}

func validBefore(text string) (time.Time, error) {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text))
	certificate, ok := key.(*ssh.Certificate)
	switch {
	case err != nil, !ok:
		return time.Time{}, peer.Garbled()
	case certificate.ValidBefore > math.MaxInt64: // It never ends.
		return time.Time{}, nil
	}
	return time.Unix(int64(certificate.ValidBefore), 0), nil
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
