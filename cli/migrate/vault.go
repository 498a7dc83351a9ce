package migrate

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/providers/vault/engine"
	"github.com/keyferry/keyferry/resolve/expr"
)

// A vaultLogin is how a tool logged in with a ServiceAccount token. What is empty came from the tool's own settings.
type vaultLogin struct {
	address, namespace, method, mount, role string
	// withoutRole says what the tool did when a manifest named no role, and how to name one.
	withoutRole string
}

func (c *conversion) vaultReader(login vaultLogin, audience v1alpha1.AccessRule) reader {
	switch audience.Role = login.role; {
	case login.role == "":
		c.warn(c.Node, "it names no Vault role, so its access rule has none, and keyferry may read with other rights than before; %s", login.withoutRole)
	case strings.Contains(login.role, "{{"):
		c.fail(c.Node, "its Vault role is a template, which its tool fills at admission: write the role out")
	case len(audience.ServiceAccounts) > 0:
		audience.Identity = v1alpha1.WorkloadIdentity
		c.noteWorkloadRole(login.role)
	default:
		c.noteVaultRole(login.role)
	}
	method, mount := cmp.Or(login.method, "kubernetes"), authMount(login.mount, cmp.Or(login.method, "kubernetes"))
	if method != "kubernetes" && method != "jwt" {
		c.fail(c.Node, "it logs in to Vault with %.40s, and keyferry would need other credentials: move it by hand", method)
	}
	address := cmp.Or(login.address, c.VaultAddress)
	if address == "" {
		found := c.onlySource("vault", "Vault's address", "--vault-address")
		if vault := found.Spec.Vault; vault != nil {
			auth := cmp.Or(vault.Auth.Kubernetes, vault.Auth.JWT)
			if auth == nil || login.namespace != "" && login.namespace != vault.Namespace || login.mount != "" && mount != auth.VaultAuthMount {
				c.fail(c.Node, "it logs in to Vault otherwise than the SecretSource %s does: give --vault-address, for a source of its own", found.Name)
			}
		}
		return found.readBy(audience)
	}
	settings := &v1alpha1.VaultStore{Address: v1alpha1.URL(address), Namespace: login.namespace}
	auth := &v1alpha1.VaultRoleAuth{VaultAuthMount: mount, Role: c.VaultRole}
	if settings.Auth.Kubernetes = auth; method == "jwt" {
		settings.Auth = v1alpha1.VaultAuth{JWT: auth}
	}
	c.noteVaultRole(c.VaultRole)
	return c.source("vault-"+login.namespace+"-"+mount.MountPath, v1alpha1.StoreSettings{Vault: settings}).readBy(audience)
}

func (c *conversion) noteVaultRole(role string) {
	c.note(`the Vault role %s must accept the ServiceAccounts keyferry-webhook and keyferry-reconciler, with the audience "vault"`, role)
}

func (c *conversion) noteWorkloadRole(role string) {
	c.note(`the Vault role %s keeps its ServiceAccounts, and must accept their tokens with the audience "vault"`, role)
}

func authMount(path, usual string) v1alpha1.VaultAuthMount {
	if path = strings.TrimPrefix(strings.Trim(path, "/"), "auth/"); path == usual {
		path = ""
	}
	return v1alpha1.VaultAuthMount{MountPath: path}
}

// isDataPath reports whether a path has "data" as its second segment, where it surely belongs to KV version 2.
func isDataPath(path string) bool {
	_, rest, _ := strings.Cut(path, "/")
	return strings.HasPrefix(rest, "data/")
}

// withoutData turns a KV version 2 path as the API spells it into the one that `vault kv get` takes.
// Only Vault knows where a mount ends, so past the second segment "data" may as well be a folder.
func (c *conversion) withoutData(at manifest.Node, path string) string {
	mount, name, found := strings.Cut(path, "/data/")
	if !found {
		return path
	}
	if !isDataPath(path) {
		c.warn(at, "%.200s: the result leaves /data/ out, which is right only if the mount is %.200s: if data is a folder, put it back in the reference and its access rule", path, mount)
	}
	return mount + "/" + name
}

// kvPath takes a path as bank-vaults does, where one without /data/ is of KV version 1.
func (c *conversion) kvPath(at manifest.Node, path string) string {
	if path = strings.TrimPrefix(path, "/"); !strings.Contains(path, "/data/") {
		c.checkVersion1(at, path)
	}
	return c.withoutData(at, path)
}

func (c *conversion) checkVersion1(at manifest.Node, path string) {
	segments := strings.Split(path, "/")
	if slices.ContainsFunc(segments[1:], func(segment string) bool {
		return slices.Contains([]string{"creds", "static-creds", "static-cred", "sts", "issue", "sign", "token", "roleset", "cert"}, segment)
	}) {
		c.fail(at, "%.200s looks like an engine's path, and not one that migrate can carry over here: convert this workload by hand, or leave it with its injector", path)
	}
	c.note("%.100s is taken for a KV mount: check that it is one", segments[0])
}

// isEngine goes by the path's form, since only Vault knows a mount's type.
func isEngine(path string, parameters url.Values) bool {
	return len(parameters) > 0 || !strings.Contains(path, "/data/") && engine.Check(path, "") == nil
}

// issue returns the reader and the reference for a call of an engine.
func (c *conversion) issue(at manifest.Node, from reader, path string, parameters url.Values) (reader, expr.Reference) {
	ref := expr.Reference{Path: path, Parameters: parameters.Encode()}
	if err := engine.Check(path, ref.Parameters); err != nil {
		c.fail(at, "%.200s: %v", path, err)
	}
	c.note("keyferry renews an issued value and revokes it once nothing holds it: the Vault role needs the policy default, and service tokens with no limit on their uses")
	from.audiences = slices.Clone(from.audiences)
	from.audiences[0].Allow = verbs // A KV mount of version 1 may have a path of the same form.
	return from, ref
}

// checkIssuedField names those that keyferry does not give as Vault sends them. The empty key is all of them.
func (c *conversion) checkIssuedField(at manifest.Node, from reader, ref expr.Reference, key string) {
	switch {
	case verbOf(from.audiences[0]) != v1alpha1.Issue:
	case key == "ttl" || key == "ca_chain":
		c.fail(at, "keyferry leaves ttl out, and gives ca_chain as PEM text and not as a list: convert this by hand")
	case key == "" && !strings.Contains(ref.Path, "/creds/"):
		c.warn(at, "of all an engine's fields, keyferry leaves ttl out, and gives ca_chain as PEM text: check that the program needs neither")
	}
}

// printedField is for a template that had Vault's values with their types. The empty key is all of them.
func (c *conversion) printedField(at manifest.Node, from reader, ref expr.Reference, key string, options ...string) field {
	c.checkIssuedField(at, from, ref, key)
	c.note("the old template printed a list or object as Go does, such as map[a:b], and a null or missing field as <no value>, and took the number 0 for true, " +
		"where keyferry writes JSON, has no such field, and takes 0 for false: store such fields as text")
	if key == "" {
		return field{plain: c.whole(at, from, ref, options...), isObject: true}
	}
	return c.field(at, from, ref, key, options...)
}
