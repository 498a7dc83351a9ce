// Package v1alpha1 holds keyferry's custom resources.
//
// +kubebuilder:object:generate=true
// +groupName=keyferry.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of every kind here.
var GroupVersion = schema.GroupVersion{Group: "keyferry.io", Version: "v1alpha1"}

// The names of the kinds that own Secrets.
const (
	SyncedSecretKind        = "SyncedSecret"
	ClusterSyncedSecretKind = "ClusterSyncedSecret"
)

// Ready is the one condition of the kinds that users write.
const Ready = "Ready"

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&SecretSource{}, &SecretSourceList{},
		&SyncedSecret{}, &SyncedSecretList{},
		&ClusterSyncedSecret{}, &ClusterSyncedSecretList{},
		&Rotation{}, &RotationList{},
		&WorkloadStatus{}, &WorkloadStatusList{},
		&Receipt{}, &ReceiptList{},
		&IssueRecord{}, &IssueRecordList{},
		&Heartbeat{}, &HeartbeatList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
