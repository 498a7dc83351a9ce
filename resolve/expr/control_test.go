package expr

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keyferry/keyferry/providers"
)

const optional = `secret "s:none?optional=true"`

var controlValues = map[string]string{
	`<% range $k, $v := secret "s:db" %><% $k %>=<% $v %>;<% end %>`:                        "empty=;password=p@ss w/rd+&;port=5432;user=app;",
	`<% range secret "s:fields" %><% b64enc . %><% end %>`:                                  "Y2FuYXJ5/w==",
	`<% range $i, $v := secret "s:config#list" %><% $i %>:<% $v %><% end %>`:                "0:true",
	`<% $db := secret "s:db" %><% $db.user %>:<% index $db "port" %>`:                       "app:5432",
	`<% with secret "s:config" %><% .n %> <% (index . "a b").x %><% end %>`:                 "1.10 é\n",
	`<% $a := secret "s:db" %>`:                                                             "",
	`<% if secret "s:db#empty" %>a<% else if secret "s:db#port" %>b<% else %>c<% end %>`:    "b",
	`<% with secret "s:db#empty" %>a<% else with secret "s:db#user" %><% . %><% end %>`:     "app",
	`<% with secret "s:db" %><% eq .port 5432 %> <% eq .port "1" "5432" %><% end %>`:        "true true",
	`<% with secret "s:db" %><% get . "none" | default "x" %> <% hasKey . "a" %><% end %>`:  "x false",
	`<% if ` + optional + ` %>a<% else %>b<% end %>`:                                        "b",
	`<% if (` + optional + `).host | hasPrefix "" %>a<% end %>b`:                            "b",
	`<% range ` + optional + ` %>a<% else %>b<% end %>`:                                     "b",
	`<% $a := ` + optional + ` %><% eq $a "" %> <% ne $a "" %> <% not $a %> <% or $a 1 %>`:  "false true true 1",
	`<% range $i, $_ := splitList "" (secret "s:db#password") %><% $i %><% end %>`:          "012345678910",
	`<% secret "s:db#user" | required "a user" %> <% ternary "a" "b" (` + optional + `) %>`: "app b",
}

func TestConditionsVariablesAndLoops(t *testing.T) {
	for text, want := range controlValues {
		assert.Equal(t, want, sample.render(t, text), text)
	}
	for text, cause := range map[string]string{
		`<% .host %>`: "only inside with or range",
		`<% with secret "s:db" %><% $.user %><% end %>`:    "a lone $ has none",
		`<% if secret "s:db" %><% .user %><% end %>`:       "only inside with or range",
		`<% $a = secret "s:db" %>`:                         "declare it first",
		`<% trim ($a := secret "s:db") %>`:                 "cannot be set in parentheses",
		`<% $a := "" %><% $a = ` + optional + ` %>`:        "give the secret a default",
		`<% $a := "s:db" %>`:                               "would be used as text",
		`<% $a := "db" %><% secret $a %>`:                  "one quoted reference",
		`<% range secret "s:db" %><% secret . %><% end %>`: "one quoted reference",
		`<% eq (secret "s:db") nil %>`:                     "or nil",
		`<% secret "s:db" %><% break %>`:                   "does not parse",
	} {
		_, err := ParseValue(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestWhatIsTrue(t *testing.T) {
	for want, values := range map[string][]string{
		"no":  {`""`, `false`, `0`, `-0.00`, `0E+5`, `[]`, `{ }`, `{"a": null}`},
		"yes": {`"false"`, `"0"`, `"{}"`, `" "`, `true`, `0.01`, `1e-999`, `10`, `[0]`, `{"a": ""}`},
	} {
		for _, value := range values {
			store := secrets{"a": data(`{"v": ` + value + `}`)}
			assert.Equal(t, want, store.render(t, `<% if secret "s:a#v" %>yes<% else %>no<% end %>`), value)
		}
	}
}

func TestAReferenceMustExistInABranchThatIsNotTaken(t *testing.T) {
	for _, text := range []string{`<% if false %><% secret "s:none" %><% end %>`, `<% or "a" (secret "s:none") %>`} {
		_, _, err := sample.evaluate(t, text)
		assert.ErrorContains(t, err, "no secret none", text)
	}
}

func TestMayBeAbsentFollowsConditionsAndVariables(t *testing.T) {
	for text, want := range map[string]bool{
		`<% $a := O %>x`:                                      false,
		`<% $a := O %><% $a.host %>`:                          true,
		`<% $a := O %><% $a.host | default "x" %>`:            false,
		`<% $a := O %><% if $a %><% $a %><% end %>`:           false,
		`<% $a := O %><% if $a %><% else %><% $a %><% end %>`: true,
		`<% $a := O %><% if $a %><% end %><% $a %>`:           true,
		`<% $a := O %><% if and 1 $a.b %><% $a.c %><% end %>`: false,
		`<% $a := O %><% if or $a 1 %><% $a %><% end %>`:      true,
		`<% $a := O %><% if not $a %><% $a %><% end %>`:       true,
		`<% if $a := O %><% $a %><% end %>`:                   false,
		`<% if O %><% O %><% end %>`:                          false,
		`<% with O %><% . %><% end %>`:                        false,
		`<% range $k, $v := O %><% $k %><% $v %><% end %>`:    false,
		`<% and 1 (O) %>`:                                     true,
		`<% or (O) "" %>`:                                     false,
		`<% coalesce (O) (O) %>`:                              false,
		`<% $a := O %><% $b := $a %><% $a = "" %><% $b %>`:    true,
	} {
		text = strings.ReplaceAll(text, "O", optional)
		value, err := ParseValue(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, value.MayBeAbsent, text)
		_, present, err := sample.evaluate(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, !want, present, text)
	}
}

func TestAMissingFieldIsAnErrorThatQuotesNoValue(t *testing.T) {
	for text, cause := range map[string]string{
		`<% (secret "s:db").host %>`:                         ".host: there is no such field",
		`<% if (secret "s:db").host %><% end %>`:             ".host: there is no such field",
		`<% index (secret "s:db") (secret "s:canary") %>`:    "index: there is no such field",
		`<% index (secret "s:config#list") 1 %>`:             "index: there is no such field",
		`<% (secret "s:canary").host %>`:                     "not a JSON object or list",
		`<% range secret "s:canary" %><% end %>`:             "range: the value is not a JSON object or list",
		`<% secret "s:db#empty" | required "set empty" %>`:   `required: "set empty"`,
		`<% if secret "s:canary" %><% fail "no" %><% end %>`: `fail: "no"`,
	} {
		_, _, err := sample.evaluate(t, text)
		require.ErrorContains(t, err, cause, text)
		assert.NotContains(t, err.Error(), "canary", text)
	}
	_, _, err := sample.evaluate(t, `<% (secret "s:db").host %>`)
	assert.Equal(t, providers.NotFound, providers.ClassOf(err))
}

// A generator writes templates that are well typed, so that text/template takes them too.
type generator struct {
	*rapid.T
	// texts are the expressions in scope that give text.
	texts, variables []string
	depth            int
	inLoop           bool
}

func (g generator) one(choices ...string) string { return rapid.SampledFrom(choices).Draw(g.T, "") }

func (g generator) below(n int) int { return rapid.IntRange(0, n-1).Draw(g.T, "") }

func (g generator) text() string {
	if g.depth++; g.depth > 4 {
		return g.one(g.texts...)
	}
	switch g.below(8) {
	case 0:
		return fmt.Sprintf("(%s %s %s)", g.one("and", "or", "default", "trimPrefix", "cat"), g.text(), g.text())
	case 1:
		return fmt.Sprintf("(%s | %s)", g.text(), g.one("upper", "quote", "b64enc", "trim", "nindent 1"))
	case 2:
		return fmt.Sprintf("(ternary %s %s (not %s))", g.text(), g.text(), g.condition())
	}
	return g.one(g.texts...)
}

func (g generator) condition() string {
	switch g.depth++; g.below(max(7-g.depth, 2)) {
	case 0:
		return g.one("$s.flag", "$s.number", "$s.list", "$s.object", "("+optional+")", "0", "1", "true", "false")
	case 2:
		return fmt.Sprintf("(%s %s %s)", g.one("eq", "ne", "contains"), g.text(), g.text())
	case 3:
		return fmt.Sprintf("(%s %s %s)", g.one("and", "or"), g.condition(), g.condition())
	case 4:
		return fmt.Sprintf("(%s %s)", g.one("not", "empty"), g.condition())
	}
	return g.text()
}

func (g generator) with(texts ...string) generator {
	g.texts = append(texts, g.texts...)
	return g
}

func (g generator) block() string {
	var out strings.Builder
	g.depth++
	for range g.below(max(5-g.depth, 1)) + 1 {
		inner, name := g, g.one("$a", "$b")
		switch kind := g.below(8); {
		case g.depth > 3 || kind == 0:
			fmt.Fprintf(&out, "%s<%%%s %s %s%%>", g.one("", "x", " \n"), g.one("", "-"), g.text(), g.one("", "-"))
		case kind == 1:
			fmt.Fprintf(&out, "<%% %s := %s %%>", name, g.text())
			g = g.with(name)
			g.variables = append([]string{name}, g.variables...)
		case kind == 2:
			fmt.Fprintf(&out, "<%% %s = %s %%>", g.one(g.variables...), g.text())
		case kind == 3:
			fmt.Fprintf(&out, "<%% if %s %%>%s<%% else if %s %%>%s<%% else %%>%s<%% end %%>", g.condition(), g.block(), g.condition(), g.block(), g.block())
		case kind == 4:
			fmt.Fprintf(&out, "<%% with %s := %s %%>%s<%% else %%>%s<%% end %%>", name, g.text(), g.with(".", name).block(), g.with(name).block())
		case kind == 5 && g.inLoop:
			fmt.Fprintf(&out, "<%% if %s %%><%% %s %%><%% end %%>", g.condition(), g.one("break", "continue"))
		default:
			inner.inLoop = true
			fmt.Fprintf(&out, "<%% range $k, $v := %s %%><%% if $k %%><%% $k %%><%% end %%>%s<%% else %%>-<%% end %%>", g.one("$s.list", "$s.object"), inner.with(".", "$v").block())
		}
	}
	return out.String()
}

func TestControlFlowGivesWhatHelmWould(t *testing.T) {
	helm := sprig.TxtFuncMap()
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`[ab é"0]{0,2}`)
		stored := map[string]any{
			"text": word.Draw(t, "text"), "flag": rapid.Bool().Draw(t, "flag"), "number": rapid.IntRange(-1, 1).Draw(t, "number"),
			"list":   append([]string{}, rapid.SliceOfN(word, 0, 3).Draw(t, "list")...),
			"object": rapid.MapOfN(word, word, 0, 3).Draw(t, "object"),
		}
		encoded, err := json.Marshal(stored)
		require.NoError(t, err)
		g := generator{T: t, texts: []string{"$t", "$s.text", `(index $s "text")`, `""`, `"a"`}, variables: []string{"$t"}}
		text := `<% $s := secret "s:a" %><% $t := "" %>` + g.block() + "<% $t %>"

		parsed, err := template.New("").Delims(templateStart, templateEnd).Funcs(helm).Funcs(template.FuncMap{
			"secret": func(ref string) any { return map[string]any{"s:a": stored}[ref] },
		}).Parse(text)
		require.NoError(t, err, text)
		var want strings.Builder
		require.NoError(t, parsed.Execute(&want, nil), text)
		got, present, err := secrets{"a": {Data: encoded}}.evaluate(t, text)
		if err == nil || want.Len() < MaxValueSize/100 {
			require.NoError(t, err, text)
			require.True(t, present, text)
			require.Equal(t, want.String(), got, text)
		}
	})
}
