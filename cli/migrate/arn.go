package migrate

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/keyferry/keyferry/cli/manifest"
)

type arn struct{ region, account, resource string }

// parseARN returns nothing for a plain name.
func parseARN(text string) arn {
	if parts := strings.SplitN(text, ":", 6); len(parts) == 6 && parts[0] == "arn" {
		return arn{parts[3], parts[4], parts[5]}
	}
	return arn{}
}

// arnSuffix is what Secrets Manager adds to a name.
var arnSuffix = regexp.MustCompile(`-[A-Za-z0-9]{6}$`)

// nameIn turns a key that is an ARN into the name that the store's own account knows it by.
func (c *conversion) nameIn(s *store, at manifest.Node, key string) string {
	settings, given := cmp.Or(s.Spec.AWSSecretsManager, s.Spec.AWSParameterStore), parseARN(key)
	switch {
	case settings == nil || given.resource == "":
		return key
	case given.region != settings.Region || s.awsAccount != "" && given.account != s.awsAccount:
		c.fail(at, "this ARN is in another account or region than its store, and keyferry reads by name: use a store with a role and region there")
	case s.awsAccount == "":
		c.warn(at, "keyferry reads by name, in the account of its credentials: check that this is %.20s", given.account)
	}
	if name, isSecret := strings.CutPrefix(given.resource, "secret:"); isSecret {
		c.note("a hyphen and six characters at the end of an ARN are taken for the suffix that AWS adds: put them back if they are part of the name")
		return arnSuffix.ReplaceAllString(name, "")
	}
	return strings.TrimPrefix(given.resource, "parameter")
}
