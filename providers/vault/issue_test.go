//go:build integration

package vault_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/providertest"
)

// enginesPolicy allows nothing under sys/ or auth/, for which the policy "default" must be enough.
const enginesPolicy = `
path "secret/data/*" { capabilities = ["read"] }
path "database/creds/denied" { capabilities = ["deny"] }
path "database/*" { capabilities = ["read"] }
path "teams/pki/issue/*" { capabilities = ["update"] }
path "teams/pki/issuer/+/issue/*" { capabilities = ["update"] }
path "ssh/issue/*" { capabilities = ["update"] }
path "transit/decrypt/*" { capabilities = ["update"] }
path "aws/*" { capabilities = ["read"] }
path "aws/sts/*" { capabilities = ["update"] }
path "gcp/*" { capabilities = ["read"] }
path "ldap/*" { capabilities = ["read"] }
path "consul/creds/*" { capabilities = ["read"] }
path "rabbitmq/creds/*" { capabilities = ["read"] }
path "kubernetes/creds/*" { capabilities = ["update"] }`

// A lab is a Vault with the jwt role "issuer", and a database behind the mount database/.
type lab struct {
	*realVault

	db *postgres
}

// TestEngines shares one Vault among its parts, and ends by sealing it.
func TestEngines(t *testing.T) {
	t.Parallel()
	l := &lab{startVault(t), startPostgres(t)}
	l.write(t, "sys/policy/engines", fields{"policy": enginesPolicy})
	l.addLogin(t, "issuer", nil)
	l.write(t, "sys/mounts/database", fields{"type": "database"})
	l.addConnection(t, "main", l.db.address)

	// These mostly wait for a lease to end, so all run at once, whatever -parallel says.
	var running sync.WaitGroup
	for name, test := range map[string]func(*testing.T){
		"a database user's whole life":              l.testDatabase,
		"a read mints nothing":                      l.testReadMintsNothing,
		"a broken connection mints no second user":  l.testNoRetry,
		"a lease dies with its token":               l.testLeaseDiesWithToken,
		"renewal lasts until the maximum":           l.testRenewalToTheMaximum,
		"the deadline is the earliest":              l.testDeadlines,
		"a crash leaks nothing beyond one TTL":      l.testCrashes,
		"a revoked lease is noticed":                l.testRevokedLease,
		"a user that cannot be dropped survives":    l.testSurvivor,
		"a refused renewal is not a lost lease":     l.testRefusedRenewals,
		"an outage is not a lost lease":             l.testOutages,
		"tokens that cannot keep a value":           l.testUselessTokens,
		"AppRole and a static token":                l.testOtherLogins,
		"a workload logs in as itself":              l.testWorkload,
		"each sort of mount needs its sort of rule": l.testSorts,
		"a static role":                             l.testStaticRole,
		"PKI":                                       l.testPKI,
		"SSH":                                       l.testSSH,
		"transit":                                   l.testTransit,
		"AWS":                                       l.testAWS,
		"Consul":                                    l.testConsul,
		"LDAP":                                      l.testLDAP,
		"Kubernetes":                                l.testKubernetesEngine,
		"RabbitMQ":                                  l.testRabbitMQ,
		"a Google token":                            l.testGoogleToken,
		"a rotation that is overdue":                l.testOverdueRotation,
	} {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
	t.Run("sealed", l.testSealedLease)
}

func (l *lab) addLogin(t *testing.T, name string, settings fields) {
	t.Helper()
	role := fields{"role_type": "jwt", "user_claim": "sub", "bound_audiences": "vault", "token_policies": "engines", "token_ttl": "1h"}
	maps.Copy(role, settings)
	l.write(t, "auth/jwt/role/"+name, role)
}

func (l *lab) addConnection(t *testing.T, name, address string) {
	t.Helper()
	l.write(t, "database/config/"+name, fields{
		"plugin_name": "postgresql-database-plugin", "allowed_roles": "*", "verify_connection": false,
		"connection_url": "postgres://{{username}}:{{password}}@" + address + "/postgres?sslmode=disable", "username": "postgres", "password": "admin",
		"username_template": "{{.RoleName}}-user-{{random 8}}",
	})
}

// addDatabaseRole returns the request for one of its users.
func (l *lab) addDatabaseRole(t *testing.T, name, ttl, maxTTL string) providers.Request {
	t.Helper()
	l.write(t, "database/roles/"+name, fields{
		"db_name": "main", "default_ttl": ttl, "max_ttl": maxTTL, "revocation_statements": `DROP ROLE "{{name}}"`,
		"creation_statements": `CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}'`,
	})
	return engineRequest("database/creds/"+name, "")
}

func engineRequest(path, parameters string) providers.Request {
	return providers.Request{Path: path, Parameters: parameters, Engine: true}
}

// An issuer is a provider and the proxy that it alone talks through.
type issuer struct {
	providers.Provider
	providers.Issuer

	front *providertest.Server
}

func (l *lab) issuerWith(t *testing.T, auth v1alpha1.VaultAuth, credential string) issuer {
	t.Helper()
	provider, front := l.connect(t, auth, credential)
	require.Implements(t, (*providers.Issuer)(nil), provider)
	return issuer{provider, provider.(providers.Issuer), front}
}

func (l *lab) issuer(t *testing.T, role string) issuer {
	t.Helper()
	return l.issuerWith(t, jwtAuth(role), "")
}

func (i issuer) try(t *testing.T, request providers.Request) (providers.Issue, error) {
	t.Helper()
	lease, err := i.Begin(t.Context(), request)
	require.NoError(t, err)
	return i.Issue(t.Context(), request, lease)
}

// issue takes the steps that a delivery does.
func (i issuer) issue(t *testing.T, request providers.Request) providers.Issue {
	t.Helper()
	secret, err := i.Read(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, providers.Secret{Issued: true}, secret)
	issue, err := i.try(t, request)
	require.NoError(t, err)
	return issue
}

// requireAllFail requires the same class from each call that asks after a value.
func (i issuer) requireAllFail(t *testing.T, class providers.Class, issue providers.Issue, words ...string) {
	t.Helper()
	_, recall := i.Recall(t.Context(), issue.Lease)
	_, look := i.Look(t.Context(), issue.Lease)
	_, renew := i.Renew(t.Context(), issue.Lease)
	for _, err := range []error{recall, look, renew} {
		requireSafe(t, class, err, issue, words...)
	}
}

func requireSafe(t *testing.T, class providers.Class, err error, issue providers.Issue, words ...string) {
	t.Helper()
	providertest.RequireClass(t, class, err, words...)
	for _, private := range []string{string(issue.Lease.Token), string(issue.Lease.ID), field(t, issue.Secret, "password"), "-user-"} {
		if private != "" {
			require.NotContains(t, err.Error(), private)
		}
	}
}

func field(t *testing.T, secret providers.Secret, name string) (text string) {
	t.Helper()
	var data map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(secret.Data, &data))
	if data[name] != nil {
		require.NoError(t, json.Unmarshal(data[name], &text))
	}
	return text
}

func (l *lab) works(t *testing.T, secret providers.Secret) bool {
	t.Helper()
	return l.db.accepts(field(t, secret, "username"), field(t, secret, "password"))
}

// requireIn allows for Vault's whole seconds, and for a busy machine.
func requireIn(t *testing.T, wanted time.Duration, when time.Time) {
	t.Helper()
	require.WithinRange(t, when, time.Now().Add(wanted-30*time.Second), time.Now().Add(wanted+time.Second))
}

func (l *lab) testDatabase(t *testing.T) {
	request := l.addDatabaseRole(t, "life", "10m", "3h")
	first, second := l.issuer(t, "issuer"), l.issuer(t, "issuer")
	issue := first.issue(t, request)
	require.True(t, l.works(t, issue.Secret))
	require.True(t, issue.Lease.Renewable)
	requireIn(t, 3*time.Hour, issue.Ends)
	before := first.front.Count("")
	neighbour, err := first.try(t, request)
	require.NoError(t, err)
	require.Equal(t, 11, first.front.Count("")-before, "the manual gives this cost")
	require.NotEqual(t, issue.Lease.Token, neighbour.Lease.Token)
	first.Close()

	recalled, err := second.Recall(t.Context(), providers.Lease{Token: issue.Lease.Token})
	require.NoError(t, err)
	require.Equal(t, issue.Secret, recalled.Secret)
	require.Equal(t, issue.Lease, recalled.Lease)
	require.True(t, issue.Ends.Equal(recalled.Ends))
	term, err := second.Look(t.Context(), issue.Lease)
	require.NoError(t, err)
	requireIn(t, 10*time.Minute, term.Until)
	term, err = second.Look(t.Context(), providers.Lease{Token: issue.Lease.Token})
	require.NoError(t, err)
	requireIn(t, time.Hour, term.Until)
	require.Zero(t, second.front.Count("renew"))
	term, err = second.Renew(t.Context(), issue.Lease)
	require.NoError(t, err)
	requireIn(t, 10*time.Minute, term.Until)
	require.False(t, term.Final)
	require.Len(t, l.db.users(t, "life"), 2)

	for range 2 {
		require.NoError(t, second.Revoke(t.Context(), issue.Lease))
	}
	require.Eventually(t, func() bool {
		survives, err := second.Survives(t.Context(), issue.Lease)
		return assert.NoError(t, err) && !survives
	}, 10*time.Second, 50*time.Millisecond)
	require.Equal(t, []string{field(t, neighbour.Secret, "username")}, l.db.users(t, "life"))
	second.requireAllFail(t, providers.NotFound, issue)
}

func (l *lab) testReadMintsNothing(t *testing.T) {
	i := l.issuer(t, "issuer")
	_, err := i.Read(t.Context(), l.addDatabaseRole(t, "unread", "10m", "1h"))
	require.NoError(t, err)
	_, err = i.Read(t.Context(), engineRequest("database/creds/denied", ""))
	providertest.RequireClass(t, providers.Denied, err, `path "database/creds/denied" { capabilities = ["read"] }`)
	require.Zero(t, i.front.Count("database/"))

	_, err = i.try(t, engineRequest("database/creds/denied", ""))
	providertest.RequireClass(t, providers.Denied, err, `path "database/creds/denied"`)
	_, err = i.try(t, engineRequest("database/creds/absent", ""))
	providertest.RequireClass(t, providers.Invalid, err, "unknown role: absent")
	lease, err := i.Begin(t.Context(), engineRequest("database/creds/unread", ""))
	require.NoError(t, err)
	_, err = i.Recall(t.Context(), lease)
	providertest.RequireClass(t, providers.NotFound, err)
}

// Over HTTP/1.1, Go itself repeats a GET that gets no reply.
func (l *lab) testNoRetry(t *testing.T) {
	request := l.addDatabaseRole(t, "once", "10m", "1h")
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, request.Path) {
			l.proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		l.proxy.ServeHTTP(w, r)
	}))
	defer front.Close()
	i := l.connectTo(t, v1alpha1.VaultStore{Address: v1alpha1.URL(front.URL), Auth: jwtAuth("issuer")}, "").(providers.Issuer)
	lease, err := i.Begin(t.Context(), request)
	require.NoError(t, err)
	_, err = i.Issue(t.Context(), request, lease)
	providertest.RequireClass(t, providers.Unavailable, err)
	require.Len(t, l.db.users(t, "once"), 1)
	require.NoError(t, i.Revoke(t.Context(), lease))
	l.db.awaitNoUsers(t, "once")
}

func (l *lab) testLeaseDiesWithToken(t *testing.T) {
	l.addLogin(t, "brief", fields{"token_ttl": "6s"})
	i := l.issuer(t, "brief")
	issue := i.issue(t, l.addDatabaseRole(t, "orphaned", "10m", "1h"))
	term, err := i.Look(t.Context(), issue.Lease)
	require.NoError(t, err)
	requireIn(t, 6*time.Second, term.Until)
	l.db.awaitNoUsers(t, "orphaned")
	i.requireAllFail(t, providers.NotFound, issue)
}

func (l *lab) testRenewalToTheMaximum(t *testing.T) {
	l.addLogin(t, "periodic", fields{"token_period": "6s"})
	i := l.issuer(t, "periodic")
	issue := i.issue(t, l.addDatabaseRole(t, "renewed", "5s", "10s"))
	var term providers.Term
	require.Eventually(t, func() bool {
		var err error
		term, err = i.Renew(t.Context(), issue.Lease)
		return !assert.NoError(t, err) || term.Final && time.Until(issue.Ends) < 2500*time.Millisecond
	}, 15*time.Second, 250*time.Millisecond)
	require.True(t, l.works(t, issue.Secret), "it has outlived the first terms of its lease and its token")
	require.WithinRange(t, term.Until, issue.Ends.Add(-time.Second), issue.Ends.Add(4*time.Second))
	l.db.awaitNoUsers(t, "renewed")
	require.True(t, time.Now().After(issue.Ends))
	i.requireAllFail(t, providers.NotFound, issue)
}

func (l *lab) testDeadlines(t *testing.T) {
	request := l.addDatabaseRole(t, "deadline", "10m", "5h")
	for name, test := range map[string]struct {
		login fields
		ends  time.Duration
	}{
		"token-maximum":    {fields{"token_max_ttl": "2h"}, 2 * time.Hour},
		"period":           {fields{"token_period": "1h", "token_max_ttl": "2h"}, 5 * time.Hour},
		"explicit-maximum": {fields{"token_period": "1h", "token_explicit_max_ttl": "3h"}, 3 * time.Hour},
	} {
		l.addLogin(t, name, test.login)
		requireIn(t, test.ends, l.issuer(t, name).issue(t, request).Ends)
	}
}

// Each issue loses Vault after one more of its calls, and nothing revokes what it made.
func (l *lab) testCrashes(t *testing.T) {
	request := l.addDatabaseRole(t, "crashed", "5s", "1h")
	i := l.issuer(t, "issuer")
	require.NoError(t, i.Check(t.Context()))
	for allowed := int32(1); ; allowed++ {
		i.front.Fail(nil)
		lease, err := i.Begin(t.Context(), request)
		require.NoError(t, err)
		var calls atomic.Int32
		i.front.Fail(func(w http.ResponseWriter, r *http.Request) {
			if calls.Add(1) > allowed {
				panic(http.ErrAbortHandler)
			}
			i.front.Forward(w, r)
		})
		if _, err = i.Issue(t.Context(), request, lease); err == nil {
			require.Greater(t, allowed, int32(5))
			break
		}
		providertest.RequireClass(t, providers.Unavailable, err)
		i.front.Fail(nil)
		_, err = i.Recall(t.Context(), lease)
		providertest.RequireClass(t, providers.NotFound, err)
	}
	require.NotEmpty(t, l.db.users(t, "crashed"))
	l.db.awaitNoUsers(t, "crashed")
}

func (l *lab) testRevokedLease(t *testing.T) {
	i := l.issuer(t, "issuer")
	issue := i.issue(t, l.addDatabaseRole(t, "revoked", "10m", "1h"))
	require.NoError(t, l.root.Sys().Revoke(string(issue.Lease.ID)))
	i.requireAllFail(t, providers.NotFound, issue, "lease")
}

func (l *lab) testSurvivor(t *testing.T) {
	i := l.issuer(t, "issuer")
	issue := i.issue(t, l.addDatabaseRole(t, "owner", "10m", "1h"))
	l.db.query(t, fmt.Sprintf(`CREATE TABLE owned (); ALTER TABLE owned OWNER TO %q`, field(t, issue.Secret, "username")))
	l.write(t, "sys/leases/revoke", fields{"lease_id": string(issue.Lease.ID), "sync": false})
	i.requireAllFail(t, providers.NotFound, issue, "lease")

	require.NoError(t, i.Revoke(t.Context(), issue.Lease))
	require.Never(t, func() bool {
		survives, err := i.Survives(t.Context(), issue.Lease)
		return err != nil && t.Context().Err() == nil || err == nil && !survives
	}, time.Second, 200*time.Millisecond)
	require.True(t, l.works(t, issue.Secret))
}

func (l *lab) testRefusedRenewals(t *testing.T) {
	l.addLogin(t, "doomed", nil)
	i := l.issuer(t, "doomed")
	issue := i.issue(t, l.addDatabaseRole(t, "doomed", "10m", "1h"))

	l.write(t, "database/roles/doomed", fields{"renew_statements": `SELECT 1 FROM "{{name}}"`})
	_, err := i.Renew(t.Context(), issue.Lease)
	requireSafe(t, providers.Unavailable, err, issue, "SQLSTATE 42P01")
	l.addConnection(t, "down", providertest.FreeAddress(t, providertest.Loopback))
	l.write(t, "database/roles/doomed", fields{"db_name": "down"})
	_, err = i.Renew(t.Context(), issue.Lease)
	requireSafe(t, providers.Unavailable, err, issue, "database")
	_, err = i.try(t, engineRequest("database/creds/doomed", ""))
	requireSafe(t, providers.Unavailable, err, issue, "database")

	l.remove(t, "database/roles/doomed")
	_, err = i.Renew(t.Context(), issue.Lease)
	requireSafe(t, providers.Invalid, err, issue, "lease", `could not find role with name "doomed"`)
	l.remove(t, "auth/jwt/role/doomed")
	before := i.front.Count("sys/leases/renew")
	_, err = i.Renew(t.Context(), issue.Lease)
	requireSafe(t, providers.Invalid, err, issue, "token", "role doomed does not exist")
	require.Equal(t, before+1, i.front.Count("sys/leases/renew"), "the lease lasts for as long as its token")
	_, err = i.Recall(t.Context(), issue.Lease)
	require.NoError(t, err)
}

func (l *lab) testOutages(t *testing.T) {
	i := l.issuer(t, "issuer")
	issue := i.issue(t, l.addDatabaseRole(t, "outage", "10m", "1h"))
	for _, test := range []struct {
		class  providers.Class
		status int
		body   string
	}{
		{providers.Denied, http.StatusForbidden, "<h1>invalid token</h1>"},
		{providers.Denied, http.StatusForbidden, `{"errors":["permission denied"]}`},
		{providers.Invalid, http.StatusNotFound, "not found"},
		{providers.Unavailable, http.StatusBadGateway, ""},
		{providers.Unavailable, http.StatusOK, `{"data":{}}`},
		{providers.Unavailable, http.StatusInternalServerError, `{"errors":["failed to read lease entry ` + string(issue.Lease.ID) + `"]}`},
		{providers.Throttled, http.StatusTooManyRequests, `{"errors":["rate limit quota exceeded"]}`},
	} {
		i.front.Fail(providertest.Reply(test.status, test.body))
		i.requireAllFail(t, test.class, issue)
		requireSafe(t, test.class, i.Revoke(t.Context(), issue.Lease), issue)
		_, err := i.Survives(t.Context(), issue.Lease)
		requireSafe(t, test.class, err, issue)
	}
	i.front.Fail(nil)
	_, err := i.Renew(t.Context(), issue.Lease)
	require.NoError(t, err)
}

func (l *lab) testUselessTokens(t *testing.T) {
	request := l.addDatabaseRole(t, "useless", "10m", "1h")
	l.write(t, "sys/policy/no-cubbyhole", fields{"policy": `path "cubbyhole/*" { capabilities = ["deny"] }`})
	for name, test := range map[string]struct {
		login   fields
		class   providers.Class
		fix     string
		revoked bool
	}{
		"batch":        {fields{"token_type": "batch"}, providers.Invalid, "token_type=service", false},
		"one-use":      {fields{"token_num_uses": 1}, providers.Invalid, "token_num_uses=0", true},
		"many-uses":    {fields{"token_num_uses": 100}, providers.Invalid, "token_num_uses=0", true},
		"no-default":   {fields{"token_no_default_policy": true}, providers.Denied, "token_no_default_policy=false", false},
		"no-cubbyhole": {fields{"token_policies": "engines,no-cubbyhole"}, providers.Denied, "cubbyhole/keyferry", true},
	} {
		l.addLogin(t, name, test.login)
		i := l.issuer(t, name)
		tokens := make(chan string, 10)
		i.front.Fail(func(w http.ResponseWriter, r *http.Request) {
			if token := r.Header.Get("X-Vault-Token"); token != "" {
				tokens <- token
			}
			i.front.Forward(w, r)
		})
		_, err := i.Begin(t.Context(), request)
		providertest.RequireClass(t, test.class, err, test.fix)
		_, err = l.root.Auth().Token().Lookup(<-tokens)
		require.Equal(t, test.revoked, err != nil, name)
	}
	_, err := l.issuer(t, "no-default").Read(t.Context(), request)
	providertest.RequireClass(t, providers.Denied, err, "token_no_default_policy=false")
}

func (l *lab) testOtherLogins(t *testing.T) {
	request := l.addDatabaseRole(t, "others", "10m", "5h")
	l.write(t, "sys/auth/approle", fields{"type": "approle"})
	l.write(t, "auth/approle/role/issuer", fields{"token_policies": "engines", "role_id": "the-id", "token_max_ttl": "2h"})
	secretID := fmt.Sprint(l.write(t, "auth/approle/role/issuer/secret-id", nil).Data["secret_id"])
	appRole := v1alpha1.VaultAuth{AppRole: &v1alpha1.VaultAppRoleAuth{RoleID: "the-id", SecretRef: secretKey()}}
	requireIn(t, 2*time.Hour, l.issuerWith(t, appRole, secretID).issue(t, request).Ends)
	wrong := l.issuerWith(t, appRole, providertest.Canary)
	for range 6 {
		_, err := wrong.Begin(t.Context(), request)
		providertest.RequireClass(t, providers.Denied, err, "secret ID")
	}
	require.Equal(t, 1, wrong.front.Count("/login"), "the role is not locked out")

	static := v1alpha1.VaultAuth{TokenSecretRef: new(secretKey())}
	barren := l.issuerWith(t, static, l.write(t, "auth/token/create", fields{"policies": []string{"engines"}}).Auth.ClientToken)
	_, err := barren.Read(t.Context(), request)
	providertest.RequireClass(t, providers.Denied, err, `path "auth/token/create-orphan"`)
	_, err = barren.Begin(t.Context(), request)
	providertest.RequireClass(t, providers.Denied, err, `path "auth/token/create-orphan"`)

	l.write(t, "sys/policy/parent", fields{"policy": `path "auth/token/create-orphan" { capabilities = ["update"] }`})
	parent := l.write(t, "auth/token/create", fields{"policies": []string{"engines", "parent"}}).Auth.ClientToken
	for _, token := range []string{parent, "root"} {
		i := l.issuerWith(t, static, token)
		issue := i.issue(t, request)
		l.write(t, "auth/token/revoke", fields{"token": parent})
		requireIn(t, 5*time.Hour, issue.Ends)
		term, err := i.Renew(t.Context(), providers.Lease{Token: issue.Lease.Token})
		require.NoError(t, err)
		requireIn(t, time.Hour, term.Until)
	}
}

func (l *lab) testSealedLease(t *testing.T) {
	i := l.issuer(t, "issuer")
	issue := i.issue(t, l.addDatabaseRole(t, "sealed", "10m", "1h"))
	require.NoError(t, l.root.Sys().Seal())
	i.requireAllFail(t, providers.Unavailable, issue, "sealed")
	requireSafe(t, providers.Unavailable, i.Revoke(t.Context(), issue.Lease), issue, "sealed")
}
