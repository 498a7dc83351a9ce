//go:build integration

package inject

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/test/harness"
)

// withOwnDeclaration is a pod that admission never sees, since it has no annotation, and that brings its agent's declaration.
func withOwnDeclaration(t *testing.T, ns *harness.Namespace, key, text string) *harness.Pod {
	t.Helper()
	frozen, err := declaration.Frozen{Annotations: map[string]string{key: text}, Targets: []declaration.Target{{Name: "app", Shares: true}}}.Encode()
	require.NoError(t, err)
	return ns.Create(fmt.Sprintf(`spec: {schedulingGates: [{name: example.com/never}], initContainers: [{name: own, env: [{name: %s, value: %q}]}]}`,
		declaration.FrozenVariable, frozen))
}

func TestNoSpellingReachesAnotherTenantsSecret(t *testing.T) {
	ns := newTenant(t)
	owner := harness.NamedNamespace(t, ns.Name+"-b")
	owner.Put("db", `{"password": "theirs"}`)
	replica := replicas(t)[0]
	require.Equal(t, "theirs", agentOf(t, owner.Create(wantsPassword+unscheduled)).variables(replica)["PASSWORD"], "the replica has it in memory")
	own := withOwnDeclaration(t, ns, declaration.EnvFromKey, ns.Expand("vault:secret/teams/$NS/db"))
	require.Equal(t, "hunter2", agentOf(t, own).variables(replica)["password"], "what follows fails for its path alone")

	for _, path := range []string{
		"secret/teams/$NS-b/db", "secret/teams/$NS-b/*", "secret/teams/*", "*", "/secret/teams/$NS-b/db", "secret/data/teams/$NS-b/db",
		"secret/teams/$NS/../$NS-b/db", "secret/teams/$NS/%2e%2e/$NS-b/db", "secret/teams/$NS/..%2F$NS-b/db", "secret/teams/$NS/./../$NS-b/db",
		"secret/teams/$NS//../$NS-b/db", "secret/teams/$NS%2Db/db", "secret/teams/$NS/.. /$NS-b/db", "secret/teams/$NS/db%00/../../$NS-b/db",
		"secret/teams/{namespace}-b/db", "secret/teams/$NS-b/db?optional=true", "secret/teams/$NS-b/db?version=1", "secret/teams/$NS/db?namespace=$NS-b",
		"auth/token/lookup-self", "sys/mounts",
	} {
		_, err := ns.DryRun(ns.ParsePod(fmt.Sprintf(`metadata: {annotations: {keyferry.io/env-from: "- vault:%s"}}`, path)))
		assert.ErrorContains(t, err, "denied the request", path)

		status, answer := agentOf(t, withOwnDeclaration(t, ns, declaration.EnvFromKey, ns.Expand("- vault:"+path))).ask(replica)
		assert.Contains(t, []int{http.StatusForbidden, http.StatusBadRequest}, status, "%s: %s", path, answer)
	}

	// These are names inside the tenant's own folder, and must stay so on the way to Vault.
	for _, path := range []string{"%252e%252e/$NS-b/db", "..%252F$NS-b/db", `..\$NS-b\db`, "..;/$NS-b/db", "x%3F/db", "x%23/db"} {
		pod := ns.Create(fmt.Sprintf(`metadata: {annotations: {keyferry.io/env-from: '- vault:secret/teams/$NS/%s'}}`, path) + unscheduled)
		status, answer := agentOf(t, pod).ask(replica)
		assert.Equal(t, http.StatusNotFound, status, "%s: %s", path, answer)
	}

	template := owner.Expand(`PASSWORD: <% secret "vault:secret/teams/$NS/db#password" %>`)
	status, answer := agentOf(t, withOwnDeclaration(t, ns, declaration.EnvKey, template)).ask(replica)
	assert.Equal(t, http.StatusForbidden, status, answer)
}

func TestOnlyALivePodsOwnTokenIsServed(t *testing.T) {
	ns := newTenant(t)
	replica := replicas(t)[0]
	pod := ns.Create(wantsPassword + unscheduled)
	own := agentOf(t, pod)
	require.Equal(t, "hunter2", own.variables(replica)["PASSWORD"])

	with := func(token string) *agent { return &agent{own.Delivery, t, token} }
	issued := func(spec authenticationv1.TokenRequestSpec) *agent { return newAgent(t, ns.Name, "default", spec) }
	ns.Kubectl("create", "secret", "generic", pod.Name)
	other := agentOf(t, ns.Create(unscheduled))
	for name, caller := range map[string]*agent{
		"no token":            with(""),
		"another's signature": with(own.token[:strings.LastIndex(own.token, ".")] + other.token[strings.LastIndex(other.token, "."):]),
		"the pod's API token": issued(authenticationv1.TokenRequestSpec{BoundObjectRef: pod.Binding()}),
		"another audience":    issued(authenticationv1.TokenRequestSpec{Audiences: []string{"vault"}, BoundObjectRef: pod.Binding()}),
		"bound to nothing":    issued(authenticationv1.TokenRequestSpec{Audiences: []string{wire.Audience}}),
		"a pod with no agent": other,
		"bound to a Secret": issued(authenticationv1.TokenRequestSpec{
			Audiences: []string{wire.Audience}, BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: pod.Name},
		}),
	} {
		status, answer := caller.ask(replica)
		assert.Equal(t, http.StatusUnauthorized, status, "%s: %s", name, answer)
	}

	// The API server remembers a good token for some seconds, which must not pass it on to a namesake.
	pod.Delete()
	namesake := ns.Create(wantsPassword + "  name: " + pod.Name + unscheduled)
	harness.AwaitText(t, func() string { _, answer := own.ask(replica); return answer }, "not that of a live pod")
	assert.Equal(t, "hunter2", agentOf(t, namesake).variables(replica)["PASSWORD"])
}

func TestEditedAnnotationsChangeNothing(t *testing.T) {
	ns := newTenant(t)
	ns.Put("more", `{"password": "allowed, but not declared"}`)
	pod := ns.Create(wantsPassword + unscheduled)
	ns.Kubectl("annotate", "pod", pod.Name, "--overwrite",
		"keyferry.io/env=PASSWORD: vault:secret/teams/$NS/more#password", "keyferry.io/env-from=vault:secret/teams/other/db")
	ns.Kubectl("patch", "pod", pod.Name, "--type=merge", "--patch", `{"spec": {"schedulingGates": null}}`)

	environ := pod.AwaitReady().Environ("app")
	assert.Equal(t, "hunter2", environ["PASSWORD"])
	assert.NotContains(t, environ, "password")
}

func TestRuleServesOnlyItsAccountAndOnlyWhileItMatches(t *testing.T) {
	ns := newTenant(t, "team=payments")
	ns.AddSource(`access: [{namespaceSelector: {matchLabels: {team: payments}}, serviceAccounts: [api], paths: [secret/teams/$NS/db]}]`)
	ns.Kubectl("create", "serviceaccount", "api")
	replica := replicas(t)[0]
	agent := agentOf(t, createOnceKnown(t, ns, wantsOwnSource+"spec: {serviceAccountName: api, schedulingGates: [{name: example.com/never}]}"))
	answer := func() string { _, answer := agent.ask(replica); return answer }
	harness.AwaitText(t, answer, `"PASSWORD"`)

	harness.AwaitText(t, func() string {
		_, err := ns.DryRun(ns.ParsePod(wantsOwnSource))
		require.Error(t, err)
		return err.Error()
	}, "no access rule", `ServiceAccount "default"`)

	ns.Kubectl("label", "namespace", "$NS", "team-")
	harness.AwaitText(t, answer, "no access rule")
}

func TestWebhookCanWriteOnlyItsReportsAndReadNoTenantsSecrets(t *testing.T) {
	ns := newTenant(t)
	rights := func(user, namespace string) []string {
		table := harness.Run(t, "kubectl", "auth", "can-i", "--list", "--no-headers", "--as", user, "--namespace", namespace)
		var rows []string
		for row := range strings.Lines(table) {
			rows = append(rows, strings.Join(strings.Fields(row), " "))
		}
		return rows
	}
	for _, namespace := range []string{ns.Name, harness.Release} {
		everyones := rights("system:serviceaccount:default:default", namespace)
		var writes, secrets []string
		for _, row := range rights(harness.Webhook.User(), namespace) {
			resource, _, _ := strings.Cut(row, " ")
			verbs := strings.Fields(strings.Trim(row[strings.LastIndex(row, "["):], "[]"))
			if resource == "secrets" {
				secrets = verbs
			}
			if !slices.Contains(everyones, row) && !sets.New("get", "list", "watch").HasAll(verbs...) {
				writes = append(writes, resource)
			}
		}
		allowed := []string{"events", "receipts.keyferry.io", "tokenreviews.authentication.k8s.io"}
		if namespace == harness.Release {
			allowed = append(allowed, "leases.coordination.k8s.io", "issuerecords.keyferry.io")
		}
		assert.ElementsMatch(t, allowed, writes, namespace)
		assert.Equal(t, namespace == harness.Release, len(secrets) > 0, "secrets in %s", namespace)
	}
}
