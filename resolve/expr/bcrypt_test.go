package expr

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	reference "golang.org/x/crypto/bcrypt"
)

// saltOf is the start of a hash, up to the end of its salt.
func saltOf(hash string) string { return hash[:len("$2a$10$")+22] }

func TestAHashIsTheSameInEveryProcessAndVerifies(t *testing.T) {
	line := sample.render(t, `<% with secret "s:db" %><% htpasswd .user .password %><% end %>`)
	assert.Equal(t, "app:$2a$10$bGbO8t4uCliOQiQKc0pPz.WEKr65A5.cvQ9R4gWK.IWjqJVmz7UP.", line, "another hash would restart workloads at an upgrade")
	require.NoError(t, reference.CompareHashAndPassword([]byte(strings.TrimPrefix(line, "app:")), []byte("p@ss w/rd+&")))

	long := strings.Repeat("é", maxPassword/2)
	both := strings.Fields(secrets{"db": data(long)}.render(t, `<% with secret "s:db" %><% bcrypt . %> <% htpasswd "app" . %><% end %>`))
	require.NoError(t, reference.CompareHashAndPassword([]byte(both[0]), []byte(long)))
	assert.Equal(t, saltOf(line[4:]), saltOf(both[1][4:]), "a salt tells nothing of the password")
	assert.NotEqual(t, line, both[1])
}

func TestHashesAreRememberedAndChargedAllTheSame(t *testing.T) {
	const call = `<% htpasswd "app" .password %>`
	sample.render(t, `<% with secret "s:db" %>`+call+`<% end %>`)
	synctest.Test(t, func(t *testing.T) {
		// Nothing can be computed while the tenant's lock is taken.
		taken := make(chan struct{}, 1)
		taken <- struct{}{}
		archiveLocks.Store("busy", taken)
		defer archiveLocks.Delete("busy")
		for calls, want := range map[string]error{
			strings.Repeat(call, 31): nil, strings.Repeat(call, 32): errTooMuchWork,
			`<% htpasswd "other" .password %>`: errSlow, `<% htpasswd "app" .user %>`: errSlow,
		} {
			value, err := ParseValue(`<% with secret "s:db" %>` + calls + `<% end %>`)
			require.NoError(t, err)
			e := sample.evaluator()
			e.Tenant = "busy"
			e.Reserve = func(memory int) error { assert.Less(t, memory, MaxValueSize); return nil }
			_, _, err = e.Evaluate(value)
			assert.ErrorIs(t, err, want)
		}
	})
}

func TestEachHashHasASaltOfItsOwn(t *testing.T) {
	hashes := strings.Fields(sample.render(t, `<% with secret "s:canary" %><% bcrypt . %> <% bcrypt . %><% end %>`))
	assert.NotEqual(t, saltOf(hashes[0]), saltOf(hashes[1]))
	assert.NotEqual(t, saltFor([]Reference{{Path: "a"}}, "app"), saltFor([]Reference{{Path: "b"}}, "app"))
}

func TestWhatBcryptWouldCutShortIsRefused(t *testing.T) {
	for call, cause := range map[string]string{
		`secret "s:large" | bcrypt`:                     "at most 72 bytes",
		`secret "s:canary" | printf "%s\x00" | bcrypt`:  "no NUL",
		`htpasswd (secret "s:lines") "a"`:               "a colon or a line break",
		`htpasswd (printf "%s:" (secret "s:canary")) 1`: "a colon or a line break",
	} {
		_, _, err := sample.evaluate(t, "<% "+call+" %>")
		require.ErrorContains(t, err, cause, call)
		assert.NotContains(t, err.Error(), "canary", call)
	}
}
