// Package usage reads from a pod which Secrets it uses, and how.
package usage

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
)

// A Way is how a Secret reaches a container.
type Way uint8

// The ways. Only a Volume shows a running container a change.
const (
	Variable Way = iota
	SubPath
	Volume
)

// A Use is one key of a Secret, or all of them if Key is empty.
type Use struct {
	Secret, Key string
	Way         Way
	// Optional is set when the container can start without the key, and OptionalSecret when it can without the Secret.
	Optional, OptionalSecret bool
}

// Of returns each of a pod's uses once.
func Of(spec *corev1.PodSpec) (uses []Use) {
	seen := map[Use]bool{}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			for _, use := range ofContainer(&containers[i], spec.Volumes) {
				if !seen[use] {
					seen[use], uses = true, append(uses, use)
				}
			}
		}
	}
	return uses
}

func ofContainer(container *corev1.Container, volumes []corev1.Volume) (uses []Use) {
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			ref := from.SecretKeyRef
			uses = append(uses, Use{ref.Name, ref.Key, Variable, isTrue(ref.Optional), isTrue(ref.Optional)})
		}
	}
	for _, from := range container.EnvFrom {
		if from.SecretRef != nil {
			uses = append(uses, Use{Secret: from.SecretRef.Name, Way: Variable, Optional: true, OptionalSecret: isTrue(from.SecretRef.Optional)})
		}
	}
	for _, mount := range container.VolumeMounts {
		i := slices.IndexFunc(volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name })
		// The agent's own copy of the pull secrets is nothing that the program holds.
		if i >= 0 && mount.MountPath != wire.IdentityDir {
			for _, secret := range secretsIn(&volumes[i]) {
				uses = append(uses, ofMount(mount, secret)...)
			}
		}
	}
	return uses
}

func secretsIn(volume *corev1.Volume) (secrets []*corev1.SecretProjection) {
	if source := volume.Secret; source != nil {
		secrets = append(secrets, &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: source.SecretName}, Items: source.Items, Optional: source.Optional,
		})
	}
	if volume.Projected != nil {
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				secrets = append(secrets, source.Secret)
			}
		}
	}
	return secrets
}

func ofMount(mount corev1.VolumeMount, secret *corev1.SecretProjection) (uses []Use) {
	way, optional := Volume, isTrue(secret.Optional)
	if mount.SubPath != "" || mount.SubPathExpr != "" {
		way = SubPath
	}
	if len(secret.Items) == 0 {
		return []Use{{secret.Name, mount.SubPath, way, true, optional}}
	}
	for _, item := range secret.Items {
		if mount.SubPath == "" || strings.HasPrefix(item.Path+"/", mount.SubPath+"/") {
			uses = append(uses, Use{secret.Name, item.Key, way, optional, optional})
		}
	}
	return uses
}

func isTrue(flag *bool) bool { return flag != nil && *flag }

// AsksForInjection reports whether annotations name any variable or file, rightly or not.
func AsksForInjection(annotations map[string]string) bool {
	for key := range annotations {
		if strings.HasPrefix(key, declaration.EnvKey) || strings.HasPrefix(key, declaration.FilesKey) {
			declared, err := declaration.Parse(annotations)
			return err != nil || !declared.IsEmpty()
		}
	}
	return false
}
