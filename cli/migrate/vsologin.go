package migrate

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
)

const vsoGroup = "secrets.hashicorp.com"

// vsoConnection and vsoAuth are the specs of Vault Secrets Operator's VaultConnection and VaultAuth.
type vsoConnection struct {
	Address       string          `json:"address"`
	CASecret      string          `json:"caCertSecretRef"`
	SkipTLSVerify bool            `json:"skipTLSVerify"`
	Timeout       json.RawMessage `json:"timeout"`
}

type vsoAuth struct {
	Connection        string     `json:"vaultConnectionRef"`
	Namespace         string     `json:"namespace"`
	AllowedNamespaces []string   `json:"allowedNamespaces"`
	Method            string     `json:"method"`
	Mount             string     `json:"mount"`
	Kubernetes        vsoAccount `json:"kubernetes"`
	JWT               vsoAccount `json:"jwt"`
	// This is for the operator's own cache.
	StorageEncryption json.RawMessage `json:"storageEncryption"`
}

type vsoAccount struct {
	Role           string   `json:"role"`
	ServiceAccount string   `json:"serviceAccount"`
	Audiences      []string `json:"audiences"`
	Expiration     int      `json:"tokenExpirationSeconds"`
}

// vsoSettings has nil for one that could not be carried over.
type vsoSettings[T vsoConnection | vsoAuth] map[secretKey]*T

func (s vsoSettings[T]) learn(c *conversion) *T {
	var object struct {
		Spec T `json:"spec"`
	}
	key := secretKey{c.namespace(), c.Name}
	if s[key] = nil; decode(c, &object) {
		s[key] = &object.Spec
	}
	return &object.Spec
}

// find takes [NAMESPACE/]NAME. With none, it is the one named default in the operator's namespace, which no manifest names.
func (s vsoSettings[T]) find(c *conversion, kind, ref, namespace string) (key secretKey, found *T) {
	var keys []secretKey
	if other, name, isQualified := strings.Cut(ref, "/"); isQualified {
		namespace, ref = other, name
	}
	for key := range s {
		if key == (secretKey{namespace, ref}) || ref == "" && key.name == "default" {
			keys = append(keys, key)
		}
	}
	switch {
	case len(keys) > 1:
		c.fail(c.Node, "several namespaces have a %s named default: name the operator's, as NAMESPACE/default", kind)
	case len(keys) == 0:
		c.fail(c.Node, "its %s %.100q is not among these manifests: add it with -f", kind, cmp.Or(ref, "default"))
	case s[keys[0]] == nil:
		c.fail(c.Node, "its %s %q could not be carried over: see to that first", kind, keys[0].name)
	default:
		return keys[0], s[keys[0]]
	}
	return key, nil
}

func (c *conversion) learnVSOConnection() {
	if spec := c.vsoConnections.learn(c); spec.SkipTLSVerify || spec.CASecret != "" {
		c.warn(c.Key("spec"), "keyferry always verifies Vault, by what the source trusts: paste the CA into its caBundle")
	}
}

// vsoReader takes the Vault namespace that the secret itself names. The ServiceAccount is of the secret's namespace.
func (c *conversion) vsoReader(at manifest.Node, authRef, vaultNamespace, namespace string) (from reader) {
	key, auth := c.vsoAuths.find(c, "VaultAuth", authRef, namespace)
	if auth == nil {
		return from
	}
	if key.namespace != namespace && authRef != "" && !slices.Contains(auth.AllowedNamespaces, namespace) && !slices.Equal(auth.AllowedNamespaces, []string{"*"}) {
		c.fail(at, "its VaultAuth does not admit its namespace: add that to allowedNamespaces, or remove this object")
	}
	if vaultNamespace != "" && vaultNamespace != auth.Namespace {
		c.fail(at, "a source has one Vault namespace for its login and its mounts: give the VaultAuth the same, or convert this by hand")
	}
	account := map[string]vsoAccount{"kubernetes": auth.Kubernetes, "jwt": auth.JWT}[auth.Method]
	if account.ServiceAccount == "" || account.Role == "" {
		c.fail(at, "its VaultAuth logs in with %.40s, and not as a ServiceAccount with a role: write the source by hand", auth.Method)
	}
	_, connection := c.vsoConnections.find(c, "VaultConnection", auth.Connection, key.namespace)
	if c.failed() {
		return from
	}
	return c.vaultReader(vaultLogin{address: connection.Address, namespace: auth.Namespace, method: auth.Method, mount: auth.Mount, role: account.Role},
		v1alpha1.AccessRule{Namespaces: []string{namespace}, ServiceAccounts: []string{account.ServiceAccount}})
}
