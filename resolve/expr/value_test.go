package expr

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/keyferry/keyferry/providers"
)

// secrets maps paths to what a store holds.
type secrets map[string]providers.Secret

var sample = secrets{
	"db":     data(`{"user": "app", "password": "p@ss w/rd+&", "port": 5432, "empty": ""}`),
	"lines":  data(" a\nb\n"),
	"base64": data("aGVs\r\nbG8=\n"),
	"binary": data("canary\xff"),
	"canary": data("canary!"),
	"config": data(`{"on": "no", "n": 1.10, "list": [true, null], "a b": {"x": "é\n"}}`),
	"fields": {Fields: map[string]providers.Bytes{"key": providers.Bytes("canary\xff")}},
	"large":  data(strings.Repeat("x", MaxValueSize/2+1)),
}

func (s secrets) evaluator() *Evaluator {
	e := &Evaluator{}
	e.Lookup = func(ref Reference) (*Document, error) {
		secret, found := s[ref.Path]
		switch {
		case found:
			return e.Open(secret).Select(ref.Field)
		case ref.Optional:
			return nil, nil
		default:
			return nil, providers.Errorf(providers.NotFound, "no secret %s", ref.Path)
		}
	}
	return e
}

func (s secrets) evaluate(t require.TestingT, text string) (content string, present bool, err error) {
	value, err := ParseValue(text)
	require.NoError(t, err, text)
	result, present, err := s.evaluator().Evaluate(value)
	return string(result), present, err
}

func (s secrets) render(t require.TestingT, text string) string {
	content, present, err := s.evaluate(t, text)
	require.NoError(t, err, text)
	require.True(t, present, text)
	return content
}

var goodValues = map[string]string{
	`s:db#password`: "p@ss w/rd+&",
	`s:db#empty`:    "",
	`s:binary`:      "canary\xff",
	`pg://<% secret "s:db#user" %>:<% secret "s:db#password" | urlEscape %>@db`: "pg://app:p%40ss%20w%2Frd%2B%26@db",
	"{{ .x }} $(A) %> <%secret `s:db#user`%>\r\n":                               "{{ .x }} $(A) %> app\r\n",
	"a \n<%- /* why */ -%> <% \"<%\" %><% secret \"s:db#port\" -%>\n":           "a<%5432",
	`<% printf "%s:%v %q 100%%" (secret "s:db#user") 1 (secret "s:lines") %>`:   `app:1 " a\nb\n" 100%`,
	`<% secret "s:lines" | b64enc %>`:                                           "IGEKYgo=",
	`<% secret "s:base64" | b64dec %>`:                                          "hello",
	`<% secret "s:binary" | b64enc | b64dec %>`:                                 "canary\xff",
	`<% secret "s:lines" | trim %>`:                                             "a\nb",
	`<% secret "s:lines" | trim | indent 2 %>`:                                  "  a\n  b",
	`<% replace "\n" "," (secret "s:lines") %>`:                                 " a,b,",
	`<% secret "s:db#user" | default "x" %>`:                                    "app",
	`<% secret "s:db#empty" | default "localhost:5432" %>`:                      "localhost:5432",
	`<% secret "s:none?optional=true" | b64enc | default 8080 %>`:               "8080",
	`<% secret "s:none?optional=true" | default (secret "s:db#user") %>`:        "app",
	`<% secret "s:db#user" | default (secret "s:none") %>`:                      "app",
	`<% secret "s:db#password" | toJson %> <% secret "s:db#port" | toJson %>`:   `"p@ss w/rd+&" 5432`,
	`<% secret "s:config#list" | toJson %>`:                                     "[true, null]",
	`<% secret "s:config" | toYaml %>`:                                          "\"on\": \"no\"\n\"n\": 1.10\nlist:\n  - true\n  - null\n\"a b\":\n  x: \"é\\n\"",
	`<% secret "s:config#a b" | toProperties %>`:                                `x=\u00e9\n`,
	`<% secret "s:db" | toProperties %>`:                                        "empty=\npassword=p@ss w/rd+&\nport=5432\nuser=app",
}

var badValues = map[string]string{
	`hunter2`:                                      "not a reference",
	`{{ secret "s:db" }}`:                          "not a reference",
	`<% secret "s:db" `:                            "does not parse",
	`<% secret 's:db' %>`:                          "does not parse",
	`<% secret s %>`:                               "one quoted reference",
	`<% "s:db" | secret %>`:                        "one quoted reference",
	`<% secret (printf "s:%s" "db") %>`:            "one quoted reference",
	`<% secret "s:a/*" %>`:                         "env-from or dataFrom",
	`<% secret "s:db" | env %>`:                    `no function "env"`,
	`<% secret "s:db" | call %>`:                   `no function "call"`,
	`<% secret "s:db" | replace "a" %>`:            `write TEXT | replace "OLD" "NEW"`,
	`<% secret "s:db" | indent 100 %>`:             "from 0 to 99",
	`<% secret "s:db" | printf "%d" %>`:            "wrong arguments for printf",
	`<% secret "s:db" | printf "%s%s" %>`:          "wrong arguments for printf",
	`<% secret "s:db" | printf "%999999s" %>`:      "wrong arguments for printf",
	`<% printf (secret "s:db") %>`:                 "wrong arguments for printf",
	`<% b64enc secret "s:db" %>`:                   "wrong arguments for b64enc",
	`<% b64enc trim %>`:                            "in parentheses",
	`<% secret "s:db" | "x" %>`:                    "does not parse",
	`<% . %>`:                                      "only inside with or range",
	`<% range 9 %>x<% end %>`:                      "reads no secret",
	`<% define "a" %>x<% end %><% template "a" %>`: "no define, template",
	`<% secret "s:db" | default 'x' %>`:            "double quotes",
	`<% "text" %>`:                                 "reads no secret",
	`<% "s:db#password" %>`:                        "would be used as text",
	`<% secret "s:db" %><% "s:key" | b64dec %>`:    "would be used as text",
	`<% secret "s:db" | default "s:other#key" %>`:  "would be used as text",
}

func TestValues(t *testing.T) {
	for text, want := range goodValues {
		assert.Equal(t, want, sample.render(t, text), text)
	}
	for text, cause := range badValues {
		_, err := ParseValue(text)
		assert.ErrorContains(t, err, cause, text)
	}
	_, err := ParseValue(`<% secret "s:db" %>` + strings.Repeat("x", MaxTemplateLength))
	assert.ErrorContains(t, err, "at most 65536 bytes")
}

func TestAMissingOptionalSecretLeavesTheWholeValueOut(t *testing.T) {
	for _, text := range []string{`s:none?optional=true`, `a<% secret "s:none?optional=true" | trim %>b`} {
		value, err := ParseValue(text)
		require.NoError(t, err)
		assert.True(t, value.MayBeAbsent)
		content, present, err := sample.evaluate(t, text)
		assert.NoError(t, err)
		assert.False(t, present)
		assert.Empty(t, content)
	}
}

func TestFailuresNameTheCauseAndNoValue(t *testing.T) {
	deep := secrets{"deep": data(strings.Repeat(`{"a":`, 2000) + "1" + strings.Repeat("}", 2000))}
	_, _, err := deep.evaluate(t, `<% secret "s:deep" | toYaml %>`)
	assert.ErrorIs(t, err, errTooLarge)

	for text, cause := range map[string]string{
		`<% secret "s:none" | default "x" %>`:                       "no secret none",
		`<% secret "s:none?optional=true" %><% secret "s:other" %>`: "no secret other",
		`<% secret "s:canary" | b64dec %>`:                          "b64dec: the value is not standard base64",
		`<% secret "s:binary" | toJson %>`:                          "put b64enc before it",
		`<% secret "s:binary" | toYaml %>`:                          "put b64enc before it",
		`<% secret "s:canary" | toProperties %>`:                    "not a JSON object",
		`<% secret "s:fields" | toProperties %>`:                    `"key" is binary`,
		`<% secret "s:canary" | pkcs12key %>`:                       "not a PKCS#12 archive",
		`<% secret "s:large" %><% secret "s:large" %>`:              "over the limit",
		`<% printf "%s%s" (secret "s:large") (secret "s:large") %>`: "over the limit",
		`<% secret "s:large" | replace "x" (secret "s:large") %>`:   "over the limit",
		`<% secret "s:large" | replace "" "y" | replace "y" "" %>`:  "over the limit",
		`<% secret "s:large"` + strings.Repeat("|trim", 99) + `%>`:  "bytes of work",
	} {
		_, _, err := sample.evaluate(t, text)
		require.ErrorContains(t, err, cause, text)
		assert.NotContains(t, err.Error(), "canary", text)
	}
}

func TestAValueIsChargedOnceButEachIsCharged(t *testing.T) {
	const text = `x<% secret "s:large" %>`
	e := sample.evaluator()
	value, err := ParseValue(text)
	require.NoError(t, err)
	for range 200 {
		_, _, err = e.Evaluate(value)
		require.NoError(t, err)
	}
	for i := 0; i < 200 && err == nil; i++ {
		value, _ = ParseValue(text)
		_, _, err = e.Evaluate(value)
	}
	assert.ErrorIs(t, err, errTooMuchWork)
}

func TestEncodersAreUndoneByTheirReaders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"no", "~", "<<", "1e3", "a: b", "- x", "\n x", "0o7"}))
		name, want := text.Draw(t, "name"), text.Draw(t, "content")
		store := secrets{
			"one": {Fields: map[string]providers.Bytes{"k": providers.Bytes(want)}},
			"all": {Fields: map[string]providers.Bytes{name: providers.Bytes(want)}},
		}

		address, err := url.Parse(store.render(t, `x://u:<% secret "s:one#k" | urlEscape %>@h/?q=<% secret "s:one#k" | urlEscape %>`))
		require.NoError(t, err)
		password, _ := address.User.Password()
		require.Equal(t, want, password)
		require.Equal(t, want, address.Query().Get("q"))

		var unquoted string
		require.NoError(t, json.Unmarshal([]byte(store.render(t, `<% secret "s:one#k" | toJson %>`)), &unquoted))
		require.Equal(t, want, unquoted)

		var fromYAML map[any]any
		require.NoError(t, yaml.Unmarshal([]byte(store.render(t, `<% secret "s:all" | toYaml %>`)), &fromYAML))
		require.Equal(t, map[any]any{name: want}, fromYAML)

		require.Regexp(t, `^(\\.|[^\\ =:#!\n])*=[ -~]*$`, store.render(t, `<% secret "s:all" | toProperties %>`))
	})
}
