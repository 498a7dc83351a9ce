package migrate

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keyferry/keyferry/cli/check"
	"github.com/keyferry/keyferry/cli/manifest"
)

var options = Options{
	Options:      check.Options{DefaultNamespace: "shop"},
	VaultAddress: "https://vault", VaultRole: "keyferry", AWSRegion: "eu-west-1", OnePasswordAddress: "http://connect", SealingKeysNamespace: "kube-system",
}

const vaultStore = `{apiVersion: external-secrets.io/v1, kind: ClusterSecretStore, metadata: {name: vault},
  spec: {provider: {vault: {server: "https://vault", path: secret, auth: {kubernetes: {role: eso}}}}}}
---
{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: a}, spec: {secretStoreRef: {name: vault, kind: ClusterSecretStore}, %s}}`

// migrate returns what is printed, and what is said.
func migrate(t require.TestingT, objects []*manifest.Object) (string, manifest.Findings) {
	result, err := Run(manifest.Pack(objects...), &manifest.FindingSet{}, options)
	require.NoError(t, err)
	return printed(t, result.Sources, result.Objects), slices.Collect(result.Findings.All())
}

func printed(t require.TestingT, lists ...*manifest.Objects) string {
	var text strings.Builder
	require.NoError(t, manifest.Print("", &text, lists...))
	return text.String()
}

func objectsIn(t require.TestingT, text string) []*manifest.Object {
	objects, unread := manifest.Parse("", text)
	require.Empty(t, unread)
	return objects
}

func checked(t require.TestingT, objects []*manifest.Object, options check.Options) manifest.Findings {
	report, err := check.Run(manifest.Pack(objects...), &manifest.FindingSet{}, options)
	require.NoError(t, err)
	return slices.Collect(report.Findings.All())
}

func migrated(t require.TestingT, text string) []*manifest.Object {
	out, findings := migrate(t, objectsIn(t, text))
	require.Zero(t, findings.Count(manifest.Error), findings)
	return objectsIn(t, out)
}

func TestManyPathsAreSplitIntoRulesThatTheCRDTakes(t *testing.T) {
	var entries []string
	for i := range 250 {
		entries = append(entries, fmt.Sprintf(`{extract: {key: db-%d}}`, i))
	}
	objects := migrated(t, fmt.Sprintf(vaultStore, "dataFrom: ["+strings.Join(entries, ",")+"]"))
	assert.Len(t, objects[0].Get("spec", "access").Items(), 3)
	assert.Empty(t, checked(t, objects, options.Options))
}

func TestTooManyRulesAreRefusedUnlessAGivenSourceCoversThem(t *testing.T) {
	var text strings.Builder
	for i := range maxRules + 1 {
		fmt.Fprintf(&text, "--- {apiVersion: bitnami.com/v1alpha1, kind: SealedSecret, metadata: {name: db, namespace: team-%d}}\n", i)
	}
	out, findings := migrate(t, objectsIn(t, text.String()))
	assert.Empty(t, out)
	assert.Contains(t, fmt.Sprint(findings), "would need 501 access rules")

	text.WriteString(`--- {apiVersion: keyferry.io/v1alpha1, kind: SecretSource, metadata: {name: mine},
  spec: {sealedSecrets: {keysNamespace: kube-system}, access: [{namespaces: ["*"], paths: ["*"]}]}}`)
	objects := migrated(t, text.String())
	assert.Len(t, objects, maxRules+2)
	assert.Len(t, objects[0].Get("spec", "access").Items(), 1)
}

// samples are the inputs of the script tests.
func samples(t testing.TB) (texts []string) {
	scripts, err := filepath.Glob("../../cmd/keyferry/testdata/*.txtar")
	require.NoError(t, err)
	for _, script := range scripts {
		archive, err := txtar.ParseFile(script)
		require.NoError(t, err)
		var inputs []string
		for _, file := range archive.Files {
			if strings.HasSuffix(file.Name, ".yaml") && file.Name != "want.yaml" && file.Name != "rest.yaml" {
				inputs = append(inputs, string(file.Data))
			}
		}
		texts = append(texts, strings.Join(inputs, "---\n"))
	}
	require.NotEmpty(t, texts)
	return texts
}

// requireOutputPassesCheck also runs check on whatever comes.
func requireOutputPassesCheck(t require.TestingT, objects []*manifest.Object) {
	checked(t, objects, check.Options{Show: true})
	out, _ := migrate(t, objects)
	findings := checked(t, objectsIn(t, out), options.Options)
	require.Zero(t, findings.Count(manifest.Error), findings)
}

func TestOutputPassesCheckHoweverTheInputIsDamaged(t *testing.T) {
	texts := samples(t)
	junk, _ := manifest.Parse("", `{a: null, b: "", c: [], d: {}, e: [null], f: [{}], g: 7, h: "a b/#?%{*}", i: /, j: "{{ . }}", k: "vault:#", l: "../x", m: true, n: other}`)
	rapid.Check(t, func(t *rapid.T) {
		objects, _ := manifest.Parse("", rapid.SampledFrom(texts).Draw(t, "sample"))
		var values []manifest.Node
		for _, object := range objects {
			object.Walk(func(_ []string, _, value manifest.Node) { values = append(values, value) })
		}
		for range min(len(values), 4) {
			value := values[rapid.IntRange(0, len(values)-1).Draw(t, "value")]
			*value.Node = *junk[0].Content[2*rapid.IntRange(0, len(junk[0].Content)/2-1).Draw(t, "junk")+1]
		}
		damaged, _ := manifest.Parse("", printed(t, manifest.Pack(objects...)))
		requireOutputPassesCheck(t, damaged)
	})
}

func FuzzOutputPassesCheck(f *testing.F) {
	for _, text := range samples(f) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		objects, _ := manifest.Parse("", text)
		requireOutputPassesCheck(t, objects)
	})
}
