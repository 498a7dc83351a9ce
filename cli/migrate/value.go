package migrate

import (
	"cmp"
	"errors"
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
type value struct{ parts []part }

// A part is a pipeline, or text if it has none.
type part struct {
	text     string
	pipeline pipeline
}

func valueOf(p pipeline) *value {
	v := &value{}
	v.add(p)
	return v
}

func (v *value) addText(text string) {
	if last := len(v.parts) - 1; last >= 0 && v.parts[last].pipeline == "" {
		v.parts[last].text += text
	} else if text != "" {
		v.parts = append(v.parts, part{text: text})
	}
}

func (v *value) add(p pipeline) {
	if text, err := strconv.Unquote(string(p)); err == nil {
		v.addText(text)
	} else {
		v.parts = append(v.parts, part{pipeline: p})
	}
}

func (v *value) append(other *value) {
	for _, part := range other.parts {
		v.add(cmp.Or(part.pipeline, literal(part.text)))
	}
}

// literal returns the value's text, if that is all of it.
func (v *value) literal() (text string, isAll bool) {
	if len(v.parts) == 0 {
		return "", true
	}
	return v.parts[0].text, len(v.parts) == 1 && v.parts[0].pipeline == ""
}

// String is a plain reference where that says the same, and otherwise a template.
func (v *value) String() string {
	if text, isAll := v.literal(); isAll {
		return "<% " + string(literal(text)) + " %>"
	}
	if quoted, found := strings.CutPrefix(string(v.parts[0].pipeline), "secret "); found && len(v.parts) == 1 {
		if reference, err := strconv.Unquote(quoted); err == nil {
			return reference
		}
	}
	var whole strings.Builder
	for _, part := range v.parts {
		if whole.WriteString(strings.ReplaceAll(part.text, "<%", `<% "<%" %>`)); part.pipeline != "" {
			whole.WriteString("<% " + string(part.pipeline) + " %>")
		}
	}
	return whole.String()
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
	if ref.Children {
		c.grants = append(c.grants, grant{from, expr.JoinPath(ref.Path, "*")})
	} else {
		c.grants = append(c.grants, grant{from, ref.Path})
	}

	text, field, hasField := strings.Cut(ref.String(), "#")
	for _, option := range options {
		option = optionText.Replace(option)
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

// optionText escapes what would end an option, or be trimmed from it.
var optionText = strings.NewReplacer("%", "%25", "&", "%26", "#", "%23", "?", "%3F", "<", "%3C", " ", "%20")
