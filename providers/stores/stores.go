// Package stores maps a SecretSource's settings to its provider. It is the only place that knows every store.
package stores

import (
	"context"
	"errors"
	"time"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/aws"
	"github.com/keyferry/keyferry/providers/azure"
	"github.com/keyferry/keyferry/providers/gcp"
	"github.com/keyferry/keyferry/providers/kubernetes"
	"github.com/keyferry/keyferry/providers/onepassword"
	"github.com/keyferry/keyferry/providers/sealedsecrets"
	"github.com/keyferry/keyferry/providers/vault"
	"github.com/keyferry/keyferry/providers/vault/engine"
)

// Reads are seldom where each is billed, or where a watch makes them a safety net only.
const often, seldom = time.Minute, 5 * time.Minute

// A Store is what can be known of a source's store without calling it, and the way to connect.
type Store struct {
	// Kind is the store's key in the source's spec.
	Kind string
	// CheckPath refuses, with cause and fix, a path that is not a plain name in this store.
	// Empty, "." and ".." segments, control characters and "*" have been refused already.
	// A leading "/" is left for it to judge. Nil accepts any path without one.
	CheckPath func(path string) error
	// FoldsCase is set where the store takes two spellings of a name for the same secret.
	FoldsCase bool
	// PerNamespace is set where a path is relative to the caller's namespace.
	PerNamespace bool
	// HasRoles is set where an access rule may name a role to read as.
	HasRoles bool
	// Audience is that of the ServiceAccount tokens that the store takes. It is empty where a rule cannot have identity: workload.
	Audience string
	// RoleIsOptional is set where such a token is an identity by itself.
	RoleIsOptional bool
	// AccountOf is set where a role decides in which account a path lies.
	AccountOf func(role string) string
	// WorkloadsOnly is set where keyferry has no identity of its own.
	WorkloadsOnly bool
	// CheckEngine refuses, with cause and fix, what no engine takes. It is nil where there are only stored secrets.
	CheckEngine func(path, parameters string) error
	// RefreshInterval applies when the source sets none.
	RefreshInterval time.Duration
	// Connect builds the provider. It calls nothing but the environment's Credentials,
	// and keeps no hold of ctx.
	Connect func(ctx context.Context, env Environment) (providers.Provider, error)
}

// Environment is what the running program lends to a provider.
type Environment struct {
	Credentials providers.Credentials
	// VaultTokenFile holds keyferry's ServiceAccount token for Vault. The kubelet rotates it.
	VaultTokenFile string
	// Cluster reaches the API server as keyferry.
	Cluster *kube.Cluster
}

// For returns the store that settings name.
func For(settings v1alpha1.StoreSettings) (Store, error) {
	switch {
	case settings.Vault != nil:
		return Store{
			Kind: "vault", HasRoles: vault.HasRoles(settings.Vault), Audience: vault.Audience(settings.Vault), CheckEngine: engine.Check, RefreshInterval: often,
			Connect: func(ctx context.Context, env Environment) (providers.Provider, error) {
				return vault.New(ctx, settings.Vault, env.Credentials, env.VaultTokenFile, env.Cluster)
			},
		}, nil
	case settings.AWSSecretsManager != nil:
		return Store{
			Kind: "awsSecretsManager", CheckPath: aws.CheckSecretName, HasRoles: true, Audience: aws.Audience, RefreshInterval: seldom,
			AccountOf: aws.AccountOf, WorkloadsOnly: settings.AWSSecretsManager.Auth.None,
			Connect: func(ctx context.Context, env Environment) (providers.Provider, error) {
				return aws.NewSecretsManager(ctx, settings.AWSSecretsManager, env.Credentials)
			},
		}, nil
	case settings.AWSParameterStore != nil:
		return Store{
			Kind: "awsParameterStore", CheckPath: aws.CheckParameterName, HasRoles: true, Audience: aws.Audience, RefreshInterval: often,
			AccountOf: aws.AccountOf, WorkloadsOnly: settings.AWSParameterStore.Auth.None,
			Connect: func(ctx context.Context, env Environment) (providers.Provider, error) {
				return aws.NewParameterStore(ctx, settings.AWSParameterStore, env.Credentials)
			},
		}, nil
	case settings.GCP != nil:
		return Store{
			Kind: "gcp", CheckPath: gcp.CheckName, HasRoles: true, Audience: gcp.Audience(settings.GCP), RoleIsOptional: true, RefreshInterval: seldom,
			WorkloadsOnly: settings.GCP.Auth.None,
			Connect: func(ctx context.Context, env Environment) (providers.Provider, error) {
				return gcp.New(ctx, settings.GCP, env.Credentials)
			},
		}, nil
	case settings.Azure != nil:
		return Store{
			Kind: "azure", CheckPath: azure.CheckName, FoldsCase: true, Audience: azure.Audience(settings.Azure), RefreshInterval: seldom,
			WorkloadsOnly: settings.Azure.Auth.None,
			Connect: func(ctx context.Context, env Environment) (providers.Provider, error) {
				return azure.New(ctx, settings.Azure, env.Credentials)
			},
		}, nil
	case settings.OnePassword != nil:
		return Store{
			Kind: "onePassword", RefreshInterval: often,
			Connect: func(ctx context.Context, env Environment) (providers.Provider, error) {
				return onepassword.New(ctx, settings.OnePassword, env.Credentials)
			},
		}, nil
	case settings.SealedSecrets != nil:
		return Store{
			Kind: "sealedSecrets", CheckPath: kubernetes.CheckName, PerNamespace: true, RefreshInterval: often,
			Connect: func(_ context.Context, env Environment) (providers.Provider, error) {
				return sealedsecrets.New(settings.SealedSecrets, env.Cluster), nil
			},
		}, nil
	case settings.Kubernetes != nil:
		return Store{
			Kind: "kubernetes", CheckPath: kubernetes.CheckName, RefreshInterval: seldom,
			Connect: func(_ context.Context, env Environment) (providers.Provider, error) {
				return kubernetes.New(settings.Kubernetes, env.Cluster)
			},
		}, nil
	default:
		return Store{}, errors.New("it names no store that this version of keyferry knows: upgrade keyferry")
	}
}
