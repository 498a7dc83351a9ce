package resolve_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/resolvetest"
)

// likeVault takes workloads' tokens, and has an engine under creds/.
var likeVault = stores.Store{HasRoles: true, Audience: "store", CheckEngine: func(path, _ string) error {
	if !strings.HasPrefix(path, "creds/") {
		return errors.New("this is no endpoint")
	}
	return nil
}}

// rulesOf reads rules in YAML's flow style. Each is for every namespace and path, unless it says otherwise.
func rulesOf(t require.TestingT, text string) (rules []v1alpha1.AccessRule) {
	require.NoError(t, yaml.UnmarshalStrict([]byte("["+text+"]"), &rules))
	for i := range rules {
		if rules[i].Namespaces = everyone; rules[i].Paths == nil {
			rules[i].Paths = []string{"**"}
		}
	}
	return rules
}

func newVaultWorld(t *testing.T, rules string) world {
	store := &resolvetest.Store{Traits: likeVault}
	store.Set("db", "old")
	w := world{t, resolvetest.NewResolver(store, rulesOf(t, rules)...), store}
	w.Tokens = func(_ context.Context, account providers.ServiceAccount, audience string) (providers.Token, error) {
		return providers.Token(account.String() + " for " + audience), nil
	}
	return w
}

func inVaultWorld(t *testing.T, rules string, test func(world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newVaultWorld(t, rules)
		defer w.close()
		test(w)
	})
}

func (w world) getAs(caller resolve.Caller, path string) string {
	pass(1)
	wanted := need("", path)
	wanted.Caller = caller
	snapshot, err := w.Fetch(w.Context(), wanted)
	require.NoError(w, err)
	return outcome(snapshot, path)
}

var (
	apiPod   = resolve.Caller{Namespace: "a", ServiceAccount: "api"}
	webPod   = resolve.Caller{Namespace: "a", ServiceAccount: "web"}
	apiSync  = resolve.Caller{Namespace: "a", ServiceAccount: "api", NotAPod: true}
	bareSync = resolve.Caller{Namespace: "a", NotAPod: true}
	// oldPod is older than the rule.
	oldPod = resolve.Caller{Namespace: "a", ServiceAccount: "api", CheckToken: func(audience string) error {
		return providers.Errorf(providers.Denied, "it has no token for %s", audience)
	}}
)

func TestWhomTheStoreSees(t *testing.T) {
	const own = `{identity: workload, role: "{namespace}_{serviceAccount}"}`
	for _, c := range []struct {
		rules  string
		caller resolve.Caller
		path   string
		// want is the request, or else a part of the refusal.
		want string
	}{
		{own, apiPod, "db", "read as a_api with a/api for store"},
		{own, apiSync, "db", "read as a_api with a/api for store"},
		{own, apiPod, "db?role=a_api", "read as a_api with a/api for store"},
		{own, apiPod, "db?role=a_web", `does not let a reference pick the role "a_web"`},
		{own, bareSync, "db", "set serviceAccountName"},
		{own, oldPod, "db", "it has no token for store"},
		{own + ", {role: ours}", oldPod, "db", "it has no token for store"},
		{own + ", {role: ours}", bareSync, "db", "read as ours with "},
		{"{role: ours}, " + own, oldPod, "db", "read as ours with "},
		{`{identity: workload, role: "team\n"}`, apiPod, "db", "read as team with a/api for store"},
		{`{identity: workload, roles: [" team\n"]}`, apiPod, "db?role=team", "read as team with a/api for store"},
		{`{identity: workload, roles: ["*"]}`, apiPod, "db", "add ?role="},
		{`{identity: workload, roles: ["arn:*/{namespace}-*"]}`, apiPod, "db?role=arn:1:role/x/a-1", "read as arn:1:role/x/a-1 with a/api for store"},
		{`{identity: workload, roles: [x]}, {identity: workload, roles: [z]}`, apiPod, "db?role=z", "read as z with a/api for store"},

		{"{serviceAccounts: [api]}", apiPod, "db", "read as  with "},
		{"{serviceAccounts: [api]}", apiSync, "db", `allows this path to a synced Secret with the ServiceAccount "api"`},
		{"{serviceAccounts: [api], identity: workload, role: r}", apiSync, "db", "read as r with a/api for store"},
		{"{serviceAccounts: [api], identity: workload, role: r}", webPod, "db", "no access rule"},
		{"{serviceAccounts: [api], identity: workload, role: r}", bareSync, "db", "no access rule"},

		{"{role: low}, {role: high}", apiPod, "db?role=high", "does not let a reference pick"},
		{"{}", apiPod, "creds/x", "read as  with "},
		{"{}", apiPod, "creds/x?ttl=1h", "ask an administrator for allow: [issue]"},
		{"{allow: [issue]}", apiPod, "creds/x?ttl=1h", "issue ttl=1h as  with "},
		{"{allow: [issue]}", apiPod, "db", "this is no endpoint"},
		{"{allow: [issue]}", apiPod, "creds/x?version=1", "no versions"},
		{"{allow: [issue, read]}", apiPod, "db", "read as  with "},
		{"{allow: [issue, read]}", apiPod, "db?ttl=1h", "this is no endpoint"},
		{"{allow: [issue, read]}", apiPod, "db?role=x", "does not let a reference pick"},
		{"{allow: [issue, read]}", apiPod, "creds/x?role=x&ttl=1h", "does not let a reference pick"},
		{"{allow: [issue, read], identity: workload, role: r}", bareSync, "db", "set serviceAccountName"},
		{"{allow: [issue], paths: [creds/a]}", apiPod, "creds/b", "no access rule"},
	} {
		inVaultWorld(t, c.rules, func(w world) {
			w.getAs(c.caller, c.path)
			if err := w.Authorize(c.caller, ref(c.path)); err != nil {
				assert.ErrorContains(w, err, c.want, "%s: %s", c.rules, c.path)
				assert.Empty(w, w.store.Requests())
				return
			}
			request, verb := w.store.Requests()[0], "read"
			if request.Engine {
				verb = "issue " + request.Parameters
			}
			assert.Equal(w, c.want, fmt.Sprintf("%s as %s with %s", verb, request.Role, string(request.Token)), "%s: %s", c.rules, c.path)
		})
	}
}

func TestARuleThatCannotWorkInItsStoreIsRefused(t *testing.T) {
	for _, c := range []struct {
		rule  string
		store stores.Store
		cause string
	}{
		{"{allow: [issue]}", stores.Store{}, "issues nothing"},
		{"{identity: workload, role: r}", stores.Store{HasRoles: true}, "takes no ServiceAccount token"},
		{"{identity: workload}", likeVault, "set role or roles"},
		{`{identity: workload, role: " "}`, likeVault, "set role or roles"},
		{"{roles: [r]}", likeVault, "set identity to workload"},
		{`{role: "{serviceAccount}"}`, likeVault, "set identity to workload"},
		{`{identity: workload, role: "{serviceaccount}"}`, likeVault, "the only placeholders"},
		{`{identity: workload, roles: ["{ns}-*"]}`, likeVault, "the only placeholders"},
		{`{identity: workload, role: "a\nb"}`, likeVault, "one role"},
		{`{identity: workload, role: "team-*"}`, likeVault, "move it to roles"},
		{"{identity: workload, role: r}", stores.Store{Audience: "keyferry.io/delivery"}, "could act as the workload"},
		{"{identity: workload, role: r}", stores.Store{Audience: "https://kubernetes.default.svc.cluster.local"}, "could act as the workload"},
	} {
		resolver := resolvetest.NewResolver(&resolvetest.Store{Traits: c.store}, rulesOf(t, c.rule)...)
		assert.ErrorContains(t, resolver.Authorize(apiPod, ref("db")), c.cause, c.rule)
		assert.Empty(t, resolver.Audiences(), c.rule)
	}
}

func TestOnlyASourceWithAWorkloadRuleHasAnAudience(t *testing.T) {
	resolver := resolvetest.NewResolver(&resolvetest.Store{Traits: likeVault})
	assert.Empty(t, resolver.Audience("mem")+resolver.Audience("absent"))
	for _, name := range []string{"one", "two"} {
		resolver.SetSource(name, resolvetest.Spec(rulesOf(t, "{}, {identity: workload, role: r}")...))
	}
	assert.Equal(t, "store", resolver.Audience("one"))
	assert.Equal(t, []string{"store"}, resolver.Audiences())
}

func TestInRolesOnlyAStarAndThePlaceholdersAreSpecial(t *testing.T) {
	words := func(words ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(words), 1, 3), func(s []string) string { return strings.Join(s, "") })
	}
	rapid.Check(t, func(t *rapid.T) {
		glob := words("a", "/", "*", "*", "?", "[a]", `\`, "{namespace}", "{serviceAccount}").Draw(t, "glob")
		resolver := resolvetest.NewResolver(&resolvetest.Store{Traits: likeVault},
			v1alpha1.AccessRule{Namespaces: everyone, Paths: everyone, Identity: v1alpha1.WorkloadIdentity, Roles: []string{glob}})
		meaning := regexp.MustCompile("^" + strings.NewReplacer(`\{namespace\}`, "a", `\{serviceAccount\}`, "api", `\*`, ".*").Replace(regexp.QuoteMeta(glob)) + "$")
		picked := ref("db")
		for _, picked.Role = range rapid.SliceOfN(words("a", "api", "A", "/", "*", "?", "[a]", `\`, "{namespace}"), 20, 20).Draw(t, "roles") {
			require.Equal(t, meaning.MatchString(picked.Role), resolver.Authorize(apiPod, picked) == nil, picked.Role)
		}
	})
}

// Whatever a reference or a SyncedSecret adds, the store is asked what 0.1.0 would have asked, or nothing.
func TestRulesOfTheLastReleaseGrantNothingNew(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf("{role: %q, paths: [%q], serviceAccounts: %s}", rapid.SampledFrom([]string{"", "low", "high", "{namespace}"}).Draw(t, "role"),
			rapid.SampledFrom([]string{"**", "creds/*", "db"}).Draw(t, "paths"), rapid.SampledFrom([]string{"null", "[api]"}).Draw(t, "accounts"))
	})
	rapid.Check(t, func(r *rapid.T) {
		rules := strings.Join(rapid.SliceOfN(rule, 1, 3).Draw(r, "rules"), ", ")
		caller := rapid.SampledFrom([]resolve.Caller{apiPod, webPod, oldPod, apiSync, bareSync}).Draw(r, "caller")
		path := rapid.SampledFrom([]string{"db", "creds/x"}).Draw(r, "path")
		options := rapid.SampledFrom([]string{"", "", "?role=low", "?role=high", "?role=a", "?ttl=1h"}).Draw(r, "options")
		var want, got []providers.Request
		for _, rule := range rulesOf(r, rules) {
			if want == nil && options == "" && meaning(rule.Paths[0]).MatchString(path) && (rule.ServiceAccounts == nil || caller.ServiceAccount == "api" && !caller.NotAPod) {
				want = []providers.Request{{Path: path, Role: strings.ReplaceAll(rule.Role, "{namespace}", "a")}}
			}
		}
		inVaultWorld(t, rules, func(w world) {
			w.getAs(caller, path+options)
			got = w.store.Requests()
		})
		require.Equal(r, want, got)
	})
}

func TestWhatOneIdentityReadIsServedToNoOtherOnAnyReplica(t *testing.T) {
	const rules = `{identity: workload, role: r, roles: [other]}, {role: r}`
	inVaultWorld(t, rules, func(old world) {
		require.Equal(old, "old", old.getAs(apiPod, "db"))
		var stream strings.Builder
		require.NoError(old, old.HandOver(&stream))
		assert.NotContains(old, stream.String(), "for store", "no token is handed over")

		next := newVaultWorld(old.T, rules)
		defer next.close()
		require.Equal(old, 1, handOver(old, next))
		for _, w := range []world{old, next} {
			w.store.Fail("", errDown)
			assert.Equal(w, "old (stale)", w.getAs(apiPod, "db"))
			assert.Equal(w, "Denied", w.getAs(oldPod, "db"))
			assert.Equal(w, "Unavailable", w.getAs(apiPod, "db?role=other"))
			for _, other := range []resolve.Caller{webPod, bareSync, {Namespace: "b", ServiceAccount: "api"}} {
				assert.Equal(w, "Unavailable", w.getAs(other, "db"), other)
			}
		}
	})
}
