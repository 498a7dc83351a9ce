package migrate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	onePasswordProvider = `onepassword: {connectHost: "http://op", vaults: {%s}, auth: {secretRef: {connectTokenSecretRef: {name: op, key: token}}}}`
	vaultProvider       = `vault: {server: "https://vault", path: secret, auth: {kubernetes: {role: shop, serviceAccountRef: {%s}}}}`
	awsProvider         = `aws: {service: %s, region: eu-west-1, role: %q}`
	ownRole             = "arn:aws:iam::123456789012:role/eso"
	extractDB           = `dataFrom: [{extract: {key: db}}]`
)

// storeAndSecret is a SecretStore and an ExternalSecret that reads from it.
func storeAndSecret(namespace, provider, spec string) string {
	return fmt.Sprintf(`{apiVersion: external-secrets.io/v1, kind: SecretStore, metadata: {name: s, namespace: %[1]s}, spec: {provider: {%s}}}
---
{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: a, namespace: %[1]s}, spec: {secretStoreRef: {name: s}, %[3]s}}`, namespace, provider, spec)
}

func notes(t *testing.T, text string) string {
	_, findings := migrate(t, objectsIn(t, text))
	return fmt.Sprint(findings)
}

func TestADifferenceThatOnlyKeepsMoreIsANote(t *testing.T) {
	op := fmt.Sprintf(onePasswordProvider, "main: 1")
	for want, text := range map[string]string{
		"deletionPolicy":  fmt.Sprintf(vaultStore, extractDB+", target: {deletionPolicy: Delete}"),
		"an item's files": storeAndSecret("shop", op, extractDB),
		"the key id of the Secret shop/sp": storeAndSecret("shop",
			`azurekv: {vaultUrl: "https://a.vault.azure.net", tenantId: t, authSecretRef: {clientId: {name: sp, key: id}, clientSecret: {name: sp, key: secret}}}`, extractDB),
	} {
		_, said := run(t, text)
		assert.Empty(t, said)
		assert.Contains(t, notes(t, text), want)
	}
	assert.NotContains(t, notes(t, storeAndSecret("shop", op, extractDB+`, target: {template: {data: {a: "{{ .a }}"}}}`)), "files")
}

func TestWhatDependsOnTheStoredJSONIsNamed(t *testing.T) {
	assert.Contains(t, notes(t, fmt.Sprintf(vaultStore, extractDB)), "null")
	assert.Contains(t, notes(t, kesSecret("shop", "secret/data/db")), "null")
	assert.Contains(t, notes(t, bankVaultsPod("a", "shop", "secret/data/db")), "null")
	assert.Contains(t, notes(t, agentPod("shop", "secret/data/db", ".Data.data.a")), "map[")
	assert.NotContains(t, notes(t, storeAndSecret("shop", fmt.Sprintf(onePasswordProvider, "main: 1"), extractDB)), "null")

	_, said := run(t, agentPod("shop", "secret/db", ".Data.metadata"))
	assert.Regexp(t, "^error", said)
}

func TestNothingIsMarkedAsAnApplierOfTheOldObject(t *testing.T) {
	const marks = `labels: {app.kubernetes.io/instance: shop, kustomize.toolkit.fluxcd.io/name: shop, argocd.argoproj.io/secret-type: repository},
    annotations: {argocd.argoproj.io/tracking-id: "shop:x", meta.helm.sh/release-name: shop}`
	for _, text := range []string{
		strings.Replace(fmt.Sprintf(vaultStore, extractDB), "{name: a}", "{name: a, "+marks+"}", 1),
		fmt.Sprintf(vaultStore, extractDB+", target: {template: {metadata: {"+marks+"}}}"),
		`{apiVersion: bitnami.com/v1alpha1, kind: SealedSecret, metadata: {name: a}, spec: {template: {metadata: {` + marks + `}}}}`,
	} {
		printed, said := run(t, text)
		assert.Empty(t, said)
		assert.NotRegexp(t, "instance|fluxcd|tracking-id|helm", printed)
		assert.Contains(t, printed, "secret-type: repository")
		assert.Contains(t, notes(t, text), "app.kubernetes.io/instance")
	}
}

func TestStoresWithTheSameSettingsAreOneSource(t *testing.T) {
	sources := func(provider string, replacements ...string) int {
		printed, said := run(t, storeAndSecret("a", provider, extractDB), strings.NewReplacer(replacements...).Replace(storeAndSecret("b", provider, extractDB)))
		assert.Empty(t, said)
		return strings.Count(printed, "kind: SecretSource")
	}
	const token = `vault: {server: "https://vault", path: secret, auth: {tokenSecretRef: {name: vault, key: token}}}`
	assert.Equal(t, 1, sources(fmt.Sprintf(awsProvider, "SecretsManager", ownRole)))
	assert.Equal(t, 1, sources(token, "namespace: b", "namespace: a", "name: s", "name: t", "name: a", "name: b"))
	assert.Equal(t, 2, sources(token), "each namespace has a token of its own")
}

func TestAStoresServiceAccountStaysTheOneThatReads(t *testing.T) {
	const account = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: api, annotations: {eks.amazonaws.com/role-arn: "` + ownRole + `",
  azure.workload.identity/client-id: 0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0, iam.gke.io/gcp-service-account: api@shop.iam.gserviceaccount.com}}}`
	for role, provider := range map[string]string{
		"shop":     fmt.Sprintf(vaultProvider, "name: api"),
		ownRole:    `aws: {service: SecretsManager, region: eu-west-1, auth: {jwt: {serviceAccountRef: {name: api}}}}`,
		"0b1c2d3e": `azurekv: {vaultUrl: "https://a.vault.azure.net", tenantId: t, authType: WorkloadIdentity, serviceAccountRef: {name: api}}`,
		"api@shop": `gcpsm: {projectID: shop, auth: {workloadIdentity: {clusterLocation: europe-west1, clusterName: main, serviceAccountRef: {name: api}}}}`,
	} {
		printed, said := run(t, account, storeAndSecret("shop", provider, extractDB))
		assert.Empty(t, said)
		assert.Regexp(t, `identity: workload\s+role: `+role+`(?s:.*)serviceAccountName: api`, printed)
		assert.Empty(t, checked(t, objectsIn(t, printed), options.Options))
	}

	// One ServiceAccount for all namespaces is not the reader's own.
	shared := strings.NewReplacer("kind: SecretStore", "kind: ClusterSecretStore", "Ref: {name: s}", "Ref: {name: s, kind: ClusterSecretStore}")
	printed, _ := run(t, shared.Replace(storeAndSecret("shop", fmt.Sprintf(vaultProvider, "name: eso, namespace: eso"), extractDB)))
	assert.Contains(t, printed, "kind: SyncedSecret")
	assert.NotContains(t, printed, "workload")
}

func TestAnARNIsANameInTheSourcesOwnAccount(t *testing.T) {
	const secret = "secretsmanager:eu-west-1:123456789012:secret:shop/db"
	for _, c := range []struct{ service, role, arn, want, said string }{
		{"SecretsManager", ownRole, secret + "-a1B2c3", "- s.shop:shop/db?", ""},
		{"SecretsManager", ownRole, secret, "- s.shop:shop/db?", ""},
		{"ParameterStore", ownRole, "ssm:eu-west-1:123456789012:parameter/shop/db", "- s.shop:/shop/db?", ""},
		{"SecretsManager", "", secret, "- s.shop:shop/db?", "^warning: .*123456789012"},
		{"SecretsManager", ownRole, strings.Replace(secret, "123", "999", 1), "", "^error: .*another account"},
		{"SecretsManager", ownRole, strings.Replace(secret, "west", "north", 1), "", "^error: .*another account or region"},
	} {
		printed, said := run(t, storeAndSecret("shop", fmt.Sprintf(awsProvider, c.service, c.role), `dataFrom: [{extract: {key: "arn:aws:`+c.arn+`"}}]`))
		assert.Contains(t, printed, c.want)
		assertSaid(t, c.said, said)
	}
}
