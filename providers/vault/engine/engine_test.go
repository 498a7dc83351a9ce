package engine

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheck(t *testing.T) {
	for reference, refusal := range map[string]string{
		"database/creds/app":                             "",
		"teams/a/db/static-creds/app":                    "",
		"cloud/creds/app?ttl=900":                        "",
		"ldap/static-cred/org/team/app":                  "",
		"gcp/roleset/app/key?ttl=7d":                     "",
		"pki/root/issue/web?common_name=a.svc&ttl=1h30m": "",
		"pki/issuer/next/issue/web?common_name=a.svc":    "",
		"pki/cert/ca_chain":                              "",
		"ssh/issue/deploy":                               "",
		"kubernetes/creds/ci?kubernetes_namespace=ci":    "",
		"transit/decrypt/k?ciphertext=vault:v2:a%2B/c=":  "",

		"database/creds/app?ttl=1h":                          `no parameter "ttl": remove it (it takes none`,
		"certs/issue/web?common_name=a&key_id=b":             `no parameter "key_id": remove it (it takes common_name, ttl, alt_names`,
		"pki/issue/web":                                      "needs the parameter common_name",
		"pki/issuer/next/issue/web":                          "needs the parameter common_name",
		"certs/issue/web?alt_names=a":                        "needs the parameter common_name",
		"pki/issue/web?common_name=":                         "common_name is empty",
		"keys/decrypt/k":                                     "needs the parameter ciphertext",
		"transit/decrypt/k?ciphertext=abc":                   "not one of Vault's",
		"kubernetes/creds/ci":                                "needs the parameter kubernetes_namespace",
		"k8s/creds/ci?audiences=a":                           "needs the parameter kubernetes_namespace",
		"aws/sts/app?ttl=soon":                               "write it as 90s",
		"aws/sts/app?ttl=0":                                  "write it as 90s",
		"aws/sts/app?ttl=-1h":                                "write it as 90s",
		"aws/sts/app?ttl=10ms":                               "write it as 90s",
		"aws/sts/app?ttl=%zz":                                "malformed",
		"pki/issue/a?common_name=a&exclude_cn_from_sans=yes": "neither true nor false",
		"sys/creds/app":                                      "sys/ belongs to Vault itself",
		"auth/token/create":                                  "auth/ belongs to Vault itself",
		"identity/creds/app":                                 "identity/ belongs to Vault itself",
		"cubbyhole/creds/app":                                "cubbyhole/ belongs to Vault itself",
		"database/config/main":                               "manages",
		"database/roles/app":                                 "use creds/NAME or static-creds/NAME",
		"db/rotate-root/main":                                "manages",
		"pki/root/generate/internal":                         "manages",
		"pki/sign/web":                                       "signs",
		"database/creds/a b":                                 "no endpoint",
		"creds/app":                                          "no endpoint",
		"secret/app":                                         "allow: [read]",
	} {
		path, parameters, _ := strings.Cut(reference, "?")
		if err := Check(path, parameters); refusal == "" {
			assert.NoError(t, err, reference)
		} else {
			assert.ErrorContains(t, err, refusal, reference)
		}
	}
}

func TestFindMatchesTheWholeRest(t *testing.T) {
	found, err := Find("openldap", "creds/team/app", "")
	require.NoError(t, err)
	assert.Equal(t, "ldap", found.Engine)
	for _, rest := range []string{"", "creds", "creds/app/more", "roles/creds/app", "issue/app", "creds/..", "creds/app?x"} {
		_, err := Find("database", rest, "")
		assert.Error(t, err, rest)
	}
	_, err = Find("ssh", "creds/otp", "")
	assert.ErrorContains(t, err, "use issue/NAME")
}

func TestNoParameterIsAnOptionOfReferences(t *testing.T) {
	assert.True(t, IsParameter("common_name"))
	assert.False(t, slices.ContainsFunc([]string{"version", "optional", "role", "prefix", "case"}, IsParameter))
}

func TestTheManualListsEachEndpoint(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/stores/vault.md")
	require.NoError(t, err)
	rows := strings.Split(string(manual), "\n")
	for _, e := range endpoints {
		at := slices.IndexFunc(rows, func(row string) bool {
			return strings.HasPrefix(row, "| "+e.Engine+" |") && strings.Contains(row, "`"+e.shown()+"`")
		})
		require.NotEqual(t, -1, at, "%s %s", e.Engine, e.Pattern)
		for _, word := range slices.Concat(e.Required, e.Optional, []string{e.Capability()}) {
			assert.Contains(t, rows[at], "`"+word+"`")
		}
	}
}
