package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// SecretSource says where secrets are kept and who may have which.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=keyferry
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Store,type=string,JSONPath=`.status.store`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Checked,type=date,JSONPath=`.status.lastCheckTime`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type SecretSource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SecretSourceSpec `json:"spec"`
	// +optional
	Status SecretSourceStatus `json:"status,omitzero"`
}

// SecretSourceSpec is one store and the rules for reading it.
type SecretSourceSpec struct {
	StoreSettings `json:",inline"`

	// RefreshInterval is how often a secret in use is read again.
	// The default is 1m, or 5m for stores that bill per call.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be 1s or more, written like 30s, 5m or 1h"
	// +optional
	RefreshInterval *metav1.Duration `json:"refreshInterval,omitempty"`

	// MaxStale is how long the last good value is served to new pods while the store is
	// unreachable or throttling. The default is 1h, and 0s turns this off.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}(ms|s|m|h))+$')",message="must be written like 0s, 30m or 1h"
	// +optional
	MaxStale *metav1.Duration `json:"maxStale,omitempty"`

	// MaxLeasesPerNamespace is how many issued values one namespace may have at once. The default is 1000.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxLeasesPerNamespace int32 `json:"maxLeasesPerNamespace,omitempty"`

	// Access lists who may read what. Nothing else is allowed. The first rule that matches decides the identity and the role.
	// +kubebuilder:validation:MaxItems=500
	// +optional
	Access []AccessRule `json:"access,omitempty"`
}

// A Verb is a sort of path that a rule allows.
//
// +kubebuilder:validation:Enum=read;issue
type Verb string

// The verbs.
const (
	Read  Verb = "read"
	Issue Verb = "issue"
)

// An Identity is whom a store sees.
//
// +kubebuilder:validation:Enum=keyferry;workload
type Identity string

// The identities.
const (
	KeyferryIdentity Identity = "keyferry"
	WorkloadIdentity Identity = "workload"
)

// AccessRule allows paths to the callers that meet all of its conditions.
//
// +kubebuilder:validation:XValidation:rule="has(self.namespaces) || has(self.namespaceSelector)",message="say whom the rule is for: set namespaces, which may be ['*'], or namespaceSelector"
// +kubebuilder:validation:XValidation:rule="!has(self.roles) || has(self.identity) && self.identity == 'workload'",message="a reference may pick a role only if the store itself checks the caller: set identity to workload, or remove roles"
type AccessRule struct {
	// Namespaces are names, in which * stands for any text.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9*-]{1,63}$`
	// +optional
	Namespaces []string `json:"namespaces,omitempty"`

	// NamespaceSelector matches namespaces by their labels.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// ServiceAccounts narrows the rule to pods that run as one of these. It then serves no SyncedSecret, unless identity is workload.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9.-]{1,253}$`
	// +optional
	ServiceAccounts []string `json:"serviceAccounts,omitempty"`

	// Paths are patterns: * is any text within one segment, ** is one or more segments, and {namespace}
	// is the caller's. {namespace} must stand between characters that no namespace can hold, such as / or _.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=1024
	// +kubebuilder:validation:items:Pattern=`^(\{namespace\}[^{}A-Za-z0-9*-])?([^{}]|[^{}A-Za-z0-9*-](\{namespace\}[^{}A-Za-z0-9*-])+)*([^{}A-Za-z0-9*-]\{namespace\})?$|^\{namespace\}$`
	Paths []string `json:"paths"`

	// Allow is read, the default, for stored secrets, and issue for Vault's other engines.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=2
	// +optional
	Allow []Verb `json:"allow,omitempty"`

	// Identity is keyferry, the default, or workload: the store then sees the caller's own ServiceAccount, and its own policy decides.
	// +optional
	Identity Identity `json:"identity,omitempty"`

	// Role is the Vault role, AWS role, Google service account or Azure client ID to read as.
	// It may hold {namespace} and, with identity: workload, {serviceAccount}.
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	Role string `json:"role,omitempty"`

	// Roles are those that a reference may pick with ?role=. They are written like role, and * stands for any text.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=2048
	// +optional
	Roles []string `json:"roles,omitempty"`
}

// SecretSourceStatus is what the reconciler last saw of the store.
type SecretSourceStatus struct {
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Store is the kind of store that the spec names.
	// +optional
	Store string `json:"store,omitempty"`

	// LastCheckTime is the reconciler's heartbeat. It moves once per refresh interval.
	// +optional
	LastCheckTime *metav1.Time `json:"lastCheckTime,omitempty"`

	// Refreshed is the last value of the keyferry.io/refresh annotation that has been acted on.
	// +optional
	Refreshed string `json:"refreshed,omitempty"`
}

// SecretSourceList is a list of SecretSources.
//
// +kubebuilder:object:root=true
type SecretSourceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SecretSource `json:"items"`
}

// ReasonSyncOnly is that of a source which is ready for SyncedSecrets, but which the webhook may not read.
const ReasonSyncOnly = "SyncOnly"
