package declaration

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/resolve/expr"
)

// A pair is two halves that work only if they were issued together. Any one of its fields is a half.
type pair struct{ public, secret []string }

var pairs = []pair{
	{[]string{"certificate", "signed_key"}, []string{"private_key"}},
	{[]string{"username"}, []string{"password"}},
	{[]string{"access_key"}, []string{"secret_key"}},
	{[]string{"client_id"}, []string{"client_secret"}},
}

// CheckPairs refuses references that would take the halves of a pair from two issues: those to one path with other parameters or another role.
func CheckPairs(uses []Import) error {
	if !slices.ContainsFunc(uses, func(use Import) bool { return use.Reference.Role != "" || use.Reference.Parameters != "" }) {
		return nil
	}
	taken := map[expr.Reference]bool{}
	for _, use := range uses {
		taken[fieldOf(use.Reference, use.Reference.Field)] = true
	}
	// alone reports whether ref is one half, and nothing takes the other from the same issue.
	alone := func(ref expr.Reference, half, other []string) bool {
		return slices.Contains(half, fieldOf(ref, ref.Field).Field) && !taken[fieldOf(ref, "")] &&
			!slices.ContainsFunc(other, func(field string) bool { return taken[fieldOf(ref, field)] })
	}
	for _, p := range pairs {
		public := map[string]expr.Reference{}
		for _, use := range uses {
			if alone(use.Reference, p.public, p.secret) {
				public[use.Reference.Secret()] = use.Reference
			}
		}
		for _, use := range uses {
			if other, found := public[use.Reference.Secret()]; found && alone(use.Reference, p.secret, p.public) {
				return use.Wrap(fmt.Errorf("%s would not match %s, since references with different parameters or roles get different values: "+
					"write the same options in both", use.Reference, other))
			}
		}
	}
	return nil
}

// fieldOf names a field of what ref is issued, or all of it. A JSON Pointer of one step is the same field.
func fieldOf(ref expr.Reference, field string) expr.Reference {
	return expr.Reference{Source: ref.Source, Path: ref.Path, Role: ref.Role, Parameters: ref.Parameters, Field: strings.TrimPrefix(field, "/")}
}
