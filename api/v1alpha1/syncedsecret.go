package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SyncedSecret keeps the Secret of the same name current.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=keyferry
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Changed,type=date,JSONPath=`.status.lastChangeTime`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type SyncedSecret struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SyncedSecretSpec `json:"spec"`
	// +optional
	Status SyncedSecretStatus `json:"status,omitzero"`
}

// ClusterSyncedSecret keeps the Secret of the same name current in many namespaces. Access is checked as each of them.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=keyferry
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Namespaces,type=string,JSONPath=`.status.namespaces`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Changed,type=date,JSONPath=`.status.lastChangeTime`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type ClusterSyncedSecret struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ClusterSyncedSecretSpec `json:"spec"`
	// +optional
	Status SyncedSecretStatus `json:"status,omitzero"`
}

// A Value is a reference, SOURCE:PATH#FIELD, or a template that holds references.
//
// +kubebuilder:validation:MaxLength=16384
// +kubebuilder:validation:XValidation:rule="self.contains(':') || self.contains('<%')",message="write a reference such as vault:secret/db#password, or a template; plain text goes under literals"
type Value string

// OnDelete is what becomes of a Secret that its object no longer asks for.
//
// +kubebuilder:validation:Enum=Keep;Delete
type OnDelete string

// The values of onDelete.
const (
	Keep   OnDelete = "Keep"
	Delete OnDelete = "Delete"
)

// SyncedSecretSpec is what a Secret is to hold. Keys, labels and annotations that it does not name are left alone.
//
// +kubebuilder:validation:XValidation:rule="has(self.data) || has(self.dataFrom) || has(self.literals)",message="say what the Secret holds: set data, dataFrom or literals"
type SyncedSecretSpec struct {
	// Type is the Secret's. The default is Opaque.
	// +kubebuilder:validation:XValidation:rule="!(self in ['kubernetes.io/service-account-token', 'bootstrap.kubernetes.io/token'])",message="keyferry makes no token Secret: use another type"
	// +optional
	Type corev1.SecretType `json:"type,omitempty"`

	// Data maps each key to a reference or a template.
	// +kubebuilder:validation:MaxProperties=500
	// +kubebuilder:validation:XValidation:rule="self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))",message="a key is made of letters, digits, -, _ and ."
	// +optional
	Data map[string]Value `json:"data,omitempty"`

	// DataFrom lists references whose fields each become a key. Later entries win, and data and literals win over them.
	// +kubebuilder:validation:MaxItems=500
	// +optional
	DataFrom []Value `json:"dataFrom,omitempty"`

	// Literals are keys whose text is no secret.
	// +kubebuilder:validation:MaxProperties=500
	// +kubebuilder:validation:XValidation:rule="self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))",message="a key is made of letters, digits, -, _ and ."
	// +optional
	Literals map[string]string `json:"literals,omitempty"`

	// Labels are put on the Secret.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Annotations are put on the Secret.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`

	// ServiceAccountName is whom the store sees under an access rule with identity: workload. It is in the Secret's namespace.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`
	// +optional
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// OnDelete is Keep, the default, or Delete to remove the Secret with this object or when its namespace is deselected.
	// +optional
	OnDelete OnDelete `json:"onDelete,omitempty"`
}

// ClusterSyncedSecretSpec is a SyncedSecretSpec and the namespaces that get it.
type ClusterSyncedSecretSpec struct {
	SyncedSecretSpec `json:",inline"`

	// NamespaceSelector picks the namespaces. {} picks all but keyferry's own.
	NamespaceSelector metav1.LabelSelector `json:"namespaceSelector"`
}

// SyncedSecretStatus says whether the Secret is current. It changes only when something has.
type SyncedSecretStatus struct {
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Version is the store's version of each secret that was last synced, in the order of their names.
	// +optional
	Version string `json:"version,omitempty"`

	// LastChangeTime is when the Secret's content last changed.
	// +optional
	LastChangeTime *metav1.Time `json:"lastChangeTime,omitempty"`

	// EndTime is when the first of the Secret's issued values ends, however it is renewed.
	// +optional
	EndTime *metav1.Time `json:"endTime,omitempty"`

	// Namespaces is how many of a ClusterSyncedSecret's namespaces are current, such as 11/12.
	// +optional
	Namespaces string `json:"namespaces,omitempty"`

	// Refreshed is the last value of the keyferry.io/refresh annotation that has been acted on.
	// +optional
	Refreshed string `json:"refreshed,omitempty"`
}

// SyncedSecretList is a list of SyncedSecrets.
//
// +kubebuilder:object:root=true
type SyncedSecretList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SyncedSecret `json:"items"`
}

// ClusterSyncedSecretList is a list of ClusterSyncedSecrets.
//
// +kubebuilder:object:root=true
type ClusterSyncedSecretList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ClusterSyncedSecret `json:"items"`
}
