package declaration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheHalvesOfAPairMustComeFromOneIssue(t *testing.T) {
	for references, refused := range map[string]bool{
		"p?ttl=1h#certificate p#private_key":                                      true,
		"p?ttl=1h#private_key p?ttl=60m#certificate":                              true,
		"p?role=a#signed_key p?role=b#private_key":                                true,
		"p?role=a#/username p#/password":                                          true,
		"p?role=a#/username p?role=a#password p#password":                         false,
		"p?role=a#username p#password":                                            true,
		"p?ttl=1h#access_key p#secret_key":                                        true,
		"p?role=a#client_id p#client_secret":                                      true,
		"p?ttl=1h#certificate p?ttl=1h#issuing_ca p#private_key":                  true,
		"p#certificate p#private_key p?ttl=1h#certificate p?ttl=2h#private_key":   true,
		"p?ttl=1h&common_name=a#certificate p?common_name=a&ttl=1h#private_key":   false,
		"p?ttl=1h&optional=true#certificate p?ttl=1h#private_key":                 false,
		"p#certificate p#private_key p?ttl=1h#certificate p?ttl=1h#private_key":   false,
		"p#certificate p#private_key p?ttl=1h#certificate":                        false,
		"p?ttl=1h p?ttl=1h#certificate p#private_key":                             false,
		"p?ttl=1h#certificate q#private_key":                                      false,
		"p?ttl=1h#certificate p#password":                                         false,
		"p?version=1#username p?version=2#password":                               false, // As 0.1.0 allowed.
		"p?version=1#username p?version=2#password other?role=a#something_or_not": false,
	} {
		var env strings.Builder
		for i, reference := range strings.Fields(references) {
			fmt.Fprintf(&env, "V%d: vault:%s\n", i, reference)
		}
		_, err := Parse(map[string]string{EnvKey: env.String()})
		if refused {
			assert.ErrorContains(t, err, "write the same options in both", references)
		} else {
			assert.NoError(t, err, references)
		}
	}
}

func TestAPairIsFollowedAcrossAnnotationsAndIntoTemplates(t *testing.T) {
	_, err := Parse(map[string]string{
		EnvKey:   `URL: pg://<% secret "vault:db/creds/a?role=a#username" %>@db`,
		FilesKey: "password: vault:db/creds/a#password",
	})
	assert.ErrorContains(t, err, "keyferry.io/files: password: vault:db/creds/a#password would not match vault:db/creds/a?role=a#username")
}
