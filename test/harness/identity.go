//go:build integration

package harness

import (
	"fmt"
	"testing"
)

// WorkloadAccess leaves it to Vault what a ServiceAccount may read. Its role is named after the namespace, unless a reference picks another.
const WorkloadAccess = `access: [{namespaces: ["*"], paths: ["**"], identity: workload, role: "{namespace}", roles: ["{namespace}-*"]}]`

// AddVaultRole makes a ServiceAccount, and a role in Vault with which it alone may read what Put stores under that name.
func (ns *Namespace) AddVaultRole(role, account, secret string) {
	ns.t.Helper()
	role = ns.Expand(role)
	ns.Apply(fmt.Sprintf("{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s}}", account))
	Run(ns.t, "vault", "write", "sys/policies/acl/"+role, fmt.Sprintf(`policy=path "secret/data/teams/%s/%s" { capabilities = ["read"] }`, ns.Name, secret))
	Run(ns.t, "vault", "write", "auth/kubernetes/role/"+role, "audience=vault", "token_policies="+role, "token_ttl=1h",
		"bound_service_account_names="+account, "bound_service_account_namespaces="+ns.Name)
}

// AuditVault has Vault write its audit log, to the file returned, until the test ends.
func AuditVault(t testing.TB, name string) (file string) {
	t.Helper()
	file = StateFile("log/vault-audit-" + name + ".jsonl")
	Run(t, "vault", "audit", "enable", "-path="+name, "file", "file_path="+file)
	t.Cleanup(func() { Run(t, "vault", "audit", "disable", name) })
	return file
}
