package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/reconciler/recipe"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/resolvetest"
)

type stock map[string]string

// build gives a Secret's keys as the reconciler would, where each path holds this text.
func build(t require.TestingT, spec v1alpha1.SyncedSecretSpec, source string, stored stock) (stock, error) {
	parsed, err := recipe.Parse(&spec)
	require.NoError(t, err)
	store := &resolvetest.Store{}
	for path, content := range stored {
		store.Set(path, content)
	}
	resolver := resolvetest.NewResolver(store)
	resolver.SetSource(source, resolvetest.Spec())
	defer resolver.DeleteSource(source)
	snapshot, err := resolver.Fetch(context.Background(), resolve.Need{Caller: resolve.Caller{Namespace: "shop"}, References: parsed.References})
	if err != nil {
		return nil, err
	}
	data, err := parsed.Build(snapshot)
	keys := stock{}
	for key, content := range data.Values {
		keys[key] = string(content)
	}
	return keys, err
}

// syncedKeys migrates a store and one ExternalSecret, and builds the result.
func syncedKeys(t require.TestingT, text string, stored stock) (stock, error) {
	objects := migrated(t, text)
	var spec v1alpha1.SyncedSecretSpec
	_, err := manifest.Decode(objects[1].Get("spec"), &spec)
	require.NoError(t, err)
	return build(t, spec, objects[0].Name, stored)
}

// injected migrates a pod, and builds the entry "a" or "A" of this annotation.
func injected(t require.TestingT, pod, annotation string, stored stock) (string, error) {
	entries := objectsIn(t, migrated(t, pod)[1].Get("metadata", "annotations", annotation).Text())[0].Texts()
	keys, err := build(t, v1alpha1.SyncedSecretSpec{Data: map[string]v1alpha1.Value{"a": v1alpha1.Value(entries["a"] + entries["A"])}}, "vault", stored)
	return keys["a"], err
}

func joined(most int, pieces ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, most), func(parts []string) string { return strings.Join(parts, "") })
}

// The operator's rules are from its source: each extract is a map of texts, the last wins, and a missing key is an error.
func TestATemplateGivesTheBytesThatItGaveBefore(t *testing.T) {
	text := joined(4, "a", " ", "\n", "\t", "<", "%", "<%", "%>", "%20", "+", `"`, "#", ": ", "é", "~", "&", `{{ "{{" }}`)
	steps := joined(3, " | b64enc", " | trim", " | quote", " | toString", " | urlquery", ` | replace "a" .y`, " | default .y", ` | default "%> x"`, " | indent 2",
		` | printf "%s:%s" (trim .y)`, " | toJson", " | toRawJson", " | upper", " | nindent 1", " | trunc 2", " | sha256sum", ` | splitList "a" | join "-"`, ` | dict "k" | toJson`)
	subject := rapid.SampledFrom([]string{".x", "$.y", ".p_x", `index . "a-b"`, `default "text" .x`, `default "" (index . "z")`, `ternary .x .y (eq .x "0")`})
	block := rapid.SampledFrom([]string{
		"%s", "{{ if .x }}%s{{ end }}", `{{ if index . "z" }}{{ .z }}{{ else if not .y }}%s{{ else }}-{{ end }}`, "{{ with .y }}{{ . }}{{ end }}%s",
		`{{ $v := .x | trim }}{{ if and $v (ne .y "a") }}{{ $v := "in" }}%s{{ $v }}{{ end }}{{ $v }}`, `{{ range $i, $p := splitList "a" .x }}{{ if $i }}{{ $i }}{{ end }}{{ $p }}{{ end }}%s`,
	})
	fields := rapid.MapOf(rapid.SampledFrom([]string{"x", "y", "z", "a-b"}), rapid.OneOf(
		rapid.Map(text, func(s string) json.RawMessage { quoted, _ := json.Marshal(s); return quoted }),
		rapid.SampledFrom([]json.RawMessage{[]byte(`""`), []byte("0"), []byte("12"), []byte("false"), []byte("{}"), []byte(`{"a":[1]}`)})))
	rapid.Check(t, func(t *rapid.T) {
		parts := []string{text.Draw(t, "text")}
		for range rapid.IntRange(0, 2).Draw(t, "actions") {
			open := rapid.SampledFrom([]string{"{{ ", "{{- ", "{{/* c */}}{{"}).Draw(t, "open")
			parts = append(parts, fmt.Sprintf(block.Draw(t, "block"), open+subject.Draw(t, "subject")+steps.Draw(t, "steps")+" }}"+text.Draw(t, "text")))
		}
		written, dot, stored := strings.Join(parts, ""), stock{}, stock{}
		for i, prefix := range []string{"", "p_", ""} {
			secret := map[string]json.RawMessage{}
			if i < 2 {
				secret = map[string]json.RawMessage{"x": []byte(`"x"`), "y": []byte(`"y"`), "a-b": []byte(`"c"`)}
			}
			maps.Copy(secret, fields.Draw(t, "fields"))
			for key, raw := range secret {
				content := string(raw)
				_ = json.Unmarshal(raw, &content)
				dot[prefix+key] = content
			}
			encoded, err := json.Marshal(secret)
			require.NoError(t, err)
			stored[fmt.Sprint("secret/", i)] = string(encoded)
		}
		var want strings.Builder
		require.NoError(t, template.Must(template.New("").Option("missingkey=error").Funcs(sprig.TxtFuncMap()).Parse(written)).Execute(&want, map[string]string(dot)))
		got, err := syncedKeys(t, fmt.Sprintf(vaultStore, fmt.Sprintf(`target: {template: {data: {a: %q}}}, dataFrom: [{extract: {key: "0"}},
  {extract: {key: "1"}, rewrite: [{regexp: {source: "(.*)", target: "p_$1"}}]}, {extract: {key: "2"}}]`, written)), stored)
		require.NoError(t, err)
		require.Equal(t, want.String(), got["a"])
	})
}

func TestAnExternalSecretGivesTheKeysThatItGaveBefore(t *testing.T) {
	const dotted = `data: [{secretKey: a, remoteRef: {key: db, property: a.b}}]`
	const loop = `target: {template: {data: {a: "{{ range $k, $v := . }}{{ $k }}={{ $v | toJson }};{{ end }}"}}}, `
	for _, c := range []struct {
		spec, stored string
		want         stock
	}{
		{dotted, `{"a.b": "key", "a": {"b": "path"}}`, stock{"a": "key"}},
		{dotted, `{"a.b": "", "a": {"b": "path"}}`, stock{"a": ""}},
		{dotted, `{"a.b": ""}`, stock{"a": ""}},
		{dotted, `{"a": {"b": "path"}}`, stock{"a": "path"}},
		{dotted, `{}`, nil},
		{extractDB, `{"gone": null, "/etc/x.crt": "x"}`, stock{"gone": "", "_etc_x.crt": "x"}},
		{`dataFrom: [{extract: {key: db, conversionStrategy: Unicode}}]`, `{"a b": "x"}`, stock{"a_U0020_b": "x"}},
		{`dataFrom: [{extract: {key: db}, rewrite: [{regexp: {source: "[ #&]+?", target: _}}, {regexp: {source: "^(.)", target: "${1}x"}},
  {transform: {template: "{{ .value | upper }}"}}]}]`, `{"a b&c": "x"}`, stock{"AX_B_C": "x"}},
		{loop + extractDB, `{"b": 1, "a": "x"}`, stock{"a": `a="x";b="1";`}},
		{loop + `data: [{secretKey: k, remoteRef: {key: db, property: b}}]`, `{"b": 1, "a": "x"}`, stock{"a": `k="1";`}},
		{`target: {template: {data: {a: "{{ .a }}"}}}, dataFrom: [{extract: {key: db, property: in}}]`, `{"a": "out", "in": {"a": "in"}}`, stock{"a": "in"}},
		{`target: {template: {data: {a: "{{ .a | default 1 }}"}}}, ` + extractDB, `{}`, nil},
	} {
		got, err := syncedKeys(t, fmt.Sprintf(vaultStore, c.spec), stock{"secret/db": c.stored})
		if assert.Equal(t, c.want == nil, err != nil, "%s: %v", c.spec, err) && err == nil {
			assert.Equal(t, c.want, got, c.spec)
		}
	}
}

func TestAnItemComesFromTheFirstVaultThatHasIt(t *testing.T) {
	provider := fmt.Sprintf(onePasswordProvider, "z: 1, a: 2")
	for _, spec := range []string{
		`data: [{secretKey: a, remoteRef: {key: db}}]`,
		`target: {template: {data: {a: "{{ .password }}"}}}, dataFrom: [{extract: {key: db, property: password}}]`,
	} {
		text := storeAndSecret("shop", provider, spec)
		_, said := run(t, text)
		assert.Empty(t, said)
		for want, stored := range map[string]stock{
			"": {"z/db": `{"password": ""}`, "a/db": `{"password": "second"}`}, "second": {"a/db": `{"password": "second"}`},
		} {
			got, err := syncedKeys(t, text, stored)
			require.NoError(t, err)
			assert.Equal(t, stock{"a": want}, got)
		}
		for _, stored := range []stock{{}, {"z/db": `{"user": "a"}`, "a/db": `{"password": "second"}`}} {
			_, err := syncedKeys(t, text, stored)
			assert.Error(t, err)
		}
	}
	_, said := run(t, storeAndSecret("shop", provider, extractDB))
	assert.Regexp(t, "^warning: .*which vault", said)
}

func TestFindTakesAFolder(t *testing.T) {
	find := func(regexp, rewrite string) string {
		return storeAndSecret("shop", fmt.Sprintf(awsProvider, "SecretsManager", ownRole), fmt.Sprintf(`dataFrom: [{find: {path: shop/app/, name: {regexp: %q}}, rewrite: [%s]}]`, regexp, rewrite))
	}
	for key, text := range map[string]string{"shop_app_db": find(".*", ""), "db": find(".*", `{regexp: {source: "shop/app/(.*)", target: "$1"}}`)} {
		got, err := syncedKeys(t, text, stock{"shop/app/db": "x", "shop/other": "y"})
		require.NoError(t, err)
		assert.Equal(t, stock{key: "x"}, got)
		printed, said := run(t, text)
		assert.Regexp(t, "^warning: .*directly in shop/app/", said)
		assert.Empty(t, checked(t, objectsIn(t, printed), options.Options))
	}
	_, said := run(t, find("db", ""))
	assert.Regexp(t, "^error: .*find", said)
}

func TestAnInjectorsTemplateGivesTheBytesThatItGaveBefore(t *testing.T) {
	stored := stock{"secret/db": `{"a":"x y","b":5}`, "kv/db": `{"a":"x y","b":5}`}
	agent := func(annotations string) string {
		return strings.Replace(agentPod("shop", "", ""), `vault.hashicorp.com/agent-inject-template-a: '{{ with secret "" }}{{  }}{{ end }}'`, strings.ReplaceAll(annotations, "…", "vault.hashicorp.com/agent-inject"), 1)
	}
	for want, pod := range map[string]string{
		"export A=x y;export B=5;": agentPod("shop", "secret/data/db", "range $k, $v := .Data.data }}export {{ $k | toUpper }}={{ $v }};{{ end"),
		"none":                     agentPod("shop", "secret/data/db", "if .Data.data.c }}{{ .Data.data.c }}{{ else }}none{{ end"),
		"5":                        agentPod("shop", "secret/data/db", "with .Data.data }}{{ .b }}{{ end"),
		"a: x y\nb: 5\n":           agent("…-secret-a: kv/db"),
		stored["kv/db"] + "\n":     agent("…-secret-a: kv/db, …-default-template: json"),
	} {
		got, err := injected(t, pod, "keyferry.io/files", stored)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for want, pod := range map[string]string{
		"^error: .*rest of Vault's reply": agent("…-secret-a: secret/data/db"),
		"^error: .*prints a whole":        agentPod("shop", "secret/data/db", ".Data.data"),
		"^error: .*not the rest":          agentPod("shop", "secret/data/db", "if .Renewable }}{{ .Data.data.a }}{{ end"),
		"^warning: .*KV version 1":        agent("…-secret-a: kv/db"),
		"":                                agent("…-secret-a: database/creds/shop"),
	} {
		_, said := run(t, pod)
		assertSaid(t, want, said)
	}
	for want, variable := range map[string]string{
		"x y:5":      "vault:secret/data/db#${.a}:${.b}",
		"none":       `vault:secret/data/db#${.c | default \"none\"}`,
		"//x+y@5/${": "//${vault:secret/data/db#${.a | urlquery}}@${vault:secret/data/db#b}/${",
	} {
		got, err := injected(t, strings.Replace(bankVaultsPod("a", "shop", "x"), "vault:x#a", variable, 1), "keyferry.io/env.app", stored)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}
