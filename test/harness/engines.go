//go:build integration

package harness

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// IssueRule lets each namespace use what its MountEngines makes. It is one item of a source's access.
	IssueRule = `{namespaces: ["*"], paths: ["teams/{namespace}/**"], allow: [issue], role: "{namespace}"}`
	// IssueAccess is TeamAccess with that rule.
	IssueAccess = `access: [{namespaces: ["*"], paths: ["secret/teams/{namespace}/**"]}, ` + IssueRule + `]`

	// DatabaseUser is the path that issues a username and password.
	DatabaseUser = "teams/$NS/database/creds/app"
	// Certificate is the path that issues a certificate and private_key for app.test.
	Certificate = "teams/$NS/pki/issue/app?common_name=app.test"
)

// Engines are one namespace's mounts in Vault.
type Engines struct {
	// CA signs the certificates.
	CA string

	ns *Namespace
	db *Postgres
}

// MountEngines has Vault issue the namespace's DatabaseUser and Certificate. A user and its token last ttl unless they are
// renewed, and a user at most maxTTL. A certificate lasts ttl. Vault's role $NS lets keyferry ask, and has the policy $NS.
func (ns *Namespace) MountEngines(db *Postgres, ttl, maxTTL time.Duration) *Engines {
	ns.t.Helper()
	ns.VaultWrite("sys/policies/acl/$NS", Fields{"policy": `
path "teams/$NS/database/creds/*" { capabilities = ["read"] }
path "teams/$NS/database/static-creds/*" { capabilities = ["read"] }
path "teams/$NS/pki/issue/*" { capabilities = ["update"] }`})
	ns.VaultWrite("auth/kubernetes/role/$NS", Fields{
		"audience": "vault", "token_policies": "$NS", "token_ttl": ttl.String(),
		"bound_service_account_names": string(Webhook + "," + Reconciler), "bound_service_account_namespaces": Release,
	})

	ns.VaultWrite("sys/mounts/teams/$NS/database", Fields{"type": "database"})
	ns.VaultWrite("teams/$NS/database/config/main", Fields{
		"plugin_name": "postgresql-database-plugin", "allowed_roles": "*", "username": postgresUser, "password": postgresPassword,
		"connection_url":    "postgres://{{username}}:{{password}}@" + db.Address + "/postgres?sslmode=disable",
		"username_template": "$NS-user-{{random 8}}",
	})
	ns.VaultWrite("teams/$NS/database/roles/app", Fields{
		"db_name": "main", "default_ttl": ttl.String(), "max_ttl": maxTTL.String(), "revocation_statements": `DROP ROLE IF EXISTS "{{name}}"`,
		"creation_statements": `CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}'; INSERT INTO minted VALUES ('{{name}}')`,
	})
	db.Query(ns.t, "SELECT pg_advisory_xact_lock(1); CREATE TABLE IF NOT EXISTS minted (name text, number serial)")

	ns.VaultWrite("sys/mounts/teams/$NS/pki", Fields{"type": "pki"})
	root := ns.VaultWrite("teams/$NS/pki/root/generate/internal", Fields{"common_name": "$NS", "key_type": "ec", "ttl": "24h"})
	ns.VaultWrite("teams/$NS/pki/roles/app", Fields{
		"allowed_domains": "app.test", "allow_bare_domains": "true", "key_type": "ec", "ttl": ttl.String(), "no_store": "true",
	})
	return &Engines{CA: fmt.Sprint(root["certificate"]), ns: ns, db: db}
}

// Users are those that Vault has made for the namespace, and that PostgreSQL now has, in the order of their names.
func (e *Engines) Users(t testing.TB) []string {
	t.Helper()
	return slices.Sorted(slices.Values(e.db.Query(t, e.ns.Expand("SELECT rolname FROM pg_roles WHERE rolname LIKE '$NS-user-%'"))))
}

// Minted are all that it has ever made, the oldest first.
func (e *Engines) Minted(t testing.TB) []string {
	t.Helper()
	return e.db.Query(t, e.ns.Expand("SELECT name FROM minted WHERE name LIKE '$NS-user-%' ORDER BY number"))
}

// AwaitUsers waits until Users are exactly these.
func (e *Engines) AwaitUsers(t testing.TB, users ...string) {
	t.Helper()
	Await(t, fmt.Sprint("PostgreSQL to have just the users ", users), func() error {
		present := e.Users(t)
		return Unless(slices.Equal(present, slices.Sorted(slices.Values(users))), fmt.Sprint("it has ", present))
	})
}

// Fields are the body of a request to Vault.
type Fields map[string]string

// VaultWrite writes with the root token, and returns the data of Vault's reply.
func (ns *Namespace) VaultWrite(path string, fields Fields) map[string]any {
	ns.t.Helper()
	body := map[string]any{}
	for name, value := range fields {
		body[name] = ns.Expand(value)
	}
	reply, err := Vault(ns.t).Logical().WriteWithContext(ns.t.Context(), ns.Expand(path), body)
	require.NoError(ns.t, err)
	if reply == nil {
		return nil
	}
	return reply.Data
}
