// Package expr is the language of values: references, fields and templates. It does no I/O.
//
// Parse errors never quote a whole value, since what fails to parse may be a password typed in the wrong place.
package expr

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keyferry/keyferry/providers/vault/engine"
)

// MaxReferenceLength bounds the text of one reference.
const MaxReferenceLength = 2048

// A Reference is SOURCE:PATH[?OPTIONS][#FIELD], with its escapes decoded.
type Reference struct {
	Source, Path, Version, Field string
	// Role is the one that it picks. Parameters are for an engine, as a URL's query in the order of their names.
	Role, Parameters string
	// Optional forgives a missing secret or field.
	Optional bool

	// Children is set when the path ended in "*". Path is then the folder.
	Children bool
	// Keys say which fields a bulk import takes, and under what names.
	Keys Keys
}

var (
	sourceName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`)
	// special finds what a name cannot hold unescaped. A < could come to stand before the % of an escape.
	special = regexp.MustCompile(`[%#?<]|^\pZ|\pZ$`)

	errNotReference = errors.New(`this is not a reference: write SOURCE:PATH#FIELD, such as vault:secret/db#password, ` +
		`or put references in text as <% secret "SOURCE:PATH#FIELD" %>`)
)

// ParseReference parses a reference to one value.
func ParseReference(text string) (Reference, error) {
	ref, err := ParseBulk(text)
	if err == nil && (ref.Children || ref.Keys != Keys{}) {
		return Reference{}, errors.New("/*, and options such as prefix= and case=, are for several keys: use them in env-from or dataFrom")
	}
	return ref, err
}

// ParseBulk parses an entry of env-from or dataFrom, which may also rename keys and take a folder's children.
func ParseBulk(text string) (ref Reference, err error) {
	if len(text) > MaxReferenceLength {
		return ref, fmt.Errorf("a reference is at most %d bytes long", MaxReferenceLength)
	}
	source, rest, found := strings.Cut(strings.TrimSpace(text), ":")
	if !found || !sourceName.MatchString(source) || strings.HasPrefix(rest, "//") {
		return ref, errNotReference
	}
	if strings.Contains(rest, templateStart) {
		return ref, errors.New("a template cannot stand here: write a plain reference")
	}
	ref.Source = source
	rest, field, hasField := strings.Cut(rest, "#")
	path, options, hasOptions := strings.Cut(rest, "?")
	if err = ref.setPath(path); err == nil && hasOptions {
		err = ref.setOptions(options)
	}
	if err == nil && hasField {
		err = ref.setField(field)
	}
	if err != nil {
		return Reference{}, err
	}
	return ref, nil
}

func (r *Reference) setPath(text string) (err error) {
	if text == "*" {
		r.Children = true
		return nil
	}
	text, r.Children = strings.CutSuffix(text, "/*")
	if r.Path, err = decode("path", text); err != nil {
		return err
	}
	return CheckPath(r.Path)
}

// CheckPath refuses the spellings that could reach a secret under a name other than its own.
// Whether a path may start with "/" is the store's to say.
func CheckPath(path string) error {
	if !isText(path) {
		return errors.New("the path holds a control character or is not UTF-8: remove it")
	}
	if strings.Contains(path, "*") {
		return errors.New("the path holds a *, which can only be the whole last segment, in env-from or dataFrom")
	}
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		switch strings.TrimSpace(segment) {
		case "":
			return errors.New("the path has an empty segment: remove the doubled or trailing /")
		case ".", "..":
			return errors.New("the path holds . or .. as a segment: write the secret's own path")
		}
	}
	return nil
}

func (r *Reference) setField(text string) (err error) {
	switch {
	case strings.Contains(text, "?"):
		return errors.New("a ? after the # is ambiguous: put options first, as in PATH?optional=true#FIELD, or write %3F for a ? in the name")
	case strings.Contains(text, "#"):
		return errors.New("a second # is ambiguous: write %23 for a # in a name")
	}
	r.Field, err = decode("field", text)
	return err
}

func (r *Reference) setOptions(text string) error {
	seen, parameters := map[string]bool{}, url.Values{}
	for option := range strings.SplitSeq(text, "&") {
		name, encoded, _ := strings.Cut(option, "=")
		value, err := decode("option", encoded)
		switch {
		case !slices.Contains([]string{"version", "optional", "role"}, name) && !slices.Contains(keyOptions, name) && !engine.IsParameter(name):
			return fmt.Errorf("there is no option %.40q: use version, optional, role, %s or a parameter of a Vault engine, or write %%3F for a ? in a name",
				name, strings.Join(keyOptions, ", "))
		case seen[name] && name != "rename":
			return fmt.Errorf("the option %s is given twice: keep one", name)
		case err != nil:
			return fmt.Errorf("%s=: %w", name, err)
		case name == "version" && r.Children:
			return errors.New("each child of /* has versions of its own: remove version=")
		case name == "version":
			r.Version = value
		case name == "role":
			r.Role = value
		case engine.IsParameter(name):
			parameters.Set(name, value)
		case name == "optional" && (value == "true" || value == "false"):
			r.Optional = value == "true"
		case name == "optional":
			return errors.New("write optional=true or optional=false")
		default:
			if err := r.Keys.set(name, value); err != nil {
				return err
			}
		}
		seen[name] = true
	}
	r.Parameters = parameters.Encode()
	return nil
}

// decode undoes percent-escapes, exactly once.
func decode(part, text string) (string, error) {
	if text == "" {
		return "", fmt.Errorf("the %s is empty: fill it in", part)
	}
	if text != strings.TrimSpace(text) {
		return "", fmt.Errorf("a space around the %s is ambiguous: remove it, or write %%20 if the name has one", part)
	}
	decoded, err := url.PathUnescape(text)
	if err != nil {
		return "", fmt.Errorf("the %s has a %% that starts no escape: write %%25", part)
	}
	if !isText(decoded) {
		return "", fmt.Errorf("the %s holds a line break or control character, or is not UTF-8: write one reference on one line", part)
	}
	return decoded, nil
}

func escape(name string) string {
	if !strings.ContainsAny(name, "%#?<") && name == strings.TrimSpace(name) {
		return name
	}
	return special.ReplaceAllStringFunc(name, url.PathEscape)
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) }

// Secret is the reference without its field and options: the secret or folder that it reads.
func (r Reference) Secret() string {
	path := escape(r.Path)
	if r.Children {
		path = JoinPath(path, "*")
	}
	return r.Source + ":" + path
}

// Whole is the reference to all that one read gives: it has no field, and only the options that the store sees.
func (r Reference) Whole() Reference {
	r.Field, r.Optional, r.Keys = "", false, Keys{}
	return r
}

// String names what is read: the secret, the options that the store sees, and the field.
func (r Reference) String() string {
	text, separator := r.Secret(), "?"
	add := func(name, value string) {
		if value != "" {
			text, separator = text+separator+name+"="+strings.ReplaceAll(escape(value), "&", "%26"), "&"
		}
	}
	add("version", r.Version)
	add("role", r.Role)
	if r.Parameters != "" {
		parameters, _ := url.ParseQuery(r.Parameters) // setOptions encoded them.
		for _, name := range slices.Sorted(maps.Keys(parameters)) {
			add(name, parameters.Get(name))
		}
	}
	if r.Field != "" {
		text += "#" + escape(r.Field)
	}
	return text
}

// Child is the reference to one secret in the folder that r names.
func (r Reference) Child(name string) Reference {
	r.Path, r.Children = JoinPath(r.Path, name), false
	return r
}

// JoinPath is the path of name in folder, which is empty for the top of a store. It cleans nothing.
func JoinPath(folder, name string) string {
	if folder == "" {
		return name
	}
	return folder + "/" + name
}
