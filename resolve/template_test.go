package resolve_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

func TestAnOutlineLacksASecretExactlyWhenItsValueDoes(t *testing.T) {
	inTwoSorts(t, "{allow: [read, issue]}", func(t *testing.T, w world) {
		for text, fails := range map[string]bool{
			`<% if not (secret "mem:creds/engine#user") %><% secret "mem:none" %><% end %>`:               true,
			`<% if not (secret "mem:creds/engine#user") %><% secret "mem:none?optional=true" %><% end %>`: false,
			`<% secret "mem:creds/engine#user" | default (secret "mem:none") %>`:                          true,
			`<% secret "mem:creds/stored" | default (secret "mem:none") %>`:                               false,
		} {
			value, err := expr.ParseValue(text)
			require.NoError(t, err)
			snapshot, err := w.Fetch(t.Context(), resolve.Need{Caller: resolve.Caller{Namespace: "a"}, References: value.References})
			require.NoError(t, err)
			_, _, err = snapshot.Outline().Value(value)
			assert.Equal(t, fails, err != nil, "the outline of %s: %v", text, err)
			for _, grant := range snapshot.Grants() {
				snapshot.Fill(grant, providers.Secret{Data: providers.Bytes(`{"user": "u"}`)})
			}
			_, _, err = snapshot.Value(value)
			assert.Equal(t, fails, err != nil, "%s: %v", text, err)
			snapshot.Close()
		}
	})
}

func TestASecretThatLacksATemplatesFieldIsNamedAndReadAgainSoon(t *testing.T) {
	inWorld(t, func(w world) {
		value, err := expr.ParseValue(`<% secret "mem:db" %><% with secret "mem:app#db" %><% .host %><% end %>`)
		require.NoError(t, err)
		w.store.Set("app", `{"db": {"user": "u"}}`)
		user := w.watch("a", "db", "app")
		_, _, err = user.load().Value(value)
		require.ErrorContains(t, err, "mem:app: .host: there is no such field")

		w.store.Set("app", `{"db": {"host": "h"}}`)
		pass(20 * time.Second)
		content, _, err := user.load().Value(value)
		require.NoError(t, err)
		assert.Equal(t, "oldh", string(content))
	})
}
