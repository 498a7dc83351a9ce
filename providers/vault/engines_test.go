//go:build integration

package vault_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/providertest"
)

func (l *lab) testSorts(t *testing.T) {
	l.write(t, "sys/mounts/totp", fields{"type": "totp"})
	i := l.issuerWith(t, v1alpha1.VaultAuth{TokenSecretRef: new(secretKey())}, "root")
	for _, test := range []struct {
		request   providers.Request
		elsewhere bool
		words     string
	}{
		{providers.Request{Path: "database/creds/life"}, true, "allow: [issue]"},
		{providers.Request{Path: "database/static-creds/app"}, true, "allow: [issue]"},
		{engineRequest("secret/creds/app", ""), true, "allow: [read]"},
		{engineRequest("absent/creds/app", ""), true, "no Vault mount"},
		{engineRequest("database/roles/creds/app", ""), false, "manages"},
		{engineRequest("database/config/main", ""), false, "manages"},
		{engineRequest("database/issue/app", "common_name=a"), false, "use creds/NAME or static-creds/NAME"},
		{engineRequest("database/creds/life", "ttl=1h"), false, `no parameter "ttl"`},
		{engineRequest("totp/creds/app", ""), false, `type "totp"`},
		{engineRequest("cubbyhole/creds/app", ""), false, "Vault itself"},
		{engineRequest("auth/jwt/creds/app", ""), false, "Vault itself"},
	} {
		var refusal *providers.Error
		_, err := i.Read(t.Context(), test.request)
		require.ErrorAs(t, err, &refusal)
		require.Contains(t, refusal.Message, test.words)
		require.Equal(t, test.elsewhere, refusal.Elsewhere, test.request.Path)
		_, err = i.try(t, test.request)
		require.ErrorContains(t, err, test.words)
		require.Zero(t, i.front.Count(test.request.Path))
	}
}

func (l *lab) testStaticRole(t *testing.T) {
	l.db.query(t, "CREATE ROLE fixed LOGIN; CREATE ROLE nightly LOGIN")
	l.write(t, "database/static-roles/nightly", fields{"db_name": "main", "username": "nightly", "rotation_schedule": "0 0 1 1 *"})
	l.write(t, "database/static-roles/fixed", fields{"db_name": "main", "username": "fixed", "rotation_period": "5s"})
	i, request := l.issuer(t, "issuer"), engineRequest("database/static-creds/fixed", "")
	first, err := i.Read(t.Context(), request)
	require.NoError(t, err)
	require.True(t, l.works(t, first))
	require.NotContains(t, string(first.Data), `"ttl"`)
	rotated, err := time.Parse(time.RFC3339, first.Version)
	require.NoError(t, err)
	require.WithinDuration(t, rotated.Add(5*time.Second), first.Rotates, 3*time.Second)

	// Vault looks for due rotations only every 5 s, so the old password outlasts its ttl.
	latest := first
	for latest.Version == first.Version {
		require.Equal(t, first.Data, latest.Data)
		require.Less(t, time.Since(rotated), 20*time.Second)
		<-time.After(time.Until(latest.Rotates))
		before := time.Now()
		latest, err = i.Read(t.Context(), request)
		require.NoError(t, err)
		require.GreaterOrEqual(t, latest.Rotates.Sub(before), time.Second)
	}
	require.True(t, l.works(t, latest))
	require.False(t, l.works(t, first))

	scheduled, err := i.Read(t.Context(), engineRequest("database/static-creds/nightly", ""))
	require.NoError(t, err)
	require.WithinDuration(t, time.Date(time.Now().Year()+1, 1, 1, 0, 0, 0, 0, time.Local), scheduled.Rotates, time.Minute)
	_, err = i.Read(t.Context(), engineRequest("database/static-creds/absent", ""))
	providertest.RequireClass(t, providers.NotFound, err)
}

func (l *lab) testOverdueRotation(t *testing.T) {
	l.db.query(t, "CREATE ROLE stuck LOGIN")
	l.write(t, "database/static-roles/stuck", fields{"db_name": "main", "username": "stuck", "rotation_period": "5s"})
	l.db.query(t, "DROP ROLE stuck")
	i := l.issuer(t, "issuer")
	require.Eventually(t, func() bool {
		role, err := l.root.Logical().Read("database/static-creds/stuck")
		return assert.NoError(t, err) && fmt.Sprint(role.Data["ttl"]) == "0"
	}, 15*time.Second, 250*time.Millisecond)
	before := time.Now()
	secret, err := i.Read(t.Context(), engineRequest("database/static-creds/stuck", ""))
	require.NoError(t, err)
	require.WithinRange(t, secret.Rotates, before.Add(time.Second), time.Now().Add(time.Second))
}

func (l *lab) testPKI(t *testing.T) {
	l.write(t, "sys/mounts/teams/pki", fields{"type": "pki"})
	l.write(t, "teams/pki/root/generate/internal", fields{"common_name": "Root", "key_type": "ec", "ttl": "100h"})
	for name, leased := range map[string]bool{"web": false, "leased": true} {
		l.write(t, "teams/pki/roles/"+name, fields{"allowed_domains": "svc", "allow_subdomains": true, "key_type": "ec", "max_ttl": "24h", "generate_lease": leased})
	}
	l.addLogin(t, "pki", fields{"token_max_ttl": "2h"})
	i := l.issuer(t, "pki")
	issue := i.issue(t, engineRequest("teams/pki/issue/web", "alt_names=b.svc%2Cc.svc&common_name=a.svc&private_key_format=pkcs8&ttl=7d"))
	pair, err := tls.X509KeyPair([]byte(field(t, issue.Secret, "certificate")), []byte(field(t, issue.Secret, "private_key")))
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"a.svc", "b.svc", "c.svc"}, pair.Leaf.DNSNames)
	require.True(t, pair.Leaf.NotAfter.Equal(issue.Ends), "the token's maximum does not end a certificate")
	requireIn(t, 24*time.Hour, issue.Ends)
	require.Equal(t, providers.Lease{Token: issue.Lease.Token}, issue.Lease)
	recalled, err := i.Recall(t.Context(), issue.Lease)
	require.NoError(t, err)
	require.Equal(t, issue.Secret, recalled.Secret)
	require.Contains(t, string(recalled.Secret.Data), fmt.Sprintf(`"expiration":%d,`, issue.Ends.Unix()))

	ca, err := i.Read(t.Context(), engineRequest("teams/pki/cert/ca", ""))
	require.NoError(t, err)
	chain, err := i.Read(t.Context(), engineRequest("teams/pki/cert/ca_chain", ""))
	require.NoError(t, err)
	for _, text := range []string{field(t, issue.Secret, "ca_chain"), field(t, ca, "certificate"), field(t, chain, "ca_chain")} {
		roots := x509.NewCertPool()
		require.True(t, roots.AppendCertsFromPEM([]byte(text)))
		_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots})
		require.NoError(t, err)
	}

	_, err = i.try(t, engineRequest("teams/pki/issue/web", "common_name=bank.example"))
	providertest.RequireClass(t, providers.Invalid, err, "common name bank.example not allowed by this role")
	_, err = i.Read(t.Context(), engineRequest("teams/pki/issue/web", ""))
	providertest.RequireClass(t, providers.Invalid, err, "common_name")

	leased := i.issue(t, engineRequest("teams/pki/issuer/default/issue/leased", "common_name=a.svc&ttl=10m"))
	require.False(t, leased.Lease.Renewable)
	requireIn(t, 10*time.Minute, leased.Ends)
	term, err := i.Renew(t.Context(), leased.Lease)
	require.NoError(t, err)
	requireIn(t, time.Hour, term.Until)
	require.NoError(t, l.root.Sys().Revoke(string(leased.Lease.ID)))
	i.requireAllFail(t, providers.NotFound, leased)
	requireIn(t, 2*time.Hour, i.issue(t, engineRequest("teams/pki/issue/leased", "common_name=a.svc")).Ends)

	brief := i.issue(t, engineRequest("teams/pki/issue/web", "common_name=a.svc&ttl=2s"))
	require.Eventually(t, func() bool {
		_, err := i.Recall(t.Context(), brief.Lease)
		return providers.ClassOf(err) == providers.NotFound && assert.True(t, time.Now().After(brief.Ends))
	}, 10*time.Second, 200*time.Millisecond)
}

func (l *lab) testSSH(t *testing.T) {
	l.write(t, "sys/mounts/ssh", fields{"type": "ssh"})
	l.write(t, "ssh/config/ca", fields{"key_type": "ed25519"})
	l.write(t, "ssh/roles/deploy", fields{"key_type": "ca", "allow_user_certificates": true, "allowed_users": "git"})
	issue := l.issuer(t, "issuer").issue(t, engineRequest("ssh/issue/deploy", "key_type=ed25519&ttl=30m&valid_principals=git"))
	requireIn(t, 30*time.Minute, issue.Ends)
	signed, _, _, _, err := ssh.ParseAuthorizedKey([]byte(field(t, issue.Secret, "signed_key")))
	require.NoError(t, err)
	private, err := ssh.ParsePrivateKey([]byte(field(t, issue.Secret, "private_key")))
	require.NoError(t, err)
	_, err = ssh.NewCertSigner(signed.(*ssh.Certificate), private)
	require.NoError(t, err, "the key is the certificate's")
}

func (l *lab) testTransit(t *testing.T) {
	l.write(t, "sys/mounts/transit", fields{"type": "transit"})
	i := l.issuer(t, "issuer")
	for _, content := range []string{"\x00\xff binary\n", ""} {
		encrypted := l.write(t, "transit/encrypt/app", fields{"plaintext": base64.StdEncoding.EncodeToString([]byte(content))})
		secret, err := i.Read(t.Context(), engineRequest("transit/decrypt/app", "ciphertext="+url.QueryEscape(fmt.Sprint(encrypted.Data["ciphertext"]))))
		require.NoError(t, err)
		require.Equal(t, providers.Secret{Fields: map[string]providers.Bytes{"plaintext": providers.Bytes(content)}}, secret)
	}
	_, err := i.Read(t.Context(), engineRequest("transit/decrypt/app", "ciphertext=vault:v1:"+strings.Repeat("A", 64)))
	providertest.RequireClass(t, providers.Invalid, err, "message authentication failed")
}
