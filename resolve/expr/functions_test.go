package expr

import (
	"encoding/json"
	"strings"
	"testing"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// helmCalls use .a and .b, which are text, .n, a small number, .list and .object.
var helmCalls = []string{
	`b32enc .a`, `base .a`, `camelcase .a`, `cat .a .b .n`, `contains .a .b`, `dir .a`, `ext .a`, `hasPrefix .a .b`, `hasSuffix .a .b`,
	`kebabcase .a`, `lower .a`, `quote .a .n`, `sha1sum .a`, `sha256sum .a`, `sha512sum .a`, `snakecase .a`, `squote .a`, `substr 0 .n (cat .a "xxx")`,
	`title .a`, `trimAll "a/" .a`, `trimPrefix .a .b`, `trimSuffix .a .b`, `trunc .n .a`, `trunc -1 .a`, `upper .a`, `nindent 2 .a`, `toString .n`, `urlquery .a`,
	`regexFind "[aB]+" .a`, `regexMatch "^a.$" .a`, `regexReplaceAll "(a)|/*" .a "<${1}>"`, `regexReplaceAllLiteral "(a)" .a "$1"`,
	`add .n 1 -7`, `sub .n 9`, `mul .n .n 3`, `int .n`, `lt .n 1`, `le .n 1`, `gt .n 1`, `ge .n 1`,
	`coalesce .a .b "z"`, `empty .a`, `empty .n`, `len .a`, `len .list`, `len .object`,
	`append .list .a | toJson`, `dict "x" .a "y" .n "z" .list "w" 1 | toJson`, `list .a true (list) (dict) | toJson`, `first (append .list "x")`, `last (append .list .a)`,
	`toJson .a | fromJson`, `(toJson .object | fromJson) | len`, `get .object .a`, `has .a .list`, `hasKey .object .a`, `join .a .list`, `keys .object | sortAlpha | toJson`,
	`omit .object .a "a" | toJson`, `pick .object .a "a" | toJson`, `sortAlpha .list | toJson`, `splitList .a .b | toJson`,
	`merge (dict "a" .a "o" (dict "a" .b "b" .n)) .object (dict "a" .b "o" (dict "a" "x" "b" 7 "c" 1)) | toJson`,
}

func TestFunctionsGiveWhatHelmWould(t *testing.T) {
	text := `<% with secret "s:a" %><% ` + strings.Join(helmCalls, " %>\x00<% ") + ` %><% end %>`
	var stored map[string]any
	parsed, err := template.New("").Delims(templateStart, templateEnd).Funcs(sprig.TxtFuncMap()).
		Funcs(template.FuncMap{"secret": func(string) any { return stored }}).Parse(text)
	require.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`[aB/._ é"\n]{0,4}`)
		stored = map[string]any{
			"a": word.Draw(t, "a"), "b": word.Draw(t, "b"), "n": rapid.IntRange(0, 2).Draw(t, "n"),
			"list":   append([]string{}, rapid.SliceOfN(word, 0, 3).Draw(t, "list")...),
			"object": rapid.MapOfN(word, word.AsAny(), 0, 3).Draw(t, "object"),
		}
		encoded, err := json.Marshal(stored)
		require.NoError(t, err)
		var helm strings.Builder
		require.NoError(t, parsed.Execute(&helm, nil))
		want, got := strings.Split(helm.String(), "\x00"), strings.Split(secrets{"a": {Data: encoded}}.render(t, text), "\x00")
		for i, call := range helmCalls {
			require.Equal(t, want[i], got[i], call)
		}
	})
}

func TestFunctionsFailWhereSprigWouldGuess(t *testing.T) {
	for call, cause := range map[string]string{
		`int .`:                                "whole decimal numbers",
		`add 9223372036854775807 1`:            "whole decimal numbers",
		`lt . 1`:                               "whole decimal numbers",
		`trunc . .`:                            "whole decimal numbers",
		`substr 99 100 .`:                      "do not fit the value",
		`fromJson .`:                           "not JSON",
		`first list`:                           "the list is empty",
		`join "," (secret "s:db")`:             "not a list",
		`keys .`:                               "not a JSON object",
		`list (secret "s:binary")`:             "put b64enc before it",
		`join (secret "s:large") (list 1 2 3)`: "over the limit",
	} {
		_, _, err := sample.evaluate(t, `<% with secret "s:canary" %><% `+call+` %><% end %>`)
		require.ErrorContains(t, err, cause, call)
		assert.NotContains(t, err.Error(), "canary", call)
	}
}

func TestWhatIsImpureOrUnboundedIsRefused(t *testing.T) {
	for name := range strings.FieldsSeq("env expandenv now randAlpha uuidv4 getHostByName genPrivateKey derivePassword repeat until seq shuffle tpl call") {
		_, err := ParseValue(`<% secret "s:db" | ` + name + ` %>`)
		assert.ErrorContains(t, err, "there is no function", name)
	}
	for _, call := range []string{
		`regexMatch . .`, `regexMatch "(" .`, `regexMatch "a{1000}b{1000}c{1000}" .`, `regexMatch "\\pL" .`, `regexMatch "(?i)[B-\\x{1e942}]" .`,
		`trimAll . .`, `fail .`, `required . .`, `dict . 1`, `dict "a"`,
	} {
		_, err := ParseValue(`<% with secret "s:db" %><% ` + call + ` %><% end %>`)
		assert.ErrorContains(t, err, "wrong arguments", call)
	}
}
