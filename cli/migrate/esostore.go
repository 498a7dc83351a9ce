package migrate

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
)

const esoGroup = "external-secrets.io"

// A storeKey has no namespace for a ClusterSecretStore.
type storeKey struct{ namespace, name string }

// A store is one of External Secrets Operator's, carried over.
type store struct {
	*source
	// path turns one of its keys into the source's path.
	path func(key string) string
	// keepsData is set if a path may still hold the /data/ of Vault's API, as the store names no mount.
	keepsData  bool
	conditions []storeCondition
	identity   identity
	// awsAccount is the one that it reads in, if its role shows that.
	awsAccount string
	// vaults are 1Password's, in the order of the search.
	vaults []string
}

// A storeCondition admits the namespaces that meet any part of it.
type storeCondition struct {
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
	Namespaces        []string              `json:"namespaces"`
	NamespaceRegexes  []*regexp.Regexp      `json:"namespaceRegexes"`
}

type esoStore struct {
	Spec struct {
		Provider struct {
			Vault       *esoVault       `json:"vault"`
			AWS         *esoAWS         `json:"aws"`
			GCP         *esoGCP         `json:"gcpsm"`
			Azure       *esoAzure       `json:"azurekv"`
			OnePassword *esoOnePassword `json:"onepassword"`
			Kubernetes  *esoKubernetes  `json:"kubernetes"`
		} `json:"provider"`
		Conditions []storeCondition `json:"conditions"`
		// These tune the operator itself.
		Controller      json.RawMessage `json:"controller"`
		RetrySettings   json.RawMessage `json:"retrySettings"`
		RefreshInterval json.RawMessage `json:"refreshInterval"`
	} `json:"spec"`
}

type keySelector struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Key       string `json:"key"`
}

// A storeConversion builds a source's settings.
type storeConversion struct {
	*conversion
	v1alpha1.StoreSettings
	store
	sourceName string
	// credentialsName is that of the Secret in keyferry's namespace, and needsAccess the place where keyferry itself must be let in.
	credentialsName, needsAccess string
}

func (c *conversion) isStore() bool {
	return c.Group() == esoGroup && (c.Kind == "SecretStore" || c.Kind == "ClusterSecretStore")
}

func (c *conversion) convertStore() {
	if !c.isStore() {
		return
	}
	key, s := storeKey{name: c.Name}, &storeConversion{conversion: c, sourceName: c.Name, store: store{path: func(key string) string { return key }}}
	if c.Kind == "SecretStore" {
		key.namespace = c.namespace()
		s.sourceName += "." + key.namespace // Sources have no namespace to keep them apart.
	}
	c.stores[key] = nil
	var written esoStore
	if !decode(c, &written) {
		return
	}
	switch provider := written.Spec.Provider; {
	case provider.Vault != nil:
		s.vault(provider.Vault)
	case provider.AWS != nil:
		s.aws(provider.AWS)
	case provider.GCP != nil:
		s.gcp(provider.GCP)
	case provider.Azure != nil:
		s.azure(provider.Azure)
	case provider.OnePassword != nil:
		s.onePassword(provider.OnePassword)
	case provider.Kubernetes != nil:
		s.kubernetes(provider.Kubernetes)
	default:
		c.fail(c.Find("spec.provider"), "it names no provider: add one")
	}
	if c.failed() {
		return
	}
	if s.store.source = c.source(s.sourceName, s.StoreSettings); c.failed() {
		return
	}
	s.store.origin, s.conditions = cmp.Or(s.store.origin, c.origin()), written.Spec.Conditions
	c.stores[key] = new(s.store) // A copy, which does not keep the object in memory.
	if s.needsAccess != "" {
		s.note("the SecretSource %s reads as keyferry's own ServiceAccounts: give them access in %s", s.store.Name, s.needsAccess)
	}
}

func (s *storeConversion) at(path string) manifest.Node { return s.Find("spec.provider." + path) }

// credential asks for a copy of one key, since a source's credentials are in keyferry's namespace.
func (s *storeConversion) credential(from keySelector, key string) v1alpha1.SecretRef {
	if s.Kind == "SecretStore" || from.Namespace == "" {
		from.Namespace = cmp.Or(s.Namespace, s.DefaultNamespace)
	}
	// Stores with the same credentials share the copy, and so may share a source.
	s.credentialsName = cmp.Or(s.credentialsName, s.credentials[from], s.sourceName+"-credentials")
	s.credentials[from] = s.credentialsName
	s.note("copy the key %s of the Secret %s/%s to the key %s of a Secret %s in keyferry's namespace", from.Key, from.Namespace, from.Name, key, s.credentialsName)
	return v1alpha1.SecretRef{Name: s.credentialsName}
}

type esoVault struct {
	Server     string          `json:"server"`
	Path       string          `json:"path"`
	Version    string          `json:"version"`
	Namespace  string          `json:"namespace"`
	CABundle   []byte          `json:"caBundle"`
	CAProvider json.RawMessage `json:"caProvider"`
	Auth       struct {
		TokenSecretRef *keySelector `json:"tokenSecretRef"`
		AppRole        *struct {
			Path      string      `json:"path"`
			RoleID    string      `json:"roleId"`
			SecretRef keySelector `json:"secretRef"`
		} `json:"appRole"`
		Kubernetes *struct {
			MountPath         string          `json:"mountPath"`
			Role              string          `json:"role"`
			ServiceAccountRef accountRef      `json:"serviceAccountRef"`
			SecretRef         json.RawMessage `json:"secretRef"`
		} `json:"kubernetes"`
		JWT *struct {
			Path  string `json:"path"`
			Role  string `json:"role"`
			Token struct {
				ServiceAccountRef accountRef `json:"serviceAccountRef"`
				Audiences         []string   `json:"audiences"`
				ExpirationSeconds int        `json:"expirationSeconds"`
			} `json:"kubernetesServiceAccountToken"`
		} `json:"jwt"`
	} `json:"auth"`
}

func (s *storeConversion) vault(v *esoVault) {
	s.Vault = &v1alpha1.VaultStore{Address: v1alpha1.URL(v.Server), Namespace: v.Namespace, CABundle: v1alpha1.CABundle(v.CABundle)}
	if v.CAProvider != nil {
		s.warn(s.at("vault.caProvider"), "caProvider: a source holds its CA itself: paste the certificate into its caBundle")
	}
	// In the order in which the operator tries them.
	switch auth := v.Auth; {
	case auth.TokenSecretRef != nil:
		s.Vault.Auth.TokenSecretRef = &v1alpha1.SecretKeyRef{SecretRef: s.credential(*auth.TokenSecretRef, "token"), Key: "token"}
	case auth.AppRole != nil:
		s.Vault.Auth.AppRole = &v1alpha1.VaultAppRoleAuth{
			VaultAuthMount: authMount(auth.AppRole.Path, "approle"), RoleID: auth.AppRole.RoleID,
			SecretRef: v1alpha1.SecretKeyRef{SecretRef: s.credential(auth.AppRole.SecretRef, "secret-id"), Key: "secret-id"},
		}
	case auth.Kubernetes != nil:
		s.Vault.Auth.Kubernetes = &v1alpha1.VaultRoleAuth{VaultAuthMount: authMount(auth.Kubernetes.MountPath, "kubernetes"), Role: s.vaultRole(auth.Kubernetes.ServiceAccountRef, auth.Kubernetes.Role)}
	case auth.JWT != nil:
		s.Vault.Auth.JWT = &v1alpha1.VaultRoleAuth{VaultAuthMount: authMount(auth.JWT.Path, "jwt"), Role: s.vaultRole(auth.JWT.Token.ServiceAccountRef, auth.JWT.Role)}
	}
	mount := strings.Trim(v.Path, "/")
	s.keepsData = mount == "" && v.Version != "v1"
	s.path = func(key string) string {
		if mount == "" {
			return strings.TrimPrefix(key, "/")
		}
		key, hadMount := strings.CutPrefix(key, mount+"/")
		if hadMount && v.Version != "v1" {
			key = strings.TrimPrefix(key, "data/")
		}
		return mount + "/" + strings.TrimPrefix(key, "/")
	}
}

// vaultRole returns the source's own.
func (s *storeConversion) vaultRole(account accountRef, role string) string {
	if s.isReaders(account) && role != "" {
		s.identity = identity{account.Name, role}
		s.noteWorkloadRole(role)
		role = s.VaultRole
	}
	s.noteVaultRole(role)
	return role
}

type esoAWS struct {
	Service    string `json:"service"`
	Region     string `json:"region"`
	Role       string `json:"role"`
	ExternalID string `json:"externalID"`
	Prefix     string `json:"prefix"`
	Auth       struct {
		JWT struct {
			ServiceAccountRef accountRef `json:"serviceAccountRef"`
		} `json:"jwt"`
		SecretRef *struct {
			ID      keySelector  `json:"accessKeyIDSecretRef"`
			Key     keySelector  `json:"secretAccessKeySecretRef"`
			Session *keySelector `json:"sessionTokenSecretRef"`
		} `json:"secretRef"`
	} `json:"auth"`
	SessionTagsPolicy string `json:"sessionTagsPolicy"`
	// This is for writing to the store.
	SecretsManager json.RawMessage `json:"secretsManager"`
}

func (s *storeConversion) aws(a *esoAWS) {
	settings := &v1alpha1.AWSStore{Region: a.Region, Auth: v1alpha1.AWSAuth{Role: a.Role, ExternalID: a.ExternalID}}
	account, _ := s.cloudAccount(a.Auth.JWT.ServiceAccountRef)
	s.awsAccount = parseARN(cmp.Or(a.Role, account.awsRole)).account
	// A workload takes one role, where the operator could take a second with the first.
	if keys := a.Auth.SecretRef; account.awsRole != "" && a.Role == "" {
		s.identity, settings.Auth = identity{a.Auth.JWT.ServiceAccountRef.Name, account.awsRole}, v1alpha1.AWSAuth{None: true}
	} else if keys == nil {
		s.needsAccess = "AWS"
	} else {
		s.credential(keys.ID, "AWS_ACCESS_KEY_ID")
		settings.Auth.SecretRef = new(s.credential(keys.Key, "AWS_SECRET_ACCESS_KEY"))
		if keys.Session != nil {
			s.credential(*keys.Session, "AWS_SESSION_TOKEN")
		}
	}
	s.allowOnly(s.at("aws.sessionTagsPolicy"), a.SessionTagsPolicy, "None")
	s.allowOnly(s.at("aws.service"), a.Service, "SecretsManager", "ParameterStore")
	if a.Service == "ParameterStore" {
		s.AWSParameterStore, s.path = settings, func(key string) string { return parameterName(a.Prefix + key) }
	} else {
		s.AWSSecretsManager, s.path = settings, func(key string) string { return a.Prefix + key }
	}
}

func parameterName(name string) string { return "/" + strings.TrimPrefix(name, "/") }

// allowOnly refuses a setting that is given and is none of these.
func (c *conversion) allowOnly(key manifest.Node, setting string, allowed ...string) {
	if setting != "" && !slices.Contains(allowed, setting) {
		c.fail(key, "%s: keyferry has nothing like %.40s: use %s, or leave this object with its operator", key.Text(), setting, strings.Join(allowed, " or "))
	}
}

type esoGCP struct {
	ProjectID string `json:"projectID"`
	Location  string `json:"location"`
	Selection string `json:"secretVersionSelectionPolicy"`
	Auth      struct {
		WorkloadIdentity struct {
			ServiceAccountRef accountRef `json:"serviceAccountRef"`
			Project           string     `json:"clusterProjectID"`
			Location          string     `json:"clusterLocation"`
			Cluster           string     `json:"clusterName"`
		} `json:"workloadIdentity"`
		SecretRef *struct {
			Key keySelector `json:"secretAccessKeySecretRef"`
		} `json:"secretRef"`
	} `json:"auth"`
}

func (s *storeConversion) gcp(g *esoGCP) {
	s.GCP = &v1alpha1.GCPStore{Project: cmp.Or(g.ProjectID, s.GCPProject), Location: g.Location}
	if s.GCP.Project == "" {
		s.fail(s.at("gcpsm"), "it names no project: give it with --gcp-project")
	}
	s.allowOnly(s.at("gcpsm.secretVersionSelectionPolicy"), g.Selection, "LatestOrFail")
	gke := g.Auth.WorkloadIdentity
	switch account, found := s.cloudAccount(gke.ServiceAccountRef); {
	case g.Auth.SecretRef != nil:
		s.GCP.Auth.SecretRef = new(s.credential(g.Auth.SecretRef.Key, "key.json"))
	case found && gke.Location != "" && gke.Cluster != "":
		s.identity, s.GCP.Auth.None = identity{gke.ServiceAccountRef.Name, account.gcpAccount}, true
		s.GCP.WorkloadIdentityProvider = "projects/" + cmp.Or(gke.Project, s.GCP.Project) + "/locations/" + gke.Location + "/clusters/" + gke.Cluster
	default:
		s.needsAccess = "Google Cloud"
	}
}

type esoAzure struct {
	VaultURL          string                 `json:"vaultUrl"`
	TenantID          string                 `json:"tenantId"`
	AuthType          string                 `json:"authType"`
	EnvironmentType   string                 `json:"environmentType"`
	IdentityID        string                 `json:"identityId"`
	AuthSecretRef     map[string]keySelector `json:"authSecretRef"`
	ServiceAccountRef accountRef             `json:"serviceAccountRef"`
	UseAzureSDK       bool                   `json:"useAzureSDK"`
}

func (s *storeConversion) azure(a *esoAzure) {
	s.Azure = &v1alpha1.AzureStore{Address: v1alpha1.HTTPSURL(a.VaultURL), Auth: v1alpha1.AzureAuth{TenantID: a.TenantID, ClientID: a.IdentityID}}
	s.allowOnly(s.at("azurekv.environmentType"), a.EnvironmentType, "PublicCloud")
	account, _ := s.cloudAccount(a.ServiceAccountRef)
	if tenant := cmp.Or(a.TenantID, account.azureTenant); a.AuthType == "WorkloadIdentity" && account.azureClient != "" && tenant != "" {
		s.identity, s.Azure.Auth = identity{a.ServiceAccountRef.Name, account.azureClient}, v1alpha1.AzureAuth{None: true, TenantID: tenant}
	} else {
		s.needsAccess = "Azure, through workload identity"
	}
	if id, found := a.AuthSecretRef["clientId"]; found {
		s.note("to keep the store's own client instead of workload identity, write the key %s of the Secret %s/%s as the source's auth.clientID, and set its auth.secretRef",
			id.Key, cmp.Or(id.Namespace, s.Namespace, s.DefaultNamespace), id.Name)
	}
	s.path = func(key string) string { return strings.TrimPrefix(key, "secret/") }
}

type esoOnePassword struct {
	ConnectHost string         `json:"connectHost"`
	Vaults      map[string]int `json:"vaults"`
	Auth        struct {
		SecretRef struct {
			Token keySelector `json:"connectTokenSecretRef"`
		} `json:"secretRef"`
	} `json:"auth"`
}

func (s *storeConversion) onePassword(o *esoOnePassword) {
	s.vaults = slices.SortedFunc(maps.Keys(o.Vaults), func(a, b string) int { return cmp.Or(cmp.Compare(o.Vaults[a], o.Vaults[b]), cmp.Compare(a, b)) })
	if len(s.vaults) == 0 {
		s.fail(s.at("onepassword.vaults"), "vaults: it names none: add one")
	}
	s.OnePassword = &v1alpha1.OnePasswordStore{
		Address: v1alpha1.URL(o.ConnectHost), Auth: v1alpha1.OnePasswordAuth{SecretRef: s.credential(o.Auth.SecretRef.Token, "OP_CONNECT_TOKEN")},
	}
}

type esoKubernetes struct {
	RemoteNamespace string          `json:"remoteNamespace"`
	Auth            json.RawMessage `json:"auth"`
	Server          struct {
		URL        string          `json:"url"`
		CABundle   json.RawMessage `json:"caBundle"`
		CAProvider json.RawMessage `json:"caProvider"`
	} `json:"server"`
}

func (s *storeConversion) kubernetes(k *esoKubernetes) {
	s.Kubernetes = &v1alpha1.KubernetesStore{Namespace: cmp.Or(k.RemoteNamespace, "default")}
	host := strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(k.Server.URL, "https://"), "/"), ":443")
	if !slices.Contains([]string{"", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}, host) {
		s.fail(s.at("kubernetes.server.url"), "url: keyferry reads Secrets in its own cluster only: leave this store with its operator")
	}
	s.note("add %s to the chart's readSecretsIn", s.Kubernetes.Namespace)
}
