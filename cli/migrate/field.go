package migrate

import (
	"slices"
	"strings"

	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve/expr"
)

// A field has the ways to read one key.
type field struct {
	// plain must exist, lazy must exist only if it is reached, and orEmpty need not.
	plain, lazy, orEmpty pipeline
	// isObject is set for all of a secret's fields, which only plain reads.
	isObject bool
}

// required is a field that the old tool always read.
func required(p pipeline) field { return field{plain: p, lazy: p, orEmpty: p} }

func keyIn(object pipeline, key string) field {
	lazy := call("index", object, literal(key))
	return field{plain: lazy, lazy: lazy, orEmpty: call("get", object, literal(key))}
}

// whole reads a secret, or the field that its reference names.
func (c *conversion) whole(at manifest.Node, from reader, secret expr.Reference, options ...string) pipeline {
	return call("secret", literal(c.reference(at, from, secret, options...)))
}

// field reads one top-level key of a secret.
func (c *conversion) field(at manifest.Node, from reader, secret expr.Reference, key string, options ...string) field {
	found := keyIn(c.whole(at, from, secret, options...), key)
	if secret.Field == "" {
		if secret.Field = key; strings.HasPrefix(key, "/") {
			secret.Field = "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(key)
		}
		found.plain = c.whole(at, from, secret, options...)
	}
	return found
}

// A candidate is an object that may have a key.
type candidate struct {
	object pipeline
	key    string
	field
}

// firstOf takes the first that has its key, even if that is empty.
func firstOf(first candidate, others ...candidate) field {
	if len(others) == 0 {
		return first.field
	}
	if !slices.ContainsFunc(others, func(c candidate) bool { return c.key != first.key }) {
		picks := []pipeline{call("pick", first.object, literal(first.key))}
		for _, c := range others {
			picks = append(picks, call("pick", c.object, literal(c.key)))
		}
		return keyIn(call("or", picks...), first.key)
	}
	rest, has := firstOf(others[0], others[1:]...), call("hasKey", first.object, literal(first.key))
	lazy := call("ternary", first.lazy, rest.lazy, has)
	return field{plain: lazy, lazy: lazy, orEmpty: call("ternary", first.lazy, rest.orEmpty, has)}
}

// property reads a field as both External Secrets tools name one: "a.b" is the key "a.b" if there is one, and otherwise b within a.
func (c *conversion) property(at manifest.Node, from reader, secret expr.Reference, property string) pipeline {
	if strings.ContainsAny(property, `*?#|\[`) || strings.IndexAny(property, "@!{") == 0 {
		c.fail(at, "the property %.100q may be a query, and keyferry has none: name a plain field", property)
	}
	object := c.whole(at, from, secret)
	if property == "" {
		if from.store.Kind == "vault" || from.store.Kind == "kubernetes" {
			c.warn(at, "the whole secret becomes the same JSON, but perhaps not byte for byte: expect one restart, or name a property")
		}
		return object
	}
	c.noteJSON(from)
	key := c.field(at, from, secret, property)
	if !strings.Contains(strings.Trim(property, "."), ".") {
		return key.plain
	}
	path := []pipeline{object}
	for step := range strings.SplitSeq(property, ".") {
		path = append(path, literal(step))
	}
	return firstOf(candidate{object, property, key}, candidate{field: required(call("index", path...))}).plain
}

func (s *source) holdsJSON() bool {
	return s.store.Kind != "onePassword" && s.store.Kind != "kubernetes"
}

// noteJSON names what depends on the stored values, which migrate never sees.
func (c *conversion) noteJSON(from reader) {
	if from.holdsJSON() {
		c.note("a field that holds JSON null is missing to keyferry, unless its reference has null=empty, " +
			"and a number, list or object keeps its stored spelling, which the old tool may have changed: store such fields as text")
	}
}
