package migrate

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve/expr"
)

// A pipeline is what stands between <% and %>.
type pipeline string

func literal(text string) pipeline { return pipeline(strconv.Quote(text)) }

func (p pipeline) then(function string, arguments ...pipeline) pipeline {
	return p + " | " + call(function, arguments...)
}

func call(function string, arguments ...pipeline) pipeline {
	p := pipeline(function)
	for _, argument := range arguments {
		if _, err := strconv.Unquote(string(argument)); err != nil && strings.Contains(string(argument), " ") {
			argument = "(" + argument + ")"
		}
		p += " " + argument
	}
	return p
}

// A value is text and pipelines in turn.
type value struct {
	done, text string
	last       pipeline
	pipelines  int
}

func valueOf(p pipeline) *value {
	v := &value{}
	v.add(p)
	return v
}

func (v *value) addText(text string) { v.text += text }

func (v *value) add(p pipeline) {
	if text, err := strconv.Unquote(string(p)); err == nil {
		v.addText(text)
		return
	}
	v.done += escape(v.text) + "<% " + string(p) + " %>"
	v.text, v.last = "", p
	v.pipelines++
}

func escape(text string) string { return strings.ReplaceAll(text, "<%", `<% "<%" %>`) }

// isLiteral reports whether the value is its text alone.
func (v *value) isLiteral() bool { return v.pipelines == 0 }

// String is a plain reference where that says the same, and otherwise a template.
func (v *value) String() string {
	if v.isLiteral() {
		return "<% " + string(literal(v.text)) + " %>"
	}
	whole := v.done + escape(v.text)
	if quoted, found := strings.CutPrefix(string(v.last), "secret "); found && whole == "<% "+string(v.last)+" %>" {
		if reference, err := strconv.Unquote(quoted); err == nil {
			return reference
		}
	}
	return whole
}

// reference spells a reference, and grants its path. Options are NAME=VALUE.
func (c *conversion) reference(at manifest.Node, from reader, ref expr.Reference, options ...string) string {
	ref.Source = from.Name
	err := expr.CheckPath(ref.Path)
	if strings.ContainsAny(ref.Path, "{}") || ref.Path != strings.TrimSpace(ref.Path) {
		err = errors.New("no access rule can name a path with a brace, or a space at its end: rename the secret")
	}
	if from.store.CheckPath != nil {
		err = cmp.Or(err, from.store.CheckPath(ref.Path))
	} else if strings.HasPrefix(ref.Path, "/") {
		err = errors.New("a path in this store does not start with /: remove it")
	}
	if err != nil {
		c.fail(at, "%v", err)
	}
	c.grants = append(c.grants, grant{from, ref.Path})

	text, field, hasField := strings.Cut(ref.String(), "#")
	for _, option := range options {
		if strings.Contains(text, "?") {
			text += "&" + option
		} else {
			text += "?" + option
		}
	}
	if hasField {
		text += "#" + field
	}
	return text
}

// field reads one top-level key of a secret, or the whole secret if the key is empty.
func (c *conversion) field(at manifest.Node, from reader, secret expr.Reference, key string, options ...string) pipeline {
	if secret.Field = key; strings.HasPrefix(key, "/") {
		secret.Field = pointer(key)
	}
	return call("secret", literal(c.reference(at, from, secret, options...)))
}

// property reads a field as both External Secrets tools name one: "a.b" is the key "a.b" if there is one, and otherwise b within a.
func (c *conversion) property(at manifest.Node, from reader, secret expr.Reference, property string) pipeline {
	if strings.ContainsAny(property, `*?#|\[`) || strings.IndexAny(property, "@!{") == 0 {
		c.fail(at, "the property %.100q may be a query, and keyferry has none: name a plain field", property)
	}
	if property == "" && (from.store.Kind == "vault" || from.store.Kind == "kubernetes") {
		c.warn(at, "the whole secret becomes the same JSON, but perhaps not byte for byte: expect one restart, or name a property")
	}
	c.noteJSON(from)
	if !strings.Contains(strings.Trim(property, "."), ".") {
		return c.field(at, from, secret, property)
	}
	nested := secret
	nested.Field = pointer(strings.Split(property, ".")...)
	return c.field(at, from, secret, property, "optional=true").then("default", call("secret", literal(c.reference(at, from, nested))))
}

// noteJSON names what depends on the stored values, which migrate never sees.
func (c *conversion) noteJSON(from reader) {
	if !slices.Contains([]string{"onePassword", "kubernetes"}, from.store.Kind) {
		c.note("a field that holds JSON null is absent to keyferry, where the old tool wrote an empty value, " +
			"and a number, list or object keeps its stored spelling: store such fields as text")
	}
}

func pointer(keys ...string) (text string) {
	for _, key := range keys {
		text += "/" + strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1")
	}
	return text
}
