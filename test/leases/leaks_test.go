//go:build integration

package leases

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/test/harness"
)

// secrets maps a telling part of each that Vault has handed out to its sort.
func (w *witness) secrets() map[string]string {
	secrets := map[string]string{}
	for _, reply := range w.seen() {
		secrets[reply.Auth.Token], secrets[reply.Data.Password] = "token", "password"
		if reply.LeaseID != "" {
			secrets[path.Base(reply.LeaseID)] = "lease ID"
		}
		if lines := strings.Split(reply.Data.PrivateKey, "\n"); len(lines) > 1 {
			secrets[lines[1]] = "private key"
		}
	}
	delete(secrets, "")
	return secrets
}

// holds also finds the secret anywhere within base64, as bytes are in an object.
func holds(text, secret string) bool {
	for offset := range 3 {
		part := secret[offset:]
		if strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(part[:len(part)/3*3]))) {
			return true
		}
	}
	return strings.Contains(text, secret)
}

// places has the text of everything that must hold no secret, by name.
func (ns tenant) places() map[string]string {
	ns.t.Helper()
	const objects = `kubectl get --all-namespaces --show-managed-fields --output=json "$(kubectl api-resources --verbs=list --output=name | grep -vx secrets | paste -sd,)"`
	secrets, err := harness.Kube.CoreV1().Secrets("").List(ns.t.Context(), metav1.ListOptions{})
	require.NoError(ns.t, err)
	for _, secret := range secrets.Items {
		if secret.Namespace == ns.Name {
			delete(secret.Data, "password")
			delete(secret.Data, "private_key")
		}
	}
	secretsText, err := json.Marshal(secrets)
	require.NoError(ns.t, err)
	status, _ := harness.Try("", harness.Program(), "status", "--namespace", ns.Name, "--output=json")
	return map[string]string{
		"an object or event": harness.Run(ns.t, "sh", "-c", objects),
		"a Secret":           string(secretsText),
		// This has the body of each write of a pod, an event or one of keyferry's kinds, so also what has since gone.
		"the API's audit log": harness.Run(ns.t, "grep", "--fixed-strings", ns.Name, harness.StateFile("log/audit.jsonl")),
		"keyferry's log":      harness.Run(ns.t, "sh", "-c", `cat /var/log/pods/keyferry_*/*/*.log`),
		"a pod's log":         harness.Run(ns.t, "sh", "-c", `cat /var/log/pods/"$0"_*/*/*.log || true`, ns.Name),
		"a metric":            strings.Join(slices.Concat(harness.Webhook.Metrics(ns.t), harness.Reconciler.Metrics(ns.t)), ""),
		"keyferry status":     status.Stdout + status.Stderr,
	}
}

func (ns tenant) assertNothingLeaked() {
	ns.t.Helper()
	places, secrets := ns.places(), ns.vault.secrets()
	require.NotEmpty(ns.t, secrets)
	for place, text := range places {
		for secret, sort := range secrets {
			assert.False(ns.t, holds(text, secret), "%s holds the %s %s", place, sort, secret)
		}
	}
}

// The other tests look for leaks after their failures too.
func TestNoSecretIsInAnObjectOrLog(t *testing.T) {
	ns := newTenant(t, long, long)
	ns.Apply(harness.TLSServer("server", "$NS").Deployment(t, 1) + harness.SyncedSecret("tls", `dataFrom: ["$NS:`+harness.Certificate+`"]`))
	ns.deployEachWay(1)
	ns.Pods("app=server", 1)[0].AwaitReady()
	ns.Synced("tls").AwaitReason(t, "Synced")
	ns.create(`metadata: {annotations: {keyferry.io/env: "DB_PASSWORD: ` + user + `#pasword"}}`).AwaitEvent("pasword")

	secrets := ns.vault.secrets()
	assert.Equal(t, []string{"lease ID", "password", "private key", "token"}, slices.Compact(slices.Sorted(maps.Values(secrets))))
	ns.assertNothingLeaked()

	// The search finds what is there.
	password := string(ns.Secret("db").Data["password"])
	require.Contains(t, secrets, password)
	ns.Kubectl("create", "secret", "generic", "leak", "--from-literal=leak=x"+password)
	assert.True(t, holds(ns.places()["a Secret"], password))
}

func TestRuleWithoutAllowReachesNoEngine(t *testing.T) {
	ns := newTenant(t, long, long)
	// Vault itself would allow all of these.
	ns.Source().Patch(t, ns.Expand(`{"spec": {"access": [{"namespaces": ["*"], "paths": ["**"], "role": "$NS"}]}}`))
	ns.Source().AwaitReason(t, "Connected")
	ns.addStaticRole(long)

	ns.Apply(harness.SyncedSecret("db", fromUser))
	assert.Contains(t, ns.Synced("db").AwaitReason(t, "Invalid").Ready().Message, "allow: [issue]")
	for _, path := range []string{harness.DatabaseUser, harness.Certificate, staticUser} {
		pod, err := ns.TryCreate(`metadata: {annotations: {keyferry.io/files: "value: $NS:` + path + `"}}`)
		if err != nil {
			assert.ErrorContains(t, err, "allow")
		} else {
			pod.AwaitEvent("allow")
			assert.False(t, pod.Refresh().IsReady())
		}
	}
	assert.Empty(t, ns.Minted(t))
	assert.Zero(t, ns.vault.Count("/v1/teams/"))
	assert.Empty(t, ns.records())
}
