package webhook

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A Pod is the part of a pod, or of a pod template, that injection looks at. It is only ever
// read: changes are narrow patch operations, so fields that are not here stay as they are.
type Pod struct {
	Metadata metadata `json:"metadata"`
	Spec     struct {
		ServiceAccountName string                        `json:"serviceAccountName"`
		OS                 corev1.PodOS                  `json:"os"`
		NodeSelector       map[string]string             `json:"nodeSelector"`
		SecurityContext    securityContext               `json:"securityContext"`
		Resources          corev1.ResourceRequirements   `json:"resources"`
		ImagePullSecrets   []corev1.LocalObjectReference `json:"imagePullSecrets"`
		Volumes            []volume                      `json:"volumes"`
		InitContainers     []container                   `json:"initContainers"`
		Containers         []container                   `json:"containers"`
	} `json:"spec"`
}

type metadata struct {
	Name         string            `json:"name"`
	GenerateName string            `json:"generateName"`
	Labels       map[string]string `json:"labels"`
	Annotations  map[string]string `json:"annotations"`
}

type securityContext struct {
	RunAsUser      *int64    `json:"runAsUser"`
	FSGroup        *int64    `json:"fsGroup"`
	SeccompProfile *struct{} `json:"seccompProfile"`
}

type volume struct {
	Name     string    `json:"name"`
	EmptyDir *struct{} `json:"emptyDir"`
	// The kubelet mounts these kinds read-only, whatever the container asks.
	ConfigMap   *struct{}   `json:"configMap"`
	Secret      *struct{}   `json:"secret"`
	Projected   *projection `json:"projected"`
	DownwardAPI *struct{}   `json:"downwardAPI"`
	Image       *struct{}   `json:"image"`
}

type projection struct {
	Sources []projectedSource `json:"sources"`
}

type projectedSource struct {
	ServiceAccountToken projectedToken `json:"serviceAccountToken"`
}

type projectedToken struct {
	Audience string `json:"audience"`
	Path     string `json:"path"`
}

type container struct {
	Name            string                        `json:"name"`
	Image           string                        `json:"image"`
	Command         []string                      `json:"command"`
	Args            []string                      `json:"args"`
	Env             []variable                    `json:"env"`
	VolumeMounts    []mount                       `json:"volumeMounts"`
	Resources       corev1.ResourceRequirements   `json:"resources"`
	SecurityContext securityContext               `json:"securityContext"`
	RestartPolicy   corev1.ContainerRestartPolicy `json:"restartPolicy"`
	StartupProbe    handler                       `json:"startupProbe"`
	LivenessProbe   handler                       `json:"livenessProbe"`
	ReadinessProbe  handler                       `json:"readinessProbe"`
	Lifecycle       struct {
		PostStart handler `json:"postStart"`
		PreStop   handler `json:"preStop"`
	} `json:"lifecycle"`
}

type variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type mount struct {
	Name      string `json:"name"`
	MountPath string `json:"mountPath"`
	SubPath   string `json:"subPath,omitempty"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
}

type handler struct {
	Exec corev1.ExecAction `json:"exec"`
}

func (c *container) variable(name string) string {
	for _, variable := range c.Env {
		if variable.Name == name {
			return variable.Value
		}
	}
	return ""
}

// runsAs reports whether the container is set to that user. With nil, any will do.
func (c *container) runsAs(user *int64) bool {
	return user == nil || c.SecurityContext.RunAsUser != nil && *c.SecurityContext.RunAsUser == *user
}

// volumeAt returns the name of the volume mounted at path, if any.
func (c *container) volumeAt(path string) string {
	if i := slices.IndexFunc(c.VolumeMounts, func(m mount) bool { return m.MountPath == path }); i >= 0 {
		return c.VolumeMounts[i].Name
	}
	return ""
}

func (v volume) isReadOnly() bool {
	return v.ConfigMap != nil || v.Secret != nil || v.Projected != nil || v.DownwardAPI != nil || v.Image != nil
}
