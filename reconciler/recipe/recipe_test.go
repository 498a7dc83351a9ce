package recipe_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/reconciler/recipe"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/resolvetest"
)

func build(t *testing.T, text string) (map[string][]byte, error) {
	t.Helper()
	var spec v1alpha1.SyncedSecretSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &spec))
	r, err := recipe.Parse(&spec)
	if err != nil {
		return nil, err
	}
	store := &resolvetest.Store{}
	store.Set("db", `{"user": "app", "password": "hunter2"}`)
	store.Set("other", `{"user": "other"}`)
	store.Set("spaced", `{"pass word": "hunter2"}`)
	store.Set("paths", `{"/etc/x.crt": "pem", "..data": "d"}`)
	store.Set("big", strings.Repeat("x", 600<<10))
	snapshot, err := resolvetest.NewResolver(store).Fetch(t.Context(), resolve.Need{Caller: resolve.Caller{Namespace: "a"}, References: r.References})
	require.NoError(t, err)
	data, err := r.Build(snapshot)
	return data.Values, err
}

func TestLaterEntriesWinAndOptionalKeysAreLeftOut(t *testing.T) {
	values, err := build(t, `{dataFrom: ["mem:db", "mem:other", "mem:db?prefix=DB_&case=upper"],
		data: {DB_USER: " mem:other#user\r\n", none: "mem:none?optional=true"}, literals: {password: ""}}`)
	require.NoError(t, err)
	assert.Equal(t, map[string][]byte{"user": []byte("other"), "password": {}, "DB_USER": []byte("other"), "DB_PASSWORD": []byte("hunter2")}, values)
}

func TestMistakesNameTheirPlaceAndNoValue(t *testing.T) {
	for spec, message := range map[string]string{
		`{data: {a: "mem:db #password"}}`:                                                      "data: a: a space around the path",
		`{data: {a: "https://user:hunter2@host"}}`:                                             "data: a: this is not a reference",
		`{data: {a: "mem:db#none"}}`:                                                           "data: a: mem:db#none",
		`{data: {a: "mem:db"}, literals: {a: b}}`:                                              "it is under literals too",
		`{dataFrom: ["mem:db", "mem:spaced"]}`:                                                 `dataFrom: entry 2: "pass word" cannot be a Secret's key`,
		`{literals: {..data: b}}`:                                                              "cannot be a Secret's key",
		`{data: {a: "mem:big", b: "mem:big"}}`:                                                 "at most 1048576 bytes",
		`{type: kubernetes.io/service-account-token}`:                                          "no token Secret",
		`{labels: {a: "not a label"}}`:                                                         "labels",
		`{annotations: {status.keyferry.io/record: "{}"}}`:                                     "keyferry writes this itself",
		`{type: kubernetes.io/dockercfg, dataFrom: ["mem:db"]}`:                                "JSON object under the key .dockercfg",
		`{type: kubernetes.io/dockerconfigjson, data: {.dockerconfigjson: "mem:db#password"}}`: "JSON object",
	} {
		_, err := build(t, spec)
		require.ErrorContains(t, err, message, spec)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheFixForAFieldThatCannotBeAKeyWorks(t *testing.T) {
	_, err := build(t, `{dataFrom: ['mem:paths?except=\..*']}`)
	require.ErrorContains(t, err, `"/etc/x.crt" cannot be a Secret's key`)
	require.ErrorContains(t, err, "add the option escape=underscore")
	_, err = build(t, `{dataFrom: ["mem:paths?escape=underscore"]}`)
	require.ErrorContains(t, err, `"..data" cannot be a Secret's key`)
	require.ErrorContains(t, err, "add the option rename=PATTERN->NEW")
	values, err := build(t, `{dataFrom: ['mem:paths?escape=underscore&rename=^\.+->']}`)
	require.NoError(t, err)
	assert.Equal(t, map[string][]byte{"_etc_x.crt": []byte("pem"), "data": []byte("d")}, values)
}
