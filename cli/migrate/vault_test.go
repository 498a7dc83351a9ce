package migrate

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPodReadsAsItself(t *testing.T) {
	for _, pod := range []string{bankVaultsPod("a", "shop", "secret/data/db"), agentPod("shop", "secret/data/db", ".Data.data.a")} {
		printed, said := run(t, pod)
		assert.Empty(t, said)
		assert.Regexp(t, `identity: workload\s+role: shop`, printed)
	}
	printed, _ := run(t, kesSecret("shop", "secret/data/db"))
	assert.NotContains(t, printed, "workload")
}

func TestDynamicSecretsAreIssued(t *testing.T) {
	const certificate = "vault:pki/issue/shop?common_name=a.shop&ttl=1h#a"
	for _, c := range [][2]string{
		{bankVaultsPod("a", "shop", "database/creds/shop"), "vault:database/creds/shop#a"},
		{agentPod("shop", "database/creds/shop", ".Data.a"), "vault:database/creds/shop#a"},
		{strings.Replace(agentPod("shop", "pki/issue/shop", ".Data.a"), `shop" }}`, `shop" "ttl=1h" "common_name=a.shop" }}`, 1), certificate},
		{strings.Replace(bankVaultsPod("a", "shop", "x"), `"vault:x#a"`, `'>>vault:pki/issue/shop#a#{"ttl": "1h", "common_name": "a.shop"}'`, 1), certificate},
	} {
		// A rule for stored secrets does not reach an engine.
		printed, said := run(t, givenSource(`{namespaces: ["*"], paths: ["**"], role: other}`), c[0])
		assert.Empty(t, said)
		assert.Contains(t, printed, c[1])
		assert.Contains(t, printed, "- issue")
		assert.Empty(t, checked(t, objectsIn(t, printed), options.Options))
	}
	for _, pod := range []string{
		bankVaultsPod("a", "shop", "ssh/sign/shop"),
		strings.Replace(bankVaultsPod("a", "shop", "secret/data/db"), "vault:", ">>vault:", 1),
		strings.Replace(agentPod("shop", "kv/db", ".Data.a"), `db" }}`, `db" "a=b" }}`, 1),
		agentPod("shop", "database/static-creds/shop", ".Data.ttl"),
		agentPod("shop", "pki/issue/shop?common_name=a", ".Data.ca_chain"),
	} {
		_, said := run(t, pod)
		assert.Regexp(t, "^error", said, pod)
	}
}

func TestBankVaultsNewerAnnotationsWin(t *testing.T) {
	with := func(annotations string) (string, string) {
		annotations = strings.ReplaceAll(annotations, "…", "secrets-webhook.security.bank-vaults.io")
		return run(t, strings.Replace(bankVaultsPod("a", "old", "secret/data/db"), "annotations: {", "annotations: {"+annotations+", ", 1))
	}
	printed, said := with("…/provider: vault, …/vault-role: new, …/vault-from-path: secret/data/all, …/secret-init-daemon: 'true'")
	assert.Empty(t, said)
	assert.Regexp(t, `role: new(?s:.*)- vault:secret/all`, printed)
	assert.NotRegexp(t, "banzai|bank-vaults", printed)

	_, said = with("…/provider: aws")
	assert.Regexp(t, "^error: .*provider", said)
}
