package webhook

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/providers"
)

// audiences are those of the stores that may want to see the pod's own ServiceAccount, sorted.
func (s Surroundings) audiences(uses []declaration.Import) (audiences []string) {
	if s.Audience == nil {
		return nil
	}
	last := ""
	for _, use := range uses {
		if use.Reference.Source == last {
			continue
		}
		last = use.Reference.Source
		if audience := s.Audience(last); audience != "" {
			audiences = append(audiences, audience)
		}
	}
	slices.Sort(audiences)
	return slices.Compact(audiences)
}

func projectToken(audience, path string) corev1.VolumeProjection {
	return corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{
		Audience: audience, ExpirationSeconds: new(int64(tokenSeconds)), Path: path,
	}}
}

func storeTokenPath(audience string) string {
	return wire.StoreTokensDir + "/" + wire.StoreTokenName(audience)
}

// hasToken reports whether the pod's agent will forward a token for the audience.
func (p *Pod) hasToken(audience string) bool {
	identity, wanted := p.earlier().identity, projectedSource{projectedToken{audience, storeTokenPath(audience)}}
	return slices.ContainsFunc(p.Spec.Volumes, func(v volume) bool {
		return v.Name == identity && v.Projected != nil && slices.Contains(v.Projected.Sources, wanted)
	})
}

// checkToken refuses a pod that could never get its secrets. The replica that injected it may not have seen the rule yet.
func (p *Pod) checkToken(audience string) error {
	if p.hasToken(audience) {
		return nil
	}
	return providers.Errorf(providers.Unavailable, "the access rule for this path has identity: workload, and the pod has no token for the audience %q, "+
		"as happens for a moment after the SecretSource changes: create the pod again, as its controller does by itself", audience)
}
