package declaration

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/resolve/expr"
)

// CheckPairs refuses references that would take the halves of a pair from two issues: those to one path with other parameters or another role.
// It sees what admission can. A snapshot sees the rest, once its values have been used.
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
	for _, p := range expr.Pairs {
		public := map[string]expr.Reference{}
		for _, use := range uses {
			if alone(use.Reference, p.Public, p.Secret) {
				public[use.Reference.Secret()] = use.Reference
			}
		}
		for _, use := range uses {
			if other, found := public[use.Reference.Secret()]; found && alone(use.Reference, p.Secret, p.Public) {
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
