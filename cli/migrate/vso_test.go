package migrate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// vsoObjects has the operator's default connection and login, and then one of its secrets.
func vsoObjects(kind, spec string) string {
	return fmt.Sprintf(`{apiVersion: secrets.hashicorp.com/v1beta1, kind: %s, metadata: {name: a}, spec: {%s}}
---
{apiVersion: secrets.hashicorp.com/v1beta1, kind: VaultAuth, metadata: {name: default, namespace: vso},
  spec: {method: kubernetes, mount: kubernetes, kubernetes: {role: shop, serviceAccount: api, audiences: [vault]}}}
---
{apiVersion: secrets.hashicorp.com/v1beta1, kind: VaultConnection, metadata: {name: default, namespace: vso}, spec: {address: "https://vso", skipTLSVerify: false}}`, kind, spec)
}

func vsoStatic(transformation string) string {
	return vsoObjects("VaultStaticSecret", `type: kv-v2, mount: secret, path: db, refreshAfter: 30s,
  destination: {name: db, create: true, transformation: {excludeRaw: true, `+transformation+`}}`)
}

func TestAVaultStaticSecretGivesTheKeysThatItGaveBefore(t *testing.T) {
	for transformation, want := range map[string]stock{
		"": {"user": "app", "password": "x y", "port": "5"},
		`includes: ["^p", z], excludes: [or$, rt]`: {"password": "x y"},
		`excludes: [".*"], templates: {url: {text: '{{ .Secrets.user }}:{{ get .Secrets "password" | urlquery }}'}}`: {"url": "app:x+y"},
		`includes: [user], templates: {user: {text: '{{ range $k, $v := .Secrets }}{{ $k }};{{ end }}'}}`:            {"user": "password;port;user;"},
	} {
		got, err := syncedKeys(t, vsoStatic(transformation), stock{"secret/db": `{"user": "app", "password": "x y", "port": 5}`})
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestVaultSecretsOperatorsSecretsReadAsTheirServiceAccount(t *testing.T) {
	for want, text := range map[string]string{
		`refreshInterval: 30s(?s:.*)- vault:secret/db\n`: vsoStatic(""),
		`- issue(?s:.*)- vault:aws/sts/shop\?ttl=1h\n`: vsoObjects("VaultDynamicSecret",
			`mount: aws, path: sts/shop, params: {ttl: 1h}, destination: {name: db, create: true, transformation: {excludeRaw: true}}`),
	} {
		printed, said := run(t, text)
		assert.NotContains(t, said, "error")
		assert.Regexp(t, want, printed)
		assert.Regexp(t, `address: https://vso(?s:.*)identity: workload\s+role: shop(?s:.*)name: db(?s:.*)serviceAccountName: api`, printed)
		assert.Empty(t, checked(t, objectsIn(t, printed), options.Options))
	}
}

func TestWhatVaultSecretsOperatorDidOtherwiseIsNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", ""},
		{"excludeRaw: true", "excludeRaw: false", "^warning: .*_raw"},
		{"path: db", "path: db, rolloutRestartTargets: [{kind: StatefulSet, name: db}]", "^warning: .*on-change: restart"},
		{"skipTLSVerify: false", "skipTLSVerify: true", "^warning: VaultConnection.*always verifies"},
		{"path: db", "path: db, namespace: other", "^error: .*one Vault namespace"},
		{"path: db", "path: db, vaultAuthRef: mine", "^error: .*not among these manifests"},
		{"method: kubernetes", "method: appRole", "error: .*appRole"},
		{"excludeRaw: true", `excludeRaw: true, templates: {a: {text: "{{ .Metadata.version }}"}}`, "^error: .*Secrets"},
	} {
		_, said := run(t, strings.Replace(vsoStatic(""), c[0], c[1], 1))
		assertSaid(t, c[2], said)
	}

	// Another namespace's login is no more open than it was.
	other := strings.NewReplacer("path: db", "path: db, vaultAuthRef: vso/other", "VaultAuth, metadata: {name: default", "VaultAuth, metadata: {name: other").Replace(vsoStatic(""))
	_, said := run(t, other)
	assert.Regexp(t, "^error: .*allowedNamespaces", said)
	_, said = run(t, strings.Replace(other, "method:", "allowedNamespaces: [shop], method:", 1))
	assert.Empty(t, said)
}
