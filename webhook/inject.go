// Package webhook is admission: a pod in, a patch out. It calls nothing over the network and sees no value.
package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/delivery/imagecmd"
)

// usualOperations is about how long the patch of a small pod is.
const usualOperations = 12

// An Injector works out patches.
type Injector struct {
	Agent      Agent
	Registries imagecmd.Registries
	// CA returns the delivery CA for pods to trust.
	CA func() string
}

// Surroundings is what bears on a pod from its namespace and its sources.
type Surroundings struct {
	NamespaceAnnotations map[string]string
	Limits               []corev1.LimitRangeItem
	HasQuota             bool
	// Audience is the resolver's. Without it, a pod gets no token for a store.
	Audience func(source string) string
	// fillsInUsers is set for a template whose pods may be given a runAsUser and an fsGroup before keyferry sees them.
	fillsInUsers bool
}

// An injection is the work on one pod.
type injection struct {
	*Injector
	pod          *Pod
	declared     *declaration.Declaration
	surroundings Surroundings
	ca           string

	before           earlier
	targets          []target
	frozen           declaration.Frozen
	volume, identity string
	audiences        []string
	fileOwner        *int64
}

// Inject returns the patch that gives a pod what it declares, or says why it cannot have it.
// The patch is empty for a pod that has it already.
func (i *Injector) Inject(pod *Pod, declared *declaration.Declaration, surroundings Surroundings) (Patch, error) {
	if declared.IsEmpty() {
		return nil, nil
	}
	in := &injection{Injector: i, pod: pod, declared: declared, surroundings: surroundings, ca: i.CA(), before: pod.earlier()}
	if err := in.plan(); err != nil {
		return nil, err
	}
	frozen, err := in.frozen.Encode()
	if err != nil {
		return nil, err
	}
	// The containers come first, while their indexes still hold.
	patch := make(Patch, 0, usualOperations)
	for _, t := range in.targets {
		if err := in.patchContainer(&patch, t); err != nil {
			return nil, err
		}
	}
	env := []corev1.EnvVar{
		{Name: declaration.FrozenVariable, Value: frozen},
		{Name: wire.AddressesVariable, Value: strings.Join(i.Agent.Addresses, ",")},
		{Name: wire.CAVariable, Value: in.ca},
	}
	hasAgent, index := in.hasAgent(env), 0
	if hasAgent {
		index = in.before.index
	}
	user := cmp.Or(in.fileOwner, in.patchMesh(&patch, index))
	if !hasAgent || !in.before.agent.runsAs(user) || in.agentLacksSeccomp() {
		in.patchAgent(&patch, env, user)
	}
	setEntry(&patch, "/metadata/labels", pod.Metadata.Labels, declaration.InjectedLabel, "true")
	return patch, nil
}

func (in *injection) plan() (err error) {
	spec := &in.pod.Spec
	if spec.OS.Name == corev1.Windows || spec.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows) {
		return errors.New("keyferry cannot inject into a Windows pod: use a SyncedSecret, and remove the keyferry.io annotations")
	}
	if in.targets, err = targets(in.pod, in.declared, in.before); err != nil {
		return err
	}
	if in.declared.Notify != "" && !in.reloads() {
		return fmt.Errorf("%s: nothing would call it: set %s: reload and give a file a name under files-dir, or remove it",
			declaration.NotifyKey, declaration.OnChangeKey)
	}
	if in.fileOwner, err = in.findFileOwner(); err != nil {
		return err
	}
	in.volume, in.identity = in.nameVolume(in.before.volume, volumeName), in.nameVolume(in.before.identity, identityName)
	in.audiences = in.surroundings.audiences(in.declared.Uses())

	in.frozen.Annotations = declaration.Freeze(in.pod.Metadata.Annotations)
	for _, t := range in.targets {
		if t.IsEmpty() {
			continue
		}
		in.frozen.Targets = append(in.frozen.Targets, t.freeze())
		if !t.usesImageCommand() {
			continue
		}
		if _, err := in.Registries.Check(t.Image); err != nil {
			return fmt.Errorf("%s: container %q: %w", t.Annotation(), t.Name, err)
		}
		in.frozen.PullSecrets = in.pullSecrets()
	}
	return nil
}

// pullSecrets are the pod's, as they will be once the agent's own are added.
func (in *injection) pullSecrets() (names []string) {
	for _, secret := range in.pod.Spec.ImagePullSecrets {
		if secret.Name != "" {
			names = append(names, secret.Name)
		}
	}
	for _, name := range in.Agent.PullSecrets {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// find returns the container of that name, unless it is keyferry's or there is none.
func (in *injection) find(name string) *target {
	if i := slices.IndexFunc(in.targets, func(t target) bool { return t.Name == name }); i >= 0 {
		return &in.targets[i]
	}
	return nil
}

func (in *injection) nameVolume(earlier, usual string) string {
	if earlier != "" {
		return earlier
	}
	return unusedName(usual, func(name string) bool {
		return slices.ContainsFunc(in.pod.Spec.Volumes, func(v volume) bool { return v.Name == name })
	})
}

func (in *injection) patchContainer(p *Patch, t target) error {
	wanted := t.mounts(in.declared, in.volume)
	if err := t.checkMounts(wanted, in.pod.Spec.Volumes); err != nil {
		return err
	}
	isOurs := func(m *mount) bool { return m.Name == in.volume || m.Name == in.identity }
	if current := slices.DeleteFunc(slices.Clone(t.VolumeMounts), func(m mount) bool { return !isOurs(&m) }); !slices.Equal(current, wanted) {
		left := removeWhere(p, t.path+"/volumeMounts", t.VolumeMounts, isOurs)
		insert(p, t.path+"/volumeMounts", left, left, wanted...)
	}
	t.patchCommands(p)
	return nil
}

// hasAgent reports whether the earlier agent does the same job, and runs before every container that needs it or cuts it off.
func (in *injection) hasAgent(env []corev1.EnvVar) bool {
	return in.before.agent != nil && !in.redirectedToNothing(in.before.index) &&
		!slices.ContainsFunc(env, func(v corev1.EnvVar) bool { return in.before.agent.variable(v.Name) != v.Value }) &&
		!slices.ContainsFunc(in.audiences, func(audience string) bool { return !in.pod.hasToken(audience) }) &&
		!slices.ContainsFunc(in.targets, func(t target) bool { return !t.IsEmpty() && t.initIndex < in.before.index })
}
