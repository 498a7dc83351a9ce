package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// IssueRecord lists the values that a store has issued for one pod or synced Secret, so that each is issued once,
// renewed and revoked. It is in keyferry's namespace, only keyferry writes it, and it holds no value.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.holder.kind`
// +kubebuilder:printcolumn:name=Namespace,type=string,JSONPath=`.holder.namespace`
// +kubebuilder:printcolumn:name=Holder,type=string,JSONPath=`.holder.name`
// +kubebuilder:printcolumn:name=Reference,type=string,JSONPath=`.values[0].reference`
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.values[0].state`
// +kubebuilder:printcolumn:name=Ends,type=string,JSONPath=`.values[0].endTime`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.values[0].message`
type IssueRecord struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Holder Holder `json:"holder"`
	// Values has the oldest first.
	// +optional
	Values []IssuedValue `json:"values,omitempty"`
	// Failure is that of the last issue, if it failed.
	// +optional
	Failure *IssueFailure `json:"failure,omitempty"`
}

// The kinds of holder.
const (
	PodHolder    = "Pod"
	SecretHolder = "Secret"
)

// A Holder is what values are issued for.
type Holder struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// UID is a pod's own. A Secret has its namespace's, since one that is deleted and put back holds the same values.
	UID types.UID `json:"uid"`
}

func (h Holder) String() string { return h.Kind + " " + h.Namespace + "/" + h.Name }

// An IssueState is how an issued value stands.
type IssueState string

// The states. docs/leases.md says what each means.
const (
	Issuing    IssueState = "Issuing"
	Live       IssueState = "Live"
	Ended      IssueState = "Ended"
	Revoking   IssueState = "Revoking"
	NotRevoked IssueState = "NotRevoked"
)

// An IssuedValue is one generation of what one reference gives.
type IssuedValue struct {
	// ID is keyferry's own name for it, and is shown as its version.
	ID string `json:"id"`
	// Reference has no field. Identity is the role that it was issued to and, after a space, any ServiceAccount.
	Reference string `json:"reference"`
	// +optional
	Identity string     `json:"identity,omitempty"`
	State    IssueState `json:"state"`
	// Message is what is wrong with it, if anything.
	// +optional
	Message string `json:"message,omitempty"`

	IssueTime metav1.Time `json:"issueTime"`
	// ReplaceTime is from when a new one is due, and EndTime is when it stops working however it is renewed. One that never ends has neither.
	// +optional
	ReplaceTime metav1.Time `json:"replaceTime,omitzero"`
	// +optional
	EndTime metav1.Time `json:"endTime,omitzero"`
	// StopTime is when it ends for want of renewal. It is set while the store answers, but will not renew it.
	// +optional
	StopTime metav1.Time `json:"stopTime,omitzero"`
	// Leased is set if the store can take it back, which it does unless it is renewed.
	// +optional
	Leased bool `json:"leased,omitempty"`
	// Lease is what renews and revokes it, encrypted with the installation's key and bound to the holder.
	// +optional
	Lease []byte `json:"lease,omitempty"`
}

// An IssueFailure is the answer to every request for a while, so that retries cost the store nothing.
type IssueFailure struct {
	Reference string `json:"reference"`
	Reason    string `json:"reason"`
	Message   string `json:"message"`
	// Count is how many issues in a row have failed.
	Count     int32            `json:"count"`
	RetryTime metav1.MicroTime `json:"retryTime"`
}

// IssueRecordList is a list of IssueRecords.
//
// +kubebuilder:object:root=true
type IssueRecordList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []IssueRecord `json:"items"`
}
