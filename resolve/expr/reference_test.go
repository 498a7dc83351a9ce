package expr

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var goodReferences = map[string]Reference{
	"vault:secret/db":                     {Source: "vault", Path: "secret/db"},
	" vault:secret/db#password\r\n":       {Source: "vault", Path: "secret/db", Field: "password"},
	"aws:/app/db?version=3&optional=true": {Source: "aws", Path: "/app/db", Version: "3", Optional: true},
	"a.b-c:db?optional=false#/a/0":        {Source: "a.b-c", Path: "db", Field: "/a/0"},
	"op:My Vault/It:em#user name":         {Source: "op", Path: "My Vault/It:em", Field: "user name"},
	"s:a%23b%3F%25+#c%23%3F":              {Source: "s", Path: "a#b?%+", Field: "c#?"},
	"s:%252e%252e/x":                      {Source: "s", Path: "%2e%2e/x"},
	"s:team/*?prefix=DB_&case=upper":      {Source: "s", Path: "team", Children: true, Keys: Keys{Prefix: "DB_", Case: "upper"}},
	"s:*":                                 {Source: "s", Children: true},
	"s:p?ttl=1h&role=a/b&common_name=*.x": {Source: "s", Path: "p", Role: "a/b", Parameters: "common_name=%2A.x&ttl=1h"},
	"s:p?common_name=a+b%26ttl=9h;":       {Source: "s", Path: "p", Parameters: "common_name=a%2Bb%26ttl%3D9h%3B"},
}

var badReferences = map[string]string{
	"":                                 "not a reference",
	"password":                         "not a reference",
	"Vault:db":                         "not a reference",
	"postgres://db/app":                "not a reference",
	"s:":                               "path is empty",
	"s: db":                            "space around the path",
	"s:db #password":                   "space around the path",
	"s:db# password":                   "space around the field",
	"s:db#":                            "field is empty",
	"s:db#password?optional=true":      "put options first",
	"s:db#a#b":                         "second #",
	"s:a//b":                           "empty segment",
	"s:a/":                             "empty segment",
	"s:a/%2Fb":                         "empty segment",
	"s:a/../b":                         ". or ..",
	"s:a/%2e%2E/b":                     ". or ..",
	"s:a%2F..%2Fb":                     ". or ..",
	"s:a/..%20/b":                      ". or ..",
	"s:./a":                            ". or ..",
	"s:a/*/b":                          "holds a *",
	"s:a/%2A":                          "holds a *",
	"s:a/**":                           "holds a *",
	"s:100%":                           "write %25",
	"s:a%00":                           "control character",
	"s:a\ns:b":                         "one reference on one line",
	"s:a%ff":                           "not UTF-8",
	"s:a?":                             "no option",
	"s:a?ver=1":                        `no option "ver"`,
	"s:a?version=":                     "version=: the option is empty",
	"s:a?version=1&version=2":          "given twice",
	"s:a?ttl=1h&ttl=2h":                "given twice",
	"s:a?ttl":                          "ttl=: the option is empty",
	"s:a?TTL=1h":                       `no option "TTL"`,
	"s:a?role=":                        "role=: the option is empty",
	"s:a?role=a%0Ab":                   "control character",
	"s:a?optional=yes":                 "optional=true or optional=false",
	"s:a?case=title":                   "case=upper",
	"s:a/*?version=1":                  "remove version=",
	`s:<% secret "s:a" %>`:             "template cannot stand here",
	"s:" + strings.Repeat("a", 2048-1): "at most 2048 bytes",
}

func TestParseBulk(t *testing.T) {
	for text, want := range goodReferences {
		got, err := ParseBulk(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, cause := range badReferences {
		_, err := ParseBulk(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestParseReferenceRefusesSeveralKeys(t *testing.T) {
	for _, text := range []string{"s:a/*", "s:a?prefix=A_", "s:a?case=upper"} {
		_, err := ParseReference(text)
		assert.ErrorContains(t, err, "env-from or dataFrom", text)
	}
}

func escapeAll(text string) string {
	return "%" + strings.ReplaceAll(fmt.Sprintf("% x", text), " ", "%")
}

func TestOptionsMeanTheSameInAnyOrderAndWhenPastedBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var options []string
		want := url.Values{}
		for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"version", "role", "ttl", "common_name"}), 1, 4, rapid.ID).Draw(t, "names") {
			want.Set(name, rapid.StringMatching(`[a-c#?%&=;: +é<>/*\x{a0}]{1,6}`).Draw(t, name))
			options = append(options, name+"="+escapeAll(want.Get(name)))
		}
		ref, err := ParseReference("s:p?" + strings.Join(options, "&") + "#f")
		require.NoError(t, err)
		require.Equal(t, Reference{Source: "s", Path: "p", Field: "f", Version: want.Get("version"), Role: want.Get("role"), Parameters: ref.Parameters}, ref)
		want.Del("version")
		want.Del("role")
		require.Equal(t, want.Encode(), ref.Parameters)

		shuffled, err := ParseReference("s:p?" + strings.Join(rapid.Permutation(append(options, "optional=true")).Draw(t, "order"), "&") + "#other")
		require.NoError(t, err)
		require.Equal(t, ref.Whole(), shuffled.Whole())
		again, err := ParseValue(ref.String())
		require.NoError(t, err)
		require.Equal(t, []Reference{ref}, again.References)
	})
}

func TestAnyNameCanBeWrittenWithEscapes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`[a-z][a-z#?%&=: +é<]{0,8}`)
		want := Reference{Source: "s", Path: name.Draw(t, "path"), Version: name.Draw(t, "version"), Field: name.Draw(t, "field")}
		got, err := ParseReference("s:" + escapeAll(want.Path) + "?version=" + escapeAll(want.Version) + "#" + escapeAll(want.Field))
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func FuzzReference(f *testing.F) {
	for text := range goodReferences {
		f.Add(text)
	}
	for text := range badReferences {
		f.Add(text)
	}
	f.Add("s:%20a%3C%25?version=%26%20#b%20")
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := ParseBulk(text)
		if err != nil {
			return
		}
		require.NotRegexp(t, `(^|/)\.\.?(/|$)|//|/$|[*\x00-\x1f]`, ref.Path)
		// What audit lines and errors show names the same secret when it is pasted back.
		if len(ref.String()) <= MaxReferenceLength {
			again, err := ParseBulk(ref.String())
			require.NoError(t, err)
			require.Equal(t, Reference{Source: ref.Source, Path: ref.Path, Version: ref.Version, Role: ref.Role, Parameters: ref.Parameters, Field: ref.Field, Children: ref.Children}, again)
		}
	})
}
