package webhook

import (
	"fmt"
	"path"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
)

const (
	agentName, sidecarName   = "keyferry-agent", "keyferry-reload"
	volumeName, identityName = "keyferry", "keyferry-identity"
	tokenSeconds             = 3600
	// apiTokenDir is where the API server mounts the pod's own token, unless something is there.
	apiTokenDir = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// An Agent is the administrator's say in what is injected.
type Agent struct {
	Image      string
	PullPolicy corev1.PullPolicy
	// PullSecrets are added to the pod's, for an agent image in a private registry.
	PullSecrets []string
	// Addresses are delivery's, in the order to try them.
	Addresses []string
	// Resources replace those that are worked out from the pod, if there are any.
	Resources corev1.ResourceRequirements
}

// patchAgent adds the agent and its volumes, in place of any earlier ones.
func (in *injection) patchAgent(p *Patch, env []corev1.EnvVar, user *int64) {
	spec := &in.pod.Spec
	image := in.Agent.Image
	if in.before.agent != nil && in.before.agent.variable(wire.CAVariable) == in.ca {
		image = in.before.agent.Image // Another webhook may have pointed it at a mirror.
	}
	containers := []corev1.Container{in.container(agentName, image, wire.InitCommand, env, user)}
	if in.reloads() {
		// Without the declaration, it is not mistaken for the agent.
		sidecar := in.container(sidecarName, image, wire.ReloadCommand, env[1:], user)
		sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		containers = append(containers, sidecar)
	}
	in.patchPodResources(p, containers)
	left := removeWhere(p, "/spec/initContainers", spec.InitContainers, in.before.owns)
	insert(p, "/spec/initContainers", left, 0, containers...)

	left = removeWhere(p, "/spec/volumes", spec.Volumes, func(v *volume) bool { return v.Name == in.before.volume || v.Name == in.before.identity })
	insert(p, "/spec/volumes", left, left,
		corev1.Volume{Name: in.volume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
		corev1.Volume{Name: in.identity, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: in.identitySources()}}})

	var pullSecrets []corev1.LocalObjectReference
	for _, name := range in.Agent.PullSecrets {
		if reference := (corev1.LocalObjectReference{Name: name}); !slices.Contains(spec.ImagePullSecrets, reference) {
			pullSecrets = append(pullSecrets, reference)
		}
	}
	insert(p, "/spec/imagePullSecrets", len(spec.ImagePullSecrets), len(spec.ImagePullSecrets), pullSecrets...)
}

func (in *injection) container(name, image, command string, env []corev1.EnvVar, user *int64) corev1.Container {
	resources := in.Agent.Resources
	if len(resources.Requests)+len(resources.Limits) == 0 {
		resources = in.agentResources(command == wire.ReloadCommand)
	}
	return corev1.Container{
		Name:  unusedName(name, func(name string) bool { return in.find(name) != nil }),
		Image: image, ImagePullPolicy: in.Agent.PullPolicy, Args: []string{command}, Env: env,
		Resources: resources, SecurityContext: in.agentSecurity(user),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		VolumeMounts: []corev1.VolumeMount{
			{Name: in.volume, MountPath: wire.VolumeDir},
			{Name: in.identity, MountPath: wire.IdentityDir, ReadOnly: true},
			// The agent needs no access to the API, and adding it would have admission called a second time.
			{Name: in.identity, MountPath: apiTokenDir, ReadOnly: true},
		},
	}
}

func (in *injection) identitySources() []corev1.VolumeProjection {
	sources := []corev1.VolumeProjection{projectToken(wire.Audience, wire.TokenFile)}
	for _, audience := range in.audiences {
		sources = append(sources, projectToken(audience, storeTokenPath(audience)))
	}
	for i, name := range in.frozen.PullSecrets {
		file := fmt.Sprintf("%s/%03d", wire.PullSecretsDir, i)
		sources = append(sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: name}, Optional: new(true),
			Items: []corev1.KeyToPath{
				{Key: corev1.DockerConfigJsonKey, Path: file + corev1.DockerConfigJsonKey},
				{Key: corev1.DockerConfigKey, Path: file + corev1.DockerConfigKey},
			},
		}})
	}
	return sources
}

// reloads reports whether there are files for a sidecar to keep current.
func (in *injection) reloads() bool {
	return in.declared.OnChange == declaration.Reload && slices.ContainsFunc(in.targets, func(t target) bool {
		return slices.ContainsFunc(t.Files, func(file declaration.Entry) bool { return !path.IsAbs(file.Name) })
	})
}

func unusedName(name string, taken func(string) bool) string {
	candidate := name
	for n := 2; taken(candidate); n++ {
		candidate = name + "-" + strconv.Itoa(n)
	}
	return candidate
}
