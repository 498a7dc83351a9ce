package v1alpha1

// StoreSettings names exactly one store.
//
// +kubebuilder:validation:XValidation:rule="[has(self.vault), has(self.awsSecretsManager), has(self.awsParameterStore), has(self.gcp), has(self.azure), has(self.onePassword), has(self.sealedSecrets), has(self.kubernetes)].exists_one(set, set)",message="name exactly one store: vault, awsSecretsManager, awsParameterStore, gcp, azure, onePassword, sealedSecrets or kubernetes"
type StoreSettings struct {
	// Vault is HashiCorp Vault or OpenBao.
	// +optional
	Vault *VaultStore `json:"vault,omitempty"`

	// AWSSecretsManager is AWS Secrets Manager in one region.
	// +optional
	AWSSecretsManager *AWSStore `json:"awsSecretsManager,omitempty"`

	// AWSParameterStore is AWS Systems Manager Parameter Store in one region.
	// +optional
	AWSParameterStore *AWSStore `json:"awsParameterStore,omitempty"`

	// GCP is Google Cloud Secret Manager in one project.
	// +optional
	GCP *GCPStore `json:"gcp,omitempty"`

	// Azure is one Azure Key Vault.
	// +optional
	Azure *AzureStore `json:"azure,omitempty"`

	// OnePassword is a 1Password Connect server.
	// +optional
	OnePassword *OnePasswordStore `json:"onePassword,omitempty"`

	// SealedSecrets is the SealedSecrets in each caller's own namespace.
	// +optional
	SealedSecrets *SealedSecretsStore `json:"sealedSecrets,omitempty"`

	// Kubernetes is the Secrets of one namespace.
	// +optional
	Kubernetes *KubernetesStore `json:"kubernetes,omitempty"`
}

// SecretRef names a Secret in keyferry's namespace.
type SecretRef struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// SecretKeyRef names one key of a Secret in keyferry's namespace.
type SecretKeyRef struct {
	SecretRef `json:",inline"`
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Key string `json:"key"`
}

// URL is a server's address: http:// or https://, a host, and perhaps a port and a path.
//
// +kubebuilder:validation:MaxLength=2048
// +kubebuilder:validation:XValidation:rule="self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')",message="must be written like https://host:8200, with no user name or query"
type URL string

// HTTPSURL is a server's address: https://, a host, and perhaps a port.
//
// +kubebuilder:validation:MaxLength=2048
// +kubebuilder:validation:XValidation:rule="self.matches('^https://[^/@?# ]+/?$')",message="must be written like https://host, with no user name, path or query"
type HTTPSURL string

// CABundle is PEM certificates to trust.
//
// +kubebuilder:validation:MaxLength=262144
// +kubebuilder:validation:XValidation:rule="self.contains('-----BEGIN CERTIFICATE-----')",message="must be PEM text that holds -----BEGIN CERTIFICATE-----, not base64 of it"
type CABundle string

// VaultStore is a Vault server.
type VaultStore struct {
	// Address is the server's, such as https://vault.example.com:8200.
	Address URL `json:"address"`

	// Namespace is the Vault namespace that holds both the auth method and the mounts.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^[!-~]+$`
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// CABundle is PEM certificates to trust in place of the public authorities.
	// +optional
	CABundle CABundle `json:"caBundle,omitempty"`

	Auth VaultAuth `json:"auth"`
}

// VaultAuth names exactly one way to log in.
//
// +kubebuilder:validation:XValidation:rule="[has(self.kubernetes), has(self.jwt), has(self.appRole), has(self.tokenSecretRef)].exists_one(set, set)",message="name exactly one way to log in: kubernetes, jwt, appRole or tokenSecretRef"
type VaultAuth struct {
	// Kubernetes shows keyferry's ServiceAccount token, whose audience is "vault", to the kubernetes auth method.
	// +optional
	Kubernetes *VaultRoleAuth `json:"kubernetes,omitempty"`

	// JWT shows the same token to the jwt auth method.
	// +optional
	JWT *VaultRoleAuth `json:"jwt,omitempty"`

	// AppRole logs in with a role ID and a secret ID.
	// +optional
	AppRole *VaultAppRoleAuth `json:"appRole,omitempty"`

	// TokenSecretRef holds a Vault token, which keyferry renews if it is renewable.
	// +optional
	TokenSecretRef *SecretKeyRef `json:"tokenSecretRef,omitempty"`
}

// VaultAuthMount says where an auth method is enabled.
type VaultAuthMount struct {
	// MountPath is the method's path under auth/. The default is the method's name.
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:Pattern=`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`
	// +optional
	MountPath string `json:"mountPath,omitempty"`
}

// VaultRoleAuth logs in with keyferry's ServiceAccount token.
type VaultRoleAuth struct {
	VaultAuthMount `json:",inline"`

	// Role is the one to log in as, unless an access rule names another.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Role string `json:"role"`
}

// VaultAppRoleAuth logs in with the approle auth method.
type VaultAppRoleAuth struct {
	VaultAuthMount `json:",inline"`

	// RoleID is the role's ID, not its name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	RoleID string `json:"roleID"`

	// SecretRef holds the secret ID, which must allow any number of uses.
	SecretRef SecretKeyRef `json:"secretRef"`
}

// AWSStore is an AWS service in one region.
type AWSStore struct {
	// Region is one such as eu-west-1.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[a-z]+(-[a-z]+)+-[0-9]+$`
	Region string `json:"region"`

	// Endpoint replaces the service's public address, as for a VPC or FIPS endpoint.
	// +optional
	Endpoint URL `json:"endpoint,omitempty"`

	// STSEndpoint replaces the public address of STS, where roles are assumed.
	// +optional
	STSEndpoint URL `json:"stsEndpoint,omitempty"`

	// CABundle is PEM certificates to trust besides the public authorities.
	// +optional
	CABundle CABundle `json:"caBundle,omitempty"`

	// Auth is by default the identity of keyferry's pods: IRSA, EKS Pod Identity or the node's.
	// +optional
	Auth AWSAuth `json:"auth,omitzero"`
}

// AWSAuth is who keyferry is to AWS.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.none) && self.none) || !(has(self.secretRef) || has(self.role) || has(self.externalID))",message="with none, keyferry has no identity of its own: remove secretRef, role and externalID, or remove none"
type AWSAuth struct {
	// None says that keyferry has no identity here, so only access rules with identity: workload can read.
	// +optional
	None bool `json:"none,omitempty"`

	// SecretRef names a Secret with the keys AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN.
	// +optional
	SecretRef *SecretRef `json:"secretRef,omitempty"`

	// Role is the ARN of a role to assume, unless an access rule names another.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^arn:[a-z-]+:iam::[0-9]{12}:role/.+$`
	// +optional
	Role string `json:"role,omitempty"`

	// ExternalID is sent whenever keyferry's own identity assumes a role.
	// +kubebuilder:validation:MaxLength=1224
	// +optional
	ExternalID string `json:"externalID,omitempty"`
}

// GCPStore is one project's Secret Manager.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.auth) && has(self.auth.none) && self.auth.none) || has(self.workloadIdentityProvider)",message="with auth.none only workloads can read, which needs workloadIdentityProvider"
type GCPStore struct {
	// Project is the project's ID or number.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[a-z0-9][a-z0-9.:-]*$`
	Project string `json:"project"`

	// Location, such as europe-west1, selects that region's regional secrets. Without it they are the global ones.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[a-z][a-z0-9-]*$`
	// +optional
	Location string `json:"location,omitempty"`

	// Endpoint replaces Secret Manager's public address, as for Private Service Connect.
	// +optional
	Endpoint HTTPSURL `json:"endpoint,omitempty"`

	// IAMEndpoint replaces https://iamcredentials.googleapis.com, where service accounts are impersonated.
	// +optional
	IAMEndpoint HTTPSURL `json:"iamEndpoint,omitempty"`

	// WorkloadIdentityProvider is what takes this cluster's ServiceAccount tokens, for access rules with identity: workload.
	// It is projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME or,
	// for GKE's own pool, the cluster: projects/ID/locations/LOCATION/clusters/NAME.
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule="self.matches('^projects/([0-9]+/locations/global/workloadIdentityPools/[a-z0-9-]+/providers|[a-z][a-z0-9-]*/locations/[a-z0-9-]+/clusters)/[a-z0-9-]+$')",message="must be written like projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME or, on GKE, projects/ID/locations/LOCATION/clusters/NAME"
	// +optional
	WorkloadIdentityProvider string `json:"workloadIdentityProvider,omitempty"`

	// STSEndpoint replaces https://sts.googleapis.com, where workloads' tokens are exchanged.
	// +optional
	STSEndpoint HTTPSURL `json:"stsEndpoint,omitempty"`

	// CABundle is PEM certificates to trust besides the public authorities.
	// +optional
	CABundle CABundle `json:"caBundle,omitempty"`

	// Auth is by default the identity of keyferry's pods, such as Workload Identity.
	// +optional
	Auth GCPAuth `json:"auth,omitzero"`
}

// GCPAuth is who keyferry is to Google Cloud.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.none) && self.none) || !(has(self.secretRef) || has(self.role))",message="with none, keyferry has no identity of its own: remove secretRef and role, or remove none"
type GCPAuth struct {
	// None says that keyferry has no identity here, so only access rules with identity: workload can read.
	// +optional
	None bool `json:"none,omitempty"`

	// SecretRef names a Secret with a service account's JSON key under key.json.
	// +optional
	SecretRef *SecretRef `json:"secretRef,omitempty"`

	// Role is the email of a service account to impersonate, unless an access rule names another.
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:Pattern=`^[\w.-]+@[\w.-]+$`
	// +optional
	Role string `json:"role,omitempty"`
}

// AzureStore is one Key Vault's secrets.
type AzureStore struct {
	// Address is the vault's, such as https://example.vault.azure.net.
	Address HTTPSURL `json:"address"`

	// AuthorityHost replaces https://login.microsoftonline.com, as for a sovereign cloud.
	// +optional
	AuthorityHost HTTPSURL `json:"authorityHost,omitempty"`

	// CABundle is PEM certificates to trust besides the public authorities.
	// +optional
	CABundle CABundle `json:"caBundle,omitempty"`

	// Auth is by default the workload identity of keyferry's pods.
	// +optional
	Auth AzureAuth `json:"auth,omitzero"`
}

// AzureAuth is who keyferry is to Microsoft Entra ID.
//
// +kubebuilder:validation:XValidation:rule="!has(self.secretRef) || (has(self.tenantID) && has(self.clientID))",message="a client secret needs tenantID and clientID"
// +kubebuilder:validation:XValidation:rule="!(has(self.none) && self.none) || has(self.tenantID) && !has(self.secretRef) && !has(self.clientID)",message="with none, keyferry has no identity of its own: set tenantID, and remove secretRef and clientID"
type AzureAuth struct {
	// None says that keyferry has no identity here, so only access rules with identity: workload can read.
	// +optional
	None bool `json:"none,omitempty"`

	// TenantID is by default that of keyferry's own workload identity. Access rules with identity: workload need it set.
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9.-]+$`
	// +optional
	TenantID string `json:"tenantID,omitempty"`

	// ClientID is by default the workload identity's.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +optional
	ClientID string `json:"clientID,omitempty"`

	// SecretRef names a Secret with the key AZURE_CLIENT_SECRET.
	// +optional
	SecretRef *SecretRef `json:"secretRef,omitempty"`
}

// OnePasswordStore is the vaults that one Connect token may read.
type OnePasswordStore struct {
	// Address is the Connect server's, such as http://onepassword-connect.onepassword:8080.
	Address URL `json:"address"`

	// CABundle is PEM certificates to trust in place of the public authorities.
	// +optional
	CABundle CABundle `json:"caBundle,omitempty"`

	Auth OnePasswordAuth `json:"auth"`
}

// OnePasswordAuth is who keyferry is to Connect.
type OnePasswordAuth struct {
	// SecretRef names a Secret with the key OP_CONNECT_TOKEN.
	SecretRef SecretRef `json:"secretRef"`
}

// SealedSecretsStore opens SealedSecrets with the cluster's sealing keys.
type SealedSecretsStore struct {
	// KeysNamespace holds the sealing keys. It is usually kube-system, and must be in the chart's readSecretsIn.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`
	KeysNamespace string `json:"keysNamespace"`
}

// KubernetesStore is the Secrets of one namespace.
type KubernetesStore struct {
	// Namespace must be in the chart's readSecretsIn, and cannot be keyferry's own.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`
	Namespace string `json:"namespace"`
}
