//go:build integration

package vault_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/kubernetes/kubetest"
	"github.com/keyferry/keyferry/providers/providertest"
)

// requireLife takes a renewable value with a term of 10m and a maximum of 3h from its issue to its revocation.
func (l *lab) requireLife(t *testing.T, path string, exists func(providers.Secret) bool) {
	t.Helper()
	i := l.issuer(t, "issuer")
	issue := i.issue(t, engineRequest(path, ""))
	requireIn(t, 3*time.Hour, issue.Ends)
	term, err := i.Renew(t.Context(), issue.Lease)
	require.NoError(t, err)
	requireIn(t, 10*time.Minute, term.Until)
	require.True(t, exists(issue.Secret))
	require.NoError(t, i.Revoke(t.Context(), issue.Lease))
	require.Eventually(t, func() bool { return !exists(issue.Secret) }, 15*time.Second, 200*time.Millisecond)
}

func freePort(t *testing.T) string {
	t.Helper()
	_, port, err := net.SplitHostPort(providertest.FreeAddress(t, providertest.Loopback))
	require.NoError(t, err)
	return port
}

func succeeds(url string, header http.Header) bool {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func (l *lab) testAWS(t *testing.T) {
	port := freePort(t)
	moto := "http://127.0.0.1:" + port
	providertest.StartProgram(t, moto+"/moto-api/", "moto_server", "-H", "127.0.0.1", "-p", port)
	iam := func(query string) bool {
		return succeeds(moto+"/?Version=2010-05-08&"+query,
			http.Header{"Authorization": {"AWS4-HMAC-SHA256 Credential=admin/20270101/us-east-1/iam/aws4_request"}})
	}
	l.write(t, "sys/mounts/aws", fields{"type": "aws"})
	l.write(t, "aws/config/root", fields{
		"access_key": "admin", "secret_key": "admin", "region": "us-east-1", "iam_endpoint": moto, "sts_endpoint": moto, "sts_region": "us-east-1",
	})
	l.write(t, "aws/config/lease", fields{"lease": "10m", "lease_max": "3h"})
	l.write(t, "aws/roles/user", fields{
		"credential_type": "iam_user", "policy_document": `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"s3:*","Resource":"*"}]}`,
	})
	l.requireLife(t, "aws/creds/user", func(secret providers.Secret) bool {
		return iam("Action=GetAccessKeyLastUsed&AccessKeyId=" + field(t, secret, "access_key"))
	})

	l.write(t, "aws/roles/assumed", fields{"credential_type": "assumed_role", "role_arns": "arn:aws:iam::123456789012:role/app"})
	i := l.issuer(t, "issuer")
	for _, path := range []string{"aws/sts/assumed", "aws/creds/assumed"} {
		issue := i.issue(t, engineRequest(path, "ttl=20m"))
		require.NotEmpty(t, field(t, issue.Secret, "session_token"))
		require.False(t, issue.Lease.Renewable)
		requireIn(t, 20*time.Minute, issue.Ends)
		_, err := i.Renew(t.Context(), issue.Lease)
		require.NoError(t, err)
	}

	require.True(t, iam("Action=CreateUser&UserName=fixed"))
	l.write(t, "aws/static-roles/fixed", fields{"username": "fixed", "rotation_period": "1h"})
	static, err := i.Read(t.Context(), engineRequest("aws/static-creds/fixed", ""))
	require.NoError(t, err)
	require.NotEmpty(t, field(t, static, "secret_key"))
	requireIn(t, time.Hour, static.Rotates)
	again, err := i.Read(t.Context(), engineRequest("aws/static-creds/fixed", ""))
	require.NoError(t, err)
	require.Equal(t, static.Data, again.Data)
	_, err = i.Read(t.Context(), engineRequest("aws/static-creds/absent", ""))
	providertest.RequireClass(t, providers.NotFound, err)
}

func (l *lab) testConsul(t *testing.T) {
	port := freePort(t)
	address := "127.0.0.1:" + port
	providertest.StartProgram(t, "http://"+address+"/v1/status/leader", "consul", "agent", "-dev", "-bind=127.0.0.1", "-hcl", fmt.Sprintf(`
		disable_update_check = true
		ports { http = %s, server = %s, serf_lan = %s, serf_wan = -1, dns = -1, grpc = -1 }
		acl { enabled = true, default_policy = "deny", tokens { master = "admin" } }`, port, freePort(t), freePort(t)))
	knows := func(token string) bool {
		return succeeds("http://"+address+"/v1/acl/token/self", http.Header{"X-Consul-Token": {token}})
	}
	require.Eventually(t, func() bool { return knows("admin") }, time.Minute, 100*time.Millisecond)
	l.write(t, "sys/mounts/consul", fields{"type": "consul"})
	l.write(t, "consul/config/access", fields{"address": address, "token": "admin"})
	l.write(t, "consul/roles/app", fields{"consul_policies": "global-management", "ttl": "10m", "max_ttl": "3h"})
	l.requireLife(t, "consul/creds/app", func(secret providers.Secret) bool { return knows(field(t, secret, "token")) })
}

func (l *lab) testLDAP(t *testing.T) {
	url, folder := "ldap://127.0.0.1:"+freePort(t), t.TempDir()
	config := filepath.Join(folder, "slapd.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
objectclass ( 1.1.2.1 NAME 'user' SUP top STRUCTURAL MUST cn MAY userPassword )
database ldif
directory %q
suffix cn=test
rootdn cn=admin,cn=test
rootpw admin
`, folder), 0o600))
	server := exec.CommandContext(t.Context(), "slapd", "-d", "0", "-f", config, "-h", url)
	require.NoError(t, server.Start(), "this test needs slapd on PATH, which `make test` arranges")
	t.Cleanup(func() { _ = server.Wait() })
	as := func(program, name, password string) *exec.Cmd {
		return exec.Command(program, "-x", "-H", url, "-D", "cn="+name+",cn=test", "-w", password)
	}
	binds := func(secret providers.Secret) bool {
		return as("ldapwhoami", field(t, secret, "username"), field(t, secret, "password")).Run() == nil
	}
	require.Eventually(t, func() bool { return as("ldapwhoami", "admin", "admin").Run() == nil }, time.Minute, 100*time.Millisecond)
	add := as("ldapadd", "admin", "admin")
	add.Stdin = strings.NewReader("dn: cn=test\nobjectClass: user\ncn: test\n\ndn: cn=fixed,cn=test\nobjectClass: user\ncn: fixed\n")
	require.NoError(t, add.Run())

	l.write(t, "sys/mounts/ldap", fields{"type": "ldap"})
	l.write(t, "ldap/config", fields{"url": url, "binddn": "cn=admin,cn=test", "bindpass": "admin"})
	l.write(t, "ldap/role/team/app", fields{
		"default_ttl": "10m", "max_ttl": "3h", "username_template": "v{{random 8}}",
		"creation_ldif": "dn: cn={{.Username}},cn=test\nobjectClass: user\ncn: {{.Username}}\nuserPassword: {{.Password}}\n",
		"deletion_ldif": "dn: cn={{.Username}},cn=test\nchangetype: delete\n",
	})
	l.requireLife(t, "ldap/creds/team/app", binds)

	l.write(t, "ldap/static-role/fixed", fields{"username": "fixed", "dn": "cn=fixed,cn=test", "rotation_period": "1h"})
	static, err := l.issuer(t, "issuer").Read(t.Context(), engineRequest("ldap/static-cred/fixed", ""))
	require.NoError(t, err)
	require.True(t, binds(static))
	require.NotEmpty(t, static.Version)
	require.NotContains(t, string(static.Data), `"ttl"`)
	requireIn(t, time.Hour, static.Rotates)
}

func (l *lab) testKubernetesEngine(t *testing.T) {
	server := kubetest.Start(t)
	server.Grant(t, "ci")
	server.Put(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "ci", Name: "runner"}})
	server.Put(t, &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: "ci", Name: "keyferry"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"serviceaccounts/token"}, Verbs: []string{"create"}},
	}})
	l.write(t, "sys/mounts/kubernetes", fields{"type": "kubernetes"})
	l.write(t, "kubernetes/config", fields{
		"kubernetes_host": server.URL, "kubernetes_ca_cert": server.CABundle, "service_account_jwt": "unused", "disable_local_ca_jwt": true,
	})
	l.write(t, "kubernetes/roles/runner", fields{"allowed_kubernetes_namespaces": "ci", "service_account_name": "runner"})
	l.write(t, "kubernetes/creds/runner", fields{"kubernetes_namespace": "ci"}) // It waits for the Role to count.
	i := l.issuer(t, "issuer")
	issue := i.issue(t, engineRequest("kubernetes/creds/runner", "audiences=a%2Cb&kubernetes_namespace=ci&ttl=20m"))
	require.NotEmpty(t, field(t, issue.Secret, "service_account_token"))
	require.False(t, issue.Lease.Renewable)
	requireIn(t, 20*time.Minute, issue.Ends)
	_, err := i.try(t, engineRequest("kubernetes/creds/runner", "kubernetes_namespace=other"))
	providertest.RequireClass(t, providers.Invalid, err, "allowed_kubernetes_namespaces")
}

// The real engine calls a stand-in for the two calls of RabbitMQ's management API that its source makes for such a role.
func (l *lab) testRabbitMQ(t *testing.T) {
	var users sync.Map
	broker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			users.Store(path.Base(r.URL.Path), true)
		} else {
			users.Delete(path.Base(r.URL.Path))
		}
		w.WriteHeader(http.StatusNoContent)
	}))
	defer broker.Close()
	l.write(t, "sys/mounts/rabbitmq", fields{"type": "rabbitmq"})
	l.write(t, "rabbitmq/config/connection", fields{"connection_uri": broker.URL, "username": "admin", "password": "admin", "verify_connection": false})
	l.write(t, "rabbitmq/config/lease", fields{"ttl": "10m", "max_ttl": "3h"})
	l.write(t, "rabbitmq/roles/app", fields{"tags": "management"})
	l.requireLife(t, "rabbitmq/creds/app", func(secret providers.Secret) bool {
		_, ok := users.Load(field(t, secret, "username"))
		return ok
	})
}

// The engine calls only Google's own addresses, so its reply is written from its source.
func (l *lab) testGoogleToken(t *testing.T) {
	l.write(t, "sys/mounts/gcp", fields{"type": "gcp"})
	i, expiry := l.issuer(t, "issuer"), time.Now().Add(time.Hour).Unix()
	i.front.Fail(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/v1/gcp/") {
			i.front.Forward(w, r)
			return
		}
		providertest.Reply(http.StatusOK, fmt.Sprintf(`{"data":{"token":"a<&>b","token_ttl":3599,"expires_at_seconds":%d}}`, expiry))(w, r)
	})
	issue := i.issue(t, engineRequest("gcp/roleset/app/token", ""))
	assert.Equal(t, expiry, issue.Ends.Unix())
	assert.Contains(t, string(issue.Secret.Data), `"token":"a<&>b"`)
	assert.Empty(t, issue.Lease.ID)
}
