package expr

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/keyferry/keyferry/providers"
)

// maxPointerDepth bounds a JSON Pointer, since each step decodes what is left.
const maxPointerDepth = 32

// A Document is a secret, or a part of one, from which fields can be picked. Decoded, it can take
// a hundred times the secret's memory, so it belongs to one Evaluator, which is charged for that.
type Document struct {
	evaluator *Evaluator
	form      form
	content   providers.Bytes
	fields    map[string]providers.Bytes
	// parent is the document of which this is a member, if it is one.
	parent *Document
	// decoded is kept, so that many references to one large secret cost no more than one.
	decoded *members
	// given is set once its content has been asked for.
	given bool
}

type form int

const (
	textForm form = iota
	// numeralForm is a number written in a template. It is text, except that zero is false.
	numeralForm
	// jsonForm is a number, boolean, list or object inside a JSON document.
	jsonForm
	// dataForm is a whole secret in one piece, which is JSON if it is an object or a list.
	dataForm
	// fieldsForm is a whole secret of named byte strings. Its content is made on demand.
	fieldsForm
)

type members struct {
	byName map[string]*Document
	// order and nulls are names. order is made on demand.
	order, nulls []string
	isList       bool
	err          error
}

// ErrNoFields is the error for content that is not an object.
var ErrNoFields = errors.New("it is not a JSON object, so it has no fields")

var pointerToken = strings.NewReplacer("~1", "/", "~0", "~")

// Open wraps what a store returned.
func (e *Evaluator) Open(secret providers.Secret) *Document {
	if secret.Fields != nil {
		return &Document{evaluator: e, form: fieldsForm, fields: secret.Fields}
	}
	return &Document{evaluator: e, form: dataForm, content: secret.Data}
}

func (e *Evaluator) text(content providers.Bytes) *Document {
	return &Document{evaluator: e, content: content}
}

// Bytes returns the content as stored. The caller must not change it.
func (d *Document) Bytes() (providers.Bytes, error) {
	d.given = true
	if d.form == fieldsForm && d.content == nil {
		content, err := fieldsAsJSON(d.fields)
		if err = cmp.Or(d.evaluator.spend(len(content)), err); err != nil {
			return nil, err
		}
		d.content = content
	}
	return d.content, nil
}

func (d *Document) isJSON() bool {
	return d.form == jsonForm || d.form == fieldsForm || d.form == dataForm && d.members().err == nil
}

// collection returns the members of an object or list, and nil for anything else, even text that holds JSON.
func (d *Document) collection() (*members, error) {
	if d.form == textForm || d.form == numeralForm || errors.Is(d.members().err, ErrNoFields) {
		return nil, nil //nolint:nilnil // Nil says that it is no collection.
	}
	return d.decoded, d.decoded.err
}

// names are an object's in sorted order, or the positions in a list.
func (m *members) names() []string {
	if m.order == nil {
		m.order = slices.SortedFunc(maps.Keys(m.byName), func(a, b string) int {
			if m.isList && len(a) != len(b) {
				return len(a) - len(b)
			}
			return strings.Compare(a, b)
		})
	}
	return m.order
}

// Fields returns the members of an object. A JSON null counts as absent.
func (d *Document) Fields() (map[string]*Document, error) {
	found := d.members()
	if found.isList {
		return nil, ErrNoFields
	}
	if err := cmp.Or(found.err, d.evaluator.spend(len(found.byName)*memberWork)); err != nil {
		return nil, err
	}
	return maps.Clone(found.byName), nil
}

// Select picks a literal key, or follows a JSON Pointer. The empty field is the whole document.
func (d *Document) Select(field string) (*Document, error) {
	if field == "" {
		return d, nil
	}
	if !strings.HasPrefix(field, "/") {
		return d.member(field)
	}
	if strings.Count(field, "/") > maxPointerDepth {
		return nil, fmt.Errorf("a JSON Pointer has at most %d steps", maxPointerDepth)
	}
	var err error
	for token := range strings.SplitSeq(field[1:], "/") {
		if d, err = d.member(pointerToken.Replace(token)); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (d *Document) member(name string) (*Document, error) {
	found := d.members()
	if errors.Is(found.err, ErrNoFields) {
		return nil, fmt.Errorf("cannot take the field %q: %w; remove the field to take the whole", name, found.err)
	}
	member, ok := found.byName[name]
	if !ok && found.err == nil {
		return nil, providers.Errorf(providers.NotFound, "the secret has no field %q: check its spelling, or add ?optional=true", name)
	}
	return member, found.err
}

func (d *Document) members() *members {
	if d.decoded == nil {
		d.decoded = &members{byName: map[string]*Document{}}
		d.decoded.err = d.decode(d.decoded)
		for _, member := range d.decoded.byName {
			member.parent = d
		}
	}
	return d.decoded
}

func (d *Document) decode(into *members) (err error) {
	if err := d.evaluator.spend(len(d.content) + len(d.fields)*memberWork); err != nil {
		return err
	}
	if d.form == fieldsForm {
		for name, content := range d.fields {
			into.byName[name] = d.evaluator.text(content)
		}
		return nil
	}
	if err := d.evaluator.spend(countMembers(d.content) * memberWork); err != nil {
		return err
	}
	var raw map[string]json.RawMessage
	if raw, into.isList, err = splitJSON(d.content); err != nil {
		return err
	}
	for name, value := range raw {
		var unquoted string
		switch {
		case value[0] == 'n':
			into.nulls = append(into.nulls, name)
		case value[0] != '"':
			into.byName[name] = &Document{evaluator: d.evaluator, form: jsonForm, content: providers.Bytes(value)}
		case json.Unmarshal(value, &unquoted) == nil:
			into.byName[name] = d.evaluator.text(providers.Bytes(unquoted))
		default:
			return ErrNoFields
		}
	}
	return nil
}

// countMembers lets an object or list be paid for before it takes memory. Anything else, or an empty one, counts as one.
func countMembers(content []byte) (count int) {
	content = bytes.TrimSpace(content)
	depth, quoted := 0, false
	for i := 0; i < len(content); i++ {
		switch char := content[i]; {
		case char == '\\':
			i++
		case quoted || char == '"':
			quoted = quoted != (char == '"')
		case char == '{' || char == '[':
			depth++
		case char == '}' || char == ']':
			depth--
		case char == ',' && depth == 1:
			count++
		}
		if depth == 0 {
			break
		}
	}
	return count + 1
}

// splitJSON drops the decoder's errors, which quote their input.
func splitJSON(content []byte) (raw map[string]json.RawMessage, isList bool, err error) {
	content = bytes.TrimSpace(content)
	var items []json.RawMessage
	switch {
	case !utf8.Valid(content):
	case bytes.HasPrefix(content, []byte("{")) && json.Unmarshal(content, &raw) == nil:
		return raw, false, nil
	case bytes.HasPrefix(content, []byte("[")) && json.Unmarshal(content, &items) == nil:
		raw = make(map[string]json.RawMessage, len(items))
		for i, item := range items {
			raw[strconv.Itoa(i)] = item
		}
		return raw, true, nil
	}
	return nil, false, ErrNoFields
}

func fieldsAsJSON(fields map[string]providers.Bytes) (providers.Bytes, error) {
	texts := make(map[string]string, len(fields))
	for name, content := range fields {
		if !utf8.Valid(content) {
			return nil, fmt.Errorf("the field %q is binary, so the whole secret has no JSON form: name one field after a #", name)
		}
		texts[name] = string(content)
	}
	return encodeJSON(texts)
}

func encodeJSON[T string | map[string]string](value T) (providers.Bytes, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
