//go:build integration

package vault_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/providertest"
)

func (l *lab) testWorkload(t *testing.T) {
	l.addLogin(t, "payments", fields{"bound_subject": "system:serviceaccount:payments:api", "claim_mappings": fields{"sub": "account"}, "token_ttl": "10h"})
	as := func(name string, request providers.Request) providers.Request {
		request.Role, request.ServiceAccount = "payments", providers.ServiceAccount{Namespace: "payments", Name: name}
		request.Token = providers.Token(l.signJWT(t, "payments", name, "vault"))
		return request
	}
	i := l.issuer(t, "absent") // keyferry's own login cannot work.
	var lastToken atomic.Value
	i.front.Fail(func(w http.ResponseWriter, r *http.Request) {
		lastToken.Store(r.Header.Get("X-Vault-Token"))
		i.front.Forward(w, r)
	})
	requireToken := func(token string, ttl time.Duration) {
		info, err := l.root.Auth().Token().Lookup(token)
		require.NoError(t, err)
		require.Subset(t, info.Data["meta"], fields{"account": "system:serviceaccount:payments:api"})
		left, err := info.TokenTTL()
		require.NoError(t, err)
		requireIn(t, ttl, time.Now().Add(left))
	}

	stored := as("api", providers.Request{Path: "secret/app"})
	for range 3 {
		_, err := i.Read(t.Context(), stored)
		require.NoError(t, err)
	}
	require.Equal(t, 1, i.front.Count("/login"))
	requireToken(lastToken.Load().(string), 15*time.Minute)
	creds := l.addDatabaseRole(t, "workload", "10m", "1h")
	requireToken(string(i.issue(t, as("api", creds)).Lease.Token), 10*time.Hour)

	_, err := i.Read(t.Context(), as("neighbour", stored))
	providertest.RequireClass(t, providers.Denied, err, `role "payments"`, `ServiceAccount "neighbour"`)
	require.NotContains(t, err.Error(), "keyferry")
	_, err = i.Begin(t.Context(), as("neighbour", creds))
	providertest.RequireClass(t, providers.Denied, err, `ServiceAccount "neighbour"`)
	for _, request := range []providers.Request{{Path: "old/app"}, engineRequest("database/creds/denied", "")} {
		_, err = i.Read(t.Context(), as("api", request))
		providertest.RequireClass(t, providers.Denied, err, `the role "payments" of the ServiceAccount "payments/api"`)
		require.NotContains(t, err.Error(), "keyferry")
	}

	static := l.issuerWith(t, v1alpha1.VaultAuth{TokenSecretRef: new(secretKey())}, "root")
	_, err = static.Read(t.Context(), stored)
	providertest.RequireClass(t, providers.Invalid, err, "auth.kubernetes")
	stored.Token, stored.Role = "", "issuer"
	_, err = i.Read(t.Context(), stored)
	providertest.RequireClass(t, providers.Invalid, err, "without a token")
}
