package expr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/providers"
)

// Keys are the options of an entry of env-from or dataFrom. They apply in the order of the fields here.
type Keys struct {
	// NullIsEmpty takes a JSON null as an empty value, where it would be absent.
	NullIsEmpty bool
	// Only and Except are regular expressions for a whole name.
	Only, Except string
	// Renames has a line PATTERN->NEW for each rename. Text, unlike a slice, keeps a Reference comparable.
	Renames              string
	Case, Escape, Prefix string
}

const (
	arrow = "->"
	// maxNameLength is over the limits of a variable and of a Secret's key, whose errors say more.
	maxNameLength = 4096
)

var (
	keyOptions = []string{"only", "except", "rename", "case", "escape", "prefix", "null"}

	notInKey      = regexp.MustCompile(`[^A-Za-z0-9_.-]`)
	notInVariable = regexp.MustCompile(`[^A-Za-z0-9_]`)

	cases = map[string]func(string) string{
		"upper": strings.ToUpper,
		"lower": strings.ToLower,
		"env":   func(name string) string { return strings.ToUpper(notInVariable.ReplaceAllString(name, "_")) },
	}
	escapes = map[string]func(string) string{
		"underscore": func(string) string { return "_" },
		"unicode":    func(char string) string { return fmt.Sprintf("_U%04x_", []rune(char)[0]) },
	}
)

func (k *Keys) set(option, value string) error {
	switch option {
	case "only":
		k.Only = value
		return checkFilter(option, value)
	case "except":
		k.Except = value
		return checkFilter(option, value)
	case "rename":
		k.Renames += value + "\n"
		old, _, found := cutRename(value)
		if _, ok := patternSize(old); !ok || !found {
			return errors.New("write rename=PATTERN->NEW" + patternRules)
		}
	case "case":
		if k.Case = value; cases[value] == nil {
			return errors.New("write case=upper, case=lower or case=env")
		}
	case "escape":
		if k.Escape = value; escapes[value] == nil {
			return errors.New("write escape=underscore or escape=unicode")
		}
	case "null":
		if k.NullIsEmpty = value == "empty"; !k.NullIsEmpty {
			return errors.New("write null=empty")
		}
	default:
		k.Prefix = value
	}
	return nil
}

func checkFilter(option, text string) error {
	_, alone := patternSize(text)
	if _, ok := patternSize(whole(text)); !ok || !alone {
		return fmt.Errorf("write %s=PATTERN%s", option, patternRules)
	}
	return nil
}

func whole(pattern string) string { return `^(?s:` + pattern + `)$` }

func cutRename(rename string) (old, replacement string, found bool) {
	at := strings.LastIndex(rename, arrow)
	if at <= 0 {
		return "", "", false
	}
	return rename[:at], rename[at+len(arrow):], true
}

// KeyFix says how an entry of dataFrom can deal with a name that a Secret cannot have.
func KeyFix(name string) string {
	if notInKey.MatchString(name) {
		return "add the option escape=underscore to the reference, which writes _ for each other character, or use rename= or except="
	}
	return "add the option rename=PATTERN->NEW to the reference, or drop the field with except=PATTERN"
}

// A Field is one key of a bulk import.
type Field struct {
	Name    string
	Content providers.Bytes
}

// Import returns the fields that keys take, under their new names, which may repeat.
// A document without fields is one itself, if it has a name of its own.
func (d *Document) Import(keys Keys, ownName string) ([]Field, error) {
	fields, err := d.Fields()
	switch {
	case errors.Is(err, ErrNoFields) && ownName != "":
		fields = map[string]*Document{ownName: d}
	case err != nil:
		return nil, err
	case keys.NullIsEmpty:
		if err := d.evaluator.spend(len(d.decoded.nulls) * memberWork); err != nil {
			return nil, err
		}
		for _, name := range d.decoded.nulls {
			fields[name] = d.evaluator.text(providers.Bytes{})
		}
	}
	imported := make([]Field, 0, len(fields))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if taken, err := keys.takes(d.evaluator, name); err != nil {
			return nil, err
		} else if !taken {
			continue
		}
		renamed, nameErr := keys.rename(d.evaluator, name)
		content, err := fields[name].Bytes()
		if err = cmp.Or(nameErr, err); err != nil {
			return nil, err
		}
		imported = append(imported, Field{renamed, content})
	}
	return imported, nil
}

func (k Keys) takes(e *Evaluator, name string) (bool, error) {
	if k.Only != "" {
		if bounds, err := e.find(whole(k.Only), name); bounds == nil {
			return false, err
		}
	}
	if k.Except == "" {
		return true, nil
	}
	bounds, err := e.find(whole(k.Except), name)
	return bounds == nil, err
}

func (k Keys) rename(e *Evaluator, field string) (name string, err error) {
	name = field
	for line := range strings.Lines(k.Renames) {
		old, replacement, _ := cutRename(strings.TrimSuffix(line, "\n"))
		if name, err = e.replaceMatches(old, name, replacement); err != nil {
			return "", err
		}
	}
	if k.Renames != "" && (k.Prefix+name == "" || len(name) > maxNameLength) {
		return "", fmt.Errorf("rename= leaves the field %.100q with no name, or one far too long: change it, or drop the field with except=", field)
	}
	if k.Case == "env" || k.Escape != "" {
		if err := e.spend(len(name) * len("_U0000_")); err != nil {
			return "", err
		}
	}
	if k.Case != "" {
		name = cases[k.Case](name)
	}
	if k.Escape != "" {
		name = notInKey.ReplaceAllStringFunc(name, escapes[k.Escape])
	}
	return k.Prefix + name, nil
}
