package payload

import (
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
)

// An Injection is what a pod's spec and status say of its agent.
type Injection struct {
	// Frozen is the input of NewPlan, and CA is the delivery CA that the agent trusts.
	// Replicas have the same of both, so they share the memory.
	Frozen, CA unique.Handle[string]
	// Receipt and Finished are empty until the agent has finished.
	Receipt  string
	Finished time.Time
	// Waiting is set while the agent runs.
	Waiting *corev1.ContainerStateRunning
	// OneOff are the other init containers that end.
	OneOff []string
}

// InjectionOf returns nil for a pod that has no agent.
func InjectionOf(pod *corev1.Pod) *Injection {
	for i := range pod.Spec.InitContainers {
		container := &pod.Spec.InitContainers[i]
		frozen := variable(container, declaration.FrozenVariable)
		if frozen == "" {
			continue
		}
		injection := &Injection{Frozen: unique.Make(frozen), CA: unique.Make(variable(container, wire.CAVariable))}
		for _, other := range pod.Spec.InitContainers {
			if other.Name != container.Name && other.RestartPolicy == nil {
				injection.OneOff = append(injection.OneOff, other.Name)
			}
		}
		for _, status := range pod.Status.InitContainerStatuses {
			if status.Name != container.Name {
				continue
			}
			injection.Waiting = status.State.Running
			if finished := status.State.Terminated; finished != nil && finished.ExitCode == 0 {
				injection.Receipt, injection.Finished = finished.Message, finished.FinishedAt.Time
			}
		}
		return injection
	}
	return nil
}

func variable(container *corev1.Container, name string) string {
	for _, variable := range container.Env {
		if variable.Name == name {
			return variable.Value
		}
	}
	return ""
}
