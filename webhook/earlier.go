package webhook

import (
	"slices"
	"strings"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
)

// An earlier injection is what a pod has on a second invocation, or as a copy of an injected pod.
type earlier struct {
	// agent is nil if the pod has none. It is the init container at index.
	agent *container
	index int
	// volume and identity are the names of its volumes.
	volume, identity string
}

func (p *Pod) earlier() earlier {
	for i := range p.Spec.InitContainers {
		agent := &p.Spec.InitContainers[i]
		if agent.variable(declaration.FrozenVariable) != "" {
			return earlier{agent, i, agent.volumeAt(wire.VolumeDir), agent.volumeAt(wire.IdentityDir)}
		}
	}
	return p.leftovers()
}

// leftovers finds the volumes of a copy that was made without its init containers.
func (p *Pod) leftovers() earlier {
	volumes := p.Spec.Volumes
	for i := 1; i < len(volumes); i++ { // They are added as a pair.
		if values, identity := volumes[i-1], volumes[i]; values.EmptyDir != nil && strings.HasPrefix(values.Name, volumeName) &&
			identity.Projected.isForDelivery() && strings.HasPrefix(identity.Name, identityName) {
			return earlier{volume: values.Name, identity: identity.Name}
		}
	}
	return earlier{}
}

func (p *projection) isForDelivery() bool {
	return p != nil && slices.ContainsFunc(p.Sources, func(s projectedSource) bool { return s.ServiceAccountToken.Audience == wire.Audience })
}

// owns reports whether an init container is the earlier agent or its sidecar.
func (e earlier) owns(c *container) bool {
	return c == e.agent || e.identity != "" && c.volumeAt(wire.IdentityDir) == e.identity
}

func (e earlier) defaultContainer(pod *Pod) string {
	if e.agent == nil {
		for _, c := range pod.Spec.Containers {
			if slices.ContainsFunc(c.VolumeMounts, func(m mount) bool { return m.Name == e.volume }) {
				return c.Name
			}
		}
		return ""
	}
	frozen, _ := declaration.Thaw(e.agent.variable(declaration.FrozenVariable)) // A damaged one has no targets.
	if _, chosen := frozen.Annotations[declaration.ContainersKey]; !chosen {
		for _, target := range frozen.Targets {
			if target.Shares {
				return target.Name
			}
		}
	}
	return ""
}
