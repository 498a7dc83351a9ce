package expr

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/providers/vault/engine"
)

func importedNames(t *testing.T, content, options string) (names []string, err error) {
	ref, err := ParseBulk("s:a?" + options)
	require.NoError(t, err, options)
	require.Equal(t, Reference{Source: "s", Path: "a"}, ref.Whole())
	_, err = ParseReference("s:a?" + options)
	require.ErrorContains(t, err, "env-from or dataFrom")
	fields, err := new(Evaluator).Open(data(content)).Import(ref.Keys, "")
	for _, field := range fields {
		names = append(names, field.Name)
	}
	return names, err
}

func TestKeysAreDroppedRenamedAndRespelled(t *testing.T) {
	const content = `{"/etc/x.crt": "1", "db-host": "2", "db-host-é": "3", "Port": 4, "gone": null}`
	for options, want := range map[string]string{
		"case=upper":                 "/ETC/X.CRT PORT DB-HOST DB-HOST-É",
		"case=lower":                 "/etc/x.crt port db-host db-host-é",
		"case=env&prefix=a.":         "a._ETC_X_CRT a.PORT a.DB_HOST a.DB_HOST__",
		"escape=underscore":          "_etc_x.crt Port db-host db-host-_",
		"escape=unicode":             "_U002f_etc_U002f_x.crt Port db-host db-host-_U00e9_",
		"only=db-host|Port":          "Port db-host",
		"only=db-.*&except=db-host":  "db-host-é",
		"except=.*[/-].*&null=empty": "Port gone",
		"only=/.*&rename=.*/->":      "x.crt",
		"only=db-host&rename=(.*)-(.*)->${2}-$1&rename=-->.&case=upper": "HOST.DB",
		"rename=.*->x&except=Port|db.*":                                 "x",
		"only=Port&rename=^->->a":                                       "Port",
	} {
		names, err := importedNames(t, content, options)
		assert.NoError(t, err, options)
		assert.Equal(t, want, strings.Join(names, " "), options)
	}
	_, err := importedNames(t, content, "rename=Port->")
	assert.ErrorContains(t, err, `leaves the field "Port" with no name`)
	_, err = importedNames(t, content, strings.Repeat("rename=.->$0$0$0$0&", 50)+"case=env")
	assert.ErrorIs(t, err, errTooMuchWork)
}

func TestMistakesInKeyOptionsAreRefused(t *testing.T) {
	for options, cause := range map[string]string{
		"only=(":        "write only=PATTERN",
		"except=a)|(b":  "write except=PATTERN",
		"rename=a":      "write rename=PATTERN->NEW",
		"rename=->a":    "write rename=PATTERN->NEW",
		`rename=\pL->a`: "write rename=PATTERN->NEW",
		"escape=yes":    "escape=underscore or escape=unicode",
		"null=absent":   "write null=empty",
		"only=a&only=b": "given twice",
	} {
		_, err := ParseBulk("s:a?" + options)
		assert.ErrorContains(t, err, cause, options)
	}
	assert.False(t, slices.ContainsFunc(keyOptions, engine.IsParameter), "an option would hide an engine's parameter")
}
