package check

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/cli/manifest"
)

const workloadSource = `apiVersion: keyferry.io/v1alpha1
kind: SecretSource
metadata: {name: vault}
spec:
  vault: {address: "https://vault", auth: {kubernetes: {role: keyferry}}}
  access:
    - {namespaces: ["*"], paths: ["own/**"], identity: workload, role: "{namespace}", roles: ["{namespace}-{serviceAccount}"]}
    - {namespaces: ["*"], paths: ["pods/**"], serviceAccounts: [api]}
    - {namespaces: ["*"], paths: ["pki/**"], allow: [issue]}
`

func TestASyncedSecretIsJudgedWithItsServiceAccount(t *testing.T) {
	const anywhere = "namespaceSelector: {matchLabels: {a: b}}, "
	for spec, want := range map[string]string{
		`serviceAccountName: api, dataFrom: ["vault:own/db", "vault:own/db?role=shop-api"]`: "",
		`serviceAccountName: web, dataFrom: ["vault:own/db", "vault:own/db?role=shop-api"]`: "entry 2: vault:own/db?role=shop-api: the access rule for this path does not let",
		`dataFrom: ["vault:own/db"]`:                           "set serviceAccountName",
		`serviceAccountName: api, dataFrom: ["vault:pods/db"]`: "no access rule",

		anywhere + `serviceAccountName: api, dataFrom: ["vault:own/db?role=blog", "vault:own/db?role=blog-api"]`: "",
		anywhere + `dataFrom: ["vault:own/db"]`:                           "set serviceAccountName",
		anywhere + `serviceAccountName: api, dataFrom: ["vault:pods/db"]`: "allows this path to any namespace",

		`data: {crt: "vault:pki/issue/a?common_name=a#certificate", key: "vault:pki/issue/a?common_name=b#private_key"}`: "data: key: vault:pki/issue/a?common_name=b#private_key would not match",
	} {
		kind := "SyncedSecret"
		if strings.HasPrefix(spec, anywhere) {
			kind = "ClusterSyncedSecret"
		}
		findings := findingsIn(t, workloadSource+fmt.Sprintf("--- {apiVersion: keyferry.io/v1alpha1, kind: %s, metadata: {name: db, namespace: shop}, spec: {%s}}", kind, spec))
		if want == "" {
			assert.Empty(t, findings, spec)
		} else if assert.Len(t, findings, 1, spec) {
			assert.Contains(t, findings[0].Message, want, spec)
		}
	}
}

func TestTheLimitOnLeasesIsAPositiveNumber(t *testing.T) {
	assert.Empty(t, findingsIn(t, workloadSource+"  maxLeasesPerNamespace: 10"))
	for text, want := range map[string]string{"0": "at least 1", `"10"`: "whole number", "1.5": "whole number", "3000000000": "too large"} {
		findings := findingsIn(t, workloadSource+"  maxLeasesPerNamespace: "+text)
		require.Len(t, findings, 1, text)
		assert.Contains(t, findings[0].Message, want)
	}
}

func TestASourceWithNoIdentityOfItsOwnIsJudgedAsTheAPIServerWould(t *testing.T) {
	for spec, accepted := range map[string]bool{
		"awsSecretsManager: {region: eu-west-1, auth: {none: true}}":                                                      true,
		"awsSecretsManager: {region: eu-west-1, auth: {none: false, secretRef: {name: a}}}":                               true,
		"awsSecretsManager: {region: eu-west-1, auth: {none: true, secretRef: {name: a}}}":                                false,
		`awsSecretsManager: {region: eu-west-1, auth: {none: "true"}}`:                                                    false,
		"gcp: {project: my-project, auth: {none: true}}":                                                                  false,
		"awsSecretsManager: {region: eu-west-1}, access: [{namespaces: [a], paths: [a], roles: [a], identity: workload}]": true,
		"awsSecretsManager: {region: eu-west-1}, access: [{namespaces: [a], paths: [a], roles: [a], identity: keyferry}]": false,
	} {
		findings := findingsIn(t, "{apiVersion: keyferry.io/v1alpha1, kind: SecretSource, metadata: {name: a}, spec: {"+spec+"}}")
		assert.Equal(t, accepted, len(findings) == 0, "%s: %v", spec, findings)
	}
}

func TestAPodIsShownWithItsTokenForTheStore(t *testing.T) {
	objects, unread, err := manifest.Read([]string{"-"}, strings.NewReader(workloadSource+
		`--- {kind: Pod, metadata: {name: a, annotations: {keyferry.io/env-from: "vault:own/db"}}, spec: {containers: [{name: app, image: busybox}]}}`))
	require.NoError(t, err)
	report, err := Run(objects, unread, Options{Show: true})
	require.NoError(t, err)
	var shown []byte
	require.NoError(t, report.Pods.Each(func(pod *manifest.Object) { shown = pod.JSON() }))
	assert.Contains(t, string(shown), `"audience":"vault"`)
}
