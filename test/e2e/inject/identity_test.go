//go:build integration

package inject

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/test/harness"
)

// newWorkloadTenant has a source through which Vault lets only the ServiceAccount "api" read "db".
func newWorkloadTenant(t *testing.T) *harness.Namespace {
	t.Helper()
	ns := newTenant(t)
	ns.AddVaultRole("$NS", "api", "db")
	ns.AddSource("refreshInterval: 1s, " + harness.WorkloadAccess)
	return ns
}

// vaultsReaders lists who has read a secret of the namespace, as Vault's audit log names them.
func vaultsReaders(t *testing.T, file string, ns *harness.Namespace) map[string]bool {
	t.Helper()
	log, err := os.ReadFile(file)
	require.NoError(t, err)
	readers := map[string]bool{}
	for text := range strings.Lines(string(log)) {
		var line struct {
			Auth    struct{ Metadata map[string]string }
			Request struct{ Operation, Path string }
		}
		if json.Unmarshal([]byte(text), &line) != nil || line.Request.Operation != "read" {
			continue
		}
		if secret, ours := strings.CutPrefix(line.Request.Path, "secret/data/teams/"+ns.Name+"/"); ours {
			readers[fmt.Sprintf("%s/%s read %s", line.Auth.Metadata["service_account_namespace"], line.Auth.Metadata["service_account_name"], secret)] = true
		}
	}
	return readers
}

func TestVaultSeesThePodsOwnServiceAccount(t *testing.T) {
	ns := newWorkloadTenant(t)
	ns.Put("more", `{"password": "picked"}`)
	ns.AddVaultRole("$NS-more", "api", "more")
	log := harness.AuditVault(t, ns.Name)
	pod := createOnceKnown(t, ns, `
metadata:
  annotations:
    keyferry.io/env: |
      PASSWORD: $NS:secret/teams/$NS/db#password
      MORE: $NS:secret/teams/$NS/more?role=$NS-more#password
spec: {serviceAccountName: api, automountServiceAccountToken: false}`).AwaitReady()
	environ := pod.Environ("app")
	assert.Equal(t, []string{"hunter2", "picked"}, []string{environ["PASSWORD"], environ["MORE"]})

	neighbour := createOnceKnown(t, ns, wantsOwnSource)
	neighbour.AwaitEvent("DeliveryFailed", "service account name not authorized")
	assertNotStarted(t, neighbour)
	assert.Equal(t, map[string]bool{ns.Name + "/api read db": true, ns.Name + "/api read more": true}, vaultsReaders(t, log, ns))
	assert.Equal(t, "api", auditLines(t, ns, audit.Delivery, audit.OK)[0].References[0].ServiceAccount)

	_, err := ns.DryRun(ns.ParsePod(`metadata: {annotations: {keyferry.io/env-from: "$NS:secret/teams/$NS/db?role=keyferry"}}`))
	assert.ErrorContains(t, err, `does not let a reference pick the role "keyferry"`)
}

func TestAPodGetsNothingFromItsSiblingsReadWithoutATokenOfItsOwn(t *testing.T) {
	ns := newWorkloadTenant(t)
	const manifest = wantsOwnSource + "spec: {serviceAccountName: api, schedulingGates: [{name: example.com/never}]}"
	pod, sibling, replica := createOnceKnown(t, ns, manifest), createOnceKnown(t, ns, manifest), replicas(t)[0]
	var tokens []string
	forwarding := func(audience string, binding *authenticationv1.BoundObjectReference) string {
		token := harness.Token(t, ns.Name, "api", authenticationv1.TokenRequestSpec{Audiences: []string{audience}, BoundObjectRef: binding})
		tokens = append(tokens, token)
		return fmt.Sprintf(`{"storeTokens": {%q: %q}}`, wire.StoreTokenName("vault"), token)
	}
	siblings := forwarding("vault", sibling.Binding())
	harness.AwaitText(t, func() string { _, answer := agentOf(t, sibling).post(replica, siblings); return answer }, `"PASSWORD"`)

	for body, cause := range map[string]string{
		"{}":                                     "older than the rule: create the pod again",
		siblings:                                 "is not its own",
		forwarding("vault", nil):                 "is not its own",
		forwarding(wire.Audience, pod.Binding()): "for another audience",
	} {
		status, answer := agentOf(t, pod).post(replica, body)
		assert.Equal(t, http.StatusForbidden, status)
		assert.Contains(t, answer, cause)
	}
	status, answer := agentOf(t, pod).post(replica, forwarding("vault", pod.Binding()))
	assert.Equal(t, http.StatusOK, status, answer)
	written := harness.Webhook.Logs(t) + ns.Events()
	for _, token := range tokens {
		assert.NotContains(t, written, token[strings.LastIndex(token, "."):])
	}
}

func TestWhatIsReadAsAWorkloadRotates(t *testing.T) {
	ns := newWorkloadTenant(t)
	reloading := createOnceKnown(t, ns, `
metadata: {annotations: {keyferry.io/files: "db: $NS:secret/teams/$NS/db#password", keyferry.io/on-change: reload}}
spec: {serviceAccountName: api}`)
	ns.Apply(deployment(1, `keyferry.io/env: "PASSWORD: $NS:secret/teams/$NS/db#password"`) + "      serviceAccountName: api")
	ns.Pods("app=app", 1)[0].AwaitLog("app", "hunter2")
	awaitFile(t, reloading.AwaitReady(), "db", "hunter2")

	ns.Put("db", `{"password": "rotated"}`)
	harness.AwaitText(t, func() (logs string) {
		for _, pod := range ns.RunningPods("app=app") {
			log, _ := pod.TryLogs("app")
			logs += log
		}
		return logs
	}, "rotated")
	awaitFile(t, reloading, "db", "rotated")
	assert.NotContains(t, ns.Events(), "ReloadFailed")
}
