package expr

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/joho/godotenv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keyferry/keyferry/providers"
)

// awkward makes text of what means something to a shell or a .env parser.
func awkward(more ...string) *rapid.Generator[string] {
	pieces := append([]string{"'", `"`, `\`, "$", "${A}", "$A", "$(true)", "`", "\n", "\r", `\n`, " ", "\t", "#", "=", ":", "~", "*", "!", ";", "a", "é", "\u00a0", "\x01"}, more...)
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 6), func(parts []string) string { return strings.Join(parts, "") })
}

func TestGodotenvReadsToEnvBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, value := range rapid.SliceOfN(awkward(), 20, 20).Draw(t, "values") {
			store := secrets{"a": {Fields: map[string]providers.Bytes{"A": []byte("x"), "b_1": []byte(value), "export": {}}}}
			file, _, err := store.evaluate(t, `<% secret "s:a" | toEnv %>`)
			if strings.HasSuffix(value, `\`) || strings.HasSuffix(value, `"`) && strings.ContainsAny(value, "'\r") {
				require.ErrorContains(t, err, `the field "b_1": readers of .env files would misread`)
				continue
			}
			require.NoError(t, err)
			got, err := godotenv.Unmarshal(file)
			require.NoError(t, err, file)
			require.Equal(t, map[string]string{"A": "x", "b_1": value, "export": ""}, got, file)
		}
	})
}

func TestTheShellReadsToShellBack(t *testing.T) {
	fields, want, script := map[string]providers.Bytes{}, []string{}, ""
	values := awkward("\xff", "\x81", "\x88")
	for i := range 2000 {
		name, value := fmt.Sprint("V", i), values.Example(i)
		fields[name], want = []byte(value), append(want, value)
		script += fmt.Sprintf(`printf '%%s\0' "$%s";`, name)
	}
	file := secrets{"a": {Fields: fields}}.render(t, `<% secret "s:a" | toShell %>`)
	// A second shell sees only what was exported.
	shell := exec.Command("sh", "-s", script)
	shell.Stdin = strings.NewReader(file + "\nsh -c \"$1\"")
	out, err := shell.Output()
	require.NoError(t, err)
	require.Equal(t, append(want, ""), strings.Split(string(out), "\x00"))
}

func TestVariableFilesArePlainAndRefuseWhatTheyCannotHold(t *testing.T) {
	assert.Equal(t, "empty=\npassword='p@ss w/rd+&'\nport=5432\nuser=app", sample.render(t, `<% secret "s:db" | toEnv %>`))
	assert.Equal(t, `'app' app`, sample.render(t, `<% with secret "s:db#user" %><% shellQuote . %> <% envQuote . %><% end %>`))
	for text, cause := range map[string]string{
		`secret "s:config" | toEnv`:                        `"a b" cannot be a variable's name`,
		`dict "a;true" (secret "s:canary") | toShell`:      `"a;true" cannot be a variable's name`,
		`dict "1a" (secret "s:canary") | toShell`:          `"1a" cannot be a variable's name`,
		`secret "s:fields" | toEnv`:                        `the field "key": the value is binary`,
		`secret "s:canary" | toEnv`:                        "not a JSON object",
		`secret "s:canary" | printf "%s\x00" | shellQuote`: "NUL",
	} {
		_, _, err := sample.evaluate(t, "<% "+text+" %>")
		require.ErrorContains(t, err, cause, text)
		assert.NotContains(t, err.Error(), "canary", text)
	}
}
