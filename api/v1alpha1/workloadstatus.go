package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// WorkloadStatus is the reconciler's answer to whether one workload has the present values. Only keyferry writes it.
// The answer is as recent as the Heartbeat says.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.workload.kind`
// +kubebuilder:printcolumn:name=Workload,type=string,JSONPath=`.workload.name`
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.reason`
// +kubebuilder:printcolumn:name=Until,type=string,JSONPath=`.status.until`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.message`
type WorkloadStatus struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Workload Workload `json:"workload"`
	Status   Verdict  `json:"status"`
}

// A Workload names whatever is at the top of some pods, even a bare pod.
type Workload struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
}

func (w Workload) String() string { return w.Kind + " " + w.Namespace + "/" + w.Name }

// A State is how a workload or a pod stands.
type State string

// The states. docs/rollouts.md says what each means.
const (
	Failing State = "failing"
	Held    State = "held"
	Pending State = "pending"
	Stale   State = "stale"
	Waiting State = "waiting"
	Unknown State = "unknown"
	Pinned  State = "pinned"
	Current State = "current"
)

// States has those first that need attention soonest.
var States = []State{Failing, Held, Pending, Stale, Waiting, Unknown, Pinned, Current}

// Why a stale workload waits. A release ends each of these waits, as it does a hold.
const (
	ReasonTrial   = "Trial"
	ReasonSlot    = "Slot"
	ReasonWindow  = "Window"
	ReasonBackoff = "Backoff"
)

// A Verdict is how a workload stands, and why.
type Verdict struct {
	State State `json:"state"`
	// +optional
	Reason string `json:"reason,omitempty"`
	// +optional
	Message string `json:"message,omitempty"`
	// Until is when the wait ends at the latest, if that is known.
	// +optional
	Until *metav1.Time `json:"until,omitempty"`
	// Trial is the workload that this one waits for, or whose failure holds it.
	// +optional
	Trial *Workload `json:"trial,omitempty"`
	// Releasable is set while a new value of the keyferry.io/release annotation would end the wait.
	// +optional
	Releasable bool `json:"releasable,omitempty"`

	// Pods counts the pods by state, those that are draining or missing too.
	// +optional
	Pods map[State]int32 `json:"pods,omitempty"`
	// Pod is one in the worst state.
	// +optional
	Pod string `json:"pod,omitempty"`
	// StaleSince is when a pod was first found to hold an old value.
	// +optional
	StaleSince *metav1.Time `json:"staleSince,omitempty"`

	// Uses are the references of its pods and of its template. UsesMore is set if they did not all fit.
	// +optional
	Uses []Use `json:"uses,omitempty"`
	// +optional
	UsesMore bool `json:"usesMore,omitempty"`
	// Objects are the Secrets and ConfigMaps that are followed for it, such as secret/db.
	// +optional
	Objects []string `json:"objects,omitempty"`

	// Rotations name those that it is stale for.
	// +optional
	Rotations []string `json:"rotations,omitempty"`
	// LastUpdate is keyferry's own record of its last restart or reload.
	// +optional
	LastUpdate string `json:"lastUpdate,omitempty"`
	// Released is the last value of the keyferry.io/release annotation that has been used up.
	// +optional
	Released string `json:"released,omitempty"`
}

// A Use is one reference.
type Use struct {
	Reference string `json:"reference"`
	// Via is the synced Secret through which the workload gets it.
	// +optional
	Via string `json:"via,omitempty"`
	// Versions are those that its pods were given.
	// +optional
	Versions []string `json:"versions,omitempty"`
	// EndTime is when the first of the issued values that its pods hold ends, however it is renewed.
	// +optional
	EndTime *metav1.Time `json:"endTime,omitempty"`
	// Pinned is set if it names a version whose content is not the latest.
	// +optional
	Pinned bool `json:"pinned,omitempty"`
}

// WorkloadStatusList is a list of WorkloadStatuses.
//
// +kubebuilder:object:root=true
type WorkloadStatusList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []WorkloadStatus `json:"items"`
}
