package resolve_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
	"github.com/keyferry/keyferry/resolve/resolvetest"
)

// twoSorts has an engine at creds/engine, and stored secrets at every other path. It refuses every workload.
type twoSorts struct{ *resolvetest.Store }

func (s twoSorts) Read(ctx context.Context, request providers.Request) (providers.Secret, error) {
	secret, err := s.Store.Read(ctx, request)
	switch {
	case err != nil:
	case request.Token != "":
		err = providers.Errorf(providers.Denied, "the login is refused")
	case request.Engine != secret.Issued:
		err = &providers.Error{Class: providers.Invalid, Message: "it is of the other sort", Elsewhere: true}
	}
	return secret, err
}

func inTwoSorts(t *testing.T, rules string, test func(*testing.T, world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newVaultWorld(t, rules)
		w.store.Set("creds/stored", "old")
		w.store.Put("creds/engine", providers.Secret{Issued: true})
		w.Stores = func(v1alpha1.StoreSettings) (stores.Store, error) {
			store := likeVault
			store.Connect = func(context.Context, stores.Environment) (providers.Provider, error) { return twoSorts{w.store}, nil }
			return store, nil
		}
		w.DeleteSource(resolvetest.Source)
		w.SetSource(resolvetest.Source, resolvetest.Spec(rulesOf(t, rules)...))
		defer time.Sleep(time.Minute)
		defer w.DeleteSource(resolvetest.Source)
		test(t, w)
	})
}

func fetchOne(t *testing.T, w world, path string, checkToken func(string) error) (*resolve.Snapshot, error) {
	caller := resolve.Caller{Namespace: "a", ServiceAccount: "api", CheckToken: checkToken}
	snapshot, err := w.Fetch(t.Context(), resolve.Need{Caller: caller, References: []expr.Reference{ref(path)}, NotBefore: time.Now()})
	require.NoError(t, err)
	_, err = snapshot.Outline().Select(ref(path))
	return snapshot, err
}

func TestAStoredSecretThatLooksLikeAnEndpointOutlastsAnOutage(t *testing.T) {
	inTwoSorts(t, "{allow: [read, issue]}", func(t *testing.T, w world) {
		snapshot, err := fetchOne(t, w, "creds/engine", nil)
		require.NoError(t, err)
		assert.Len(t, snapshot.Grants(), 1)
		_, err = snapshot.Select(ref("creds/engine"))
		require.ErrorContains(t, err, "yet to be issued")

		_, err = fetchOne(t, w, "creds/stored", nil)
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		w.store.Fail("", providers.Errorf(providers.Unavailable, "the store is down"))
		snapshot, err = fetchOne(t, w, "creds/stored", nil)
		require.NoError(t, err)
		assert.True(t, snapshot.IsStale())
	})
}

func TestARuleForEnginesTakesNothingFromOneForStoredSecrets(t *testing.T) {
	inTwoSorts(t, "{}, {allow: [issue], identity: workload, role: team}", func(t *testing.T, w world) {
		for cause, checkToken := range map[string]func(string) error{
			"the login is refused": nil, "the pod has no token": func(string) error { return errors.New("the pod has no token") },
		} {
			_, err := fetchOne(t, w, "creds/stored", checkToken)
			require.NoError(t, err)
			_, err = fetchOne(t, w, "creds/engine", checkToken)
			require.ErrorContains(t, err, cause)
		}
	})
}

func TestTheSamePathInAnotherAccountIsToldApart(t *testing.T) {
	store := &resolvetest.Store{Traits: stores.Store{HasRoles: true, AccountOf: func(role string) string { return "account of " + role }}}
	resolver := resolvetest.NewResolver(store, rulesOf(t, "{role: '{namespace}'}")...)
	assert.Equal(t, "account of a", resolver.Account(resolve.Caller{Namespace: "a"}, ref("db")))
}

func TestASourceWithNoIdentityTakesOnlyRulesForWorkloads(t *testing.T) {
	store := &resolvetest.Store{Traits: stores.Store{Audience: "store", WorkloadsOnly: true}}
	caller := resolve.Caller{Namespace: "a", ServiceAccount: "api"}
	require.ErrorContains(t, resolvetest.NewResolver(store, rulesOf(t, "{}")...).Authorize(caller, ref("db")), "remove auth.none")
	require.NoError(t, resolvetest.NewResolver(store, rulesOf(t, "{identity: workload, role: team}")...).Authorize(caller, ref("db")))
}

func TestTheHalvesOfAPairComeFromOneIssue(t *testing.T) {
	const one, other = `(secret "mem:creds/engine")`, `(secret "mem:creds/other")`
	for template, matches := range map[string]bool{
		"<% " + one + ".username %>:<% " + one + ".password %>":                              true,
		"<% " + one + ".username %>":                                                         true,
		"<% " + one + " %> <% " + other + ".password %>":                                     true,
		"<% $a := " + one + " %><% $b := " + other + " %><% $a.username %><% $b.password %>": false,
		`<% secret "mem:creds/engine#username" %>:<% secret "mem:creds/other#password" %>`:   false,
	} {
		inTwoSorts(t, "{allow: [issue]}", func(t *testing.T, w world) {
			w.store.Put("creds/other", providers.Secret{Issued: true})
			value, err := expr.ParseValue(template)
			require.NoError(t, err)
			snapshot, err := w.Fetch(t.Context(), resolve.Need{Caller: resolve.Caller{Namespace: "a"}, References: value.References})
			require.NoError(t, err)
			for _, grant := range snapshot.Grants() {
				snapshot.Fill(grant, providers.Secret{Data: providers.Bytes(`{"username": "u", "password": "p"}`)})
			}
			_, _, err = snapshot.Value(value)
			require.NoError(t, err)
			assert.Equal(t, matches, snapshot.CheckPairs() == nil, template)
		})
	}
}
