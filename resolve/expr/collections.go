package expr

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/keyferry/keyferry/providers"
)

// These name no field, since the name that a template asks for may be a secret's value.
var (
	errNoMembers = errors.New("the value is not a JSON object or list: check the reference's field, and the order of the arguments")
	errNotList   = errors.New("the value is not a list: check the reference's field, and the order of the arguments")
	errNoMember  = providers.Errorf(providers.NotFound, `there is no such field or item: check its spelling, or write (get OBJECT "NAME") or hasKey for one that may be missing`)
)

// A MissingError is for a field that a template asks of a document.
type MissingError struct{ from *Document }

func (MissingError) Error() string { return errNoMember.Error() }

func (MissingError) Unwrap() error { return errNoMember }

// Whole is the outermost document that lacks the field.
func (m MissingError) Whole() *Document {
	whole := m.from
	for whole.parent != nil {
		whole = whole.parent
	}
	return whole
}

// contents are the members of an object or list, or of text that holds one.
func (d *Document) contents() (*members, error) {
	found := d.members()
	if errors.Is(found.err, ErrNoFields) {
		return nil, errNoMembers
	}
	return found, found.err
}

func (d *Document) field(name string) (*Document, error) {
	found, err := d.contents()
	if err = cmp.Or(err, d.evaluator.spend(stepWork+len(name))); err != nil {
		return nil, err
	}
	if found.byName[name] == nil {
		return nil, MissingError{d}
	}
	return found.byName[name], nil
}

func (d *Document) items() ([]*Document, error) {
	found, err := d.contents()
	if err != nil {
		return nil, err
	}
	if !found.isList {
		return nil, errNotList
	}
	if err := d.evaluator.spend(len(found.byName) * stepWork); err != nil {
		return nil, err
	}
	items := make([]*Document, len(found.byName))
	for i, name := range found.names() {
		items[i] = found.byName[name]
	}
	return items, nil
}

func (d *Document) itemTexts() ([]string, error) {
	items, err := d.items()
	if err != nil {
		return nil, err
	}
	return d.evaluator.texts(items)
}

// list writes JSON, so that what a template builds is bounded as any value is.
func (e *Evaluator) list(items []*Document) (*Document, error) {
	out := []byte("[")
	for i, item := range items {
		var err error
		if i > 0 {
			out = append(out, ',')
		}
		if out, err = e.appendJSON(out, item); err != nil {
			return nil, err
		}
	}
	return e.made(jsonForm, append(out, ']'))
}

func (e *Evaluator) object(fields map[string]*Document) (*Document, error) {
	out := []byte("{")
	for i, name := range slices.Sorted(maps.Keys(fields)) {
		var err error
		if i > 0 {
			out = append(out, ',')
		}
		if out, err = e.appendJSON(out, e.text(providers.Bytes(name))); err != nil {
			return nil, err
		}
		if out, err = e.appendJSON(append(out, ':'), fields[name]); err != nil {
			return nil, err
		}
	}
	return e.made(jsonForm, append(out, '}'))
}

func (e *Evaluator) appendJSON(out []byte, document *Document) ([]byte, error) {
	content, err := document.Bytes()
	if err = cmp.Or(err, e.spend(memberWork+len(content))); err != nil {
		return nil, err
	}
	switch {
	case len(out)+len(content) > MaxValueSize:
		return nil, errTooLarge
	case document.isJSON() || document.form == numeralForm && json.Valid(content):
	case !utf8.Valid(content):
		return nil, errBinary
	default:
		content, err = encodeJSON(string(content))
	}
	return append(out, content...), err
}

func (e *Evaluator) textList(texts []string) (*Document, error) {
	items := make([]*Document, len(texts))
	for i, text := range texts {
		items[i] = e.text(providers.Bytes(text))
	}
	return e.list(items)
}

func index(e *Evaluator, arguments []*Document) (*Document, error) {
	names, err := e.texts(arguments[1:])
	document := arguments[0]
	for i := 0; i < len(names) && err == nil; i++ {
		document, err = document.field(names[i])
	}
	return document, err
}

func get(e *Evaluator, arguments []*Document) (*Document, error) {
	document, err := index(e, arguments)
	if errors.Is(err, errNoMember) {
		return e.text(nil), nil
	}
	return document, err
}

func hasKey(e *Evaluator, arguments []*Document) (*Document, error) {
	_, err := index(e, arguments)
	if errors.Is(err, errNoMember) {
		return e.boolean(false), nil
	}
	return e.boolean(true), err
}

func length(e *Evaluator, arguments []*Document) (*Document, error) {
	found, err := arguments[0].collection()
	if err != nil {
		return nil, err
	}
	count := len(arguments[0].content)
	if found != nil {
		count = len(found.byName)
	}
	return e.made(jsonForm, providers.Bytes(strconv.Itoa(count)))
}

// namedFields is Fields, with the cost of sorting and hashing their names.
func (d *Document) namedFields() (map[string]*Document, error) {
	fields, err := d.Fields()
	size := 0
	for name := range fields {
		size += len(name)
	}
	return fields, cmp.Or(err, d.evaluator.spend(size))
}

func keys(e *Evaluator, arguments []*Document) (*Document, error) {
	fields, err := arguments[0].namedFields()
	if err != nil {
		return nil, err
	}
	return e.textList(slices.Sorted(maps.Keys(fields)))
}

func dict(e *Evaluator, arguments []*Document) (*Document, error) {
	fields := map[string]*Document{}
	for pair := range slices.Chunk(arguments, 2) {
		if err := e.spend(len(pair[0].content)); err != nil {
			return nil, err
		}
		fields[string(pair[0].content)] = pair[1]
	}
	return e.object(fields)
}

// filter makes pick, which keeps the named fields, and omit.
func filter(keepNamed bool) runner {
	return func(e *Evaluator, arguments []*Document) (*Document, error) {
		fields, err := arguments[0].namedFields()
		names, namesErr := e.texts(arguments[1:])
		if err = cmp.Or(err, namesErr); err != nil {
			return nil, err
		}
		named := make(map[string]bool, len(names))
		for _, name := range names {
			named[name] = true
		}
		maps.DeleteFunc(fields, func(name string, _ *Document) bool { return named[name] != keepNamed })
		return e.object(fields)
	}
}

// merge takes each field from the first object in which it is true, or else from the last that has it. Objects in it are merged too.
func merge(e *Evaluator, arguments []*Document) (*Document, error) {
	merged := map[string]*Document{}
	for _, argument := range arguments {
		fields, err := argument.namedFields()
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if merged[name], err = e.mergeField(merged[name], fields[name]); err != nil {
				return nil, err
			}
		}
	}
	return e.object(merged)
}

func (e *Evaluator) mergeField(earlier, later *Document) (*Document, error) {
	isObject := func(d *Document) bool { return d.form == jsonForm && d.content[0] == '{' }
	switch {
	case earlier == nil:
		return later, nil
	case isObject(earlier) && isObject(later):
		return merge(e, []*Document{earlier, later})
	}
	if isTrue, err := earlier.isTrue(); isTrue || err != nil {
		return earlier, err
	}
	return later, nil
}

func appendItem(e *Evaluator, arguments []*Document) (*Document, error) {
	items, err := arguments[0].items()
	if err != nil {
		return nil, err
	}
	return e.list(append(items, arguments[1]))
}

// end makes first and last, from the position that each takes in a list of a given length.
func end(position func(length int) int) runner {
	return func(_ *Evaluator, arguments []*Document) (*Document, error) {
		items, err := arguments[0].items()
		if len(items) == 0 {
			return nil, cmp.Or(err, errors.New("the list is empty: test it with if"))
		}
		return items[position(len(items))], nil
	}
}

var (
	first = end(func(int) int { return 0 })
	last  = end(func(length int) int { return length - 1 })
)

func has(e *Evaluator, arguments []*Document) (*Document, error) {
	wanted, err := e.texts(arguments[:1])
	texts, listErr := arguments[1].itemTexts()
	if err = cmp.Or(err, listErr); err != nil {
		return nil, err
	}
	return e.boolean(slices.Contains(texts, wanted[0])), nil
}

func join(e *Evaluator, arguments []*Document) (*Document, error) {
	separator, err := e.texts(arguments[:1])
	texts, listErr := arguments[1].itemTexts()
	if err = cmp.Or(err, listErr); err != nil {
		return nil, err
	}
	if (len(texts)-1)*len(separator[0]) > MaxValueSize {
		return nil, errTooLarge
	}
	return e.made(textForm, providers.Bytes(strings.Join(texts, separator[0])))
}

func sortAlpha(e *Evaluator, arguments []*Document) (*Document, error) {
	texts, err := arguments[0].itemTexts()
	if err != nil {
		return nil, err
	}
	slices.Sort(texts)
	return e.textList(texts)
}

func splitList(e *Evaluator, arguments []*Document) (*Document, error) {
	texts, err := e.texts(arguments)
	if err != nil {
		return nil, err
	}
	if err := e.spend(strings.Count(texts[1], texts[0]) * stepWork); err != nil {
		return nil, err
	}
	return e.textList(strings.Split(texts[1], texts[0]))
}

// fromJSON gives text the type that it has as JSON.
func fromJSON(e *Evaluator, arguments []*Document) (*Document, error) {
	content, err := arguments[0].Bytes()
	if err = cmp.Or(err, e.spend(len(content))); err != nil {
		return nil, err
	}
	content = bytes.TrimSpace(content)
	var text string
	switch {
	case !utf8.Valid(content) || !json.Valid(content) || content[0] == 'n':
		return nil, errors.New("the value is not JSON, or is null: fix it in the store, or remove fromJson")
	case json.Unmarshal(content, &text) == nil:
		return e.made(textForm, providers.Bytes(text))
	}
	return e.made(jsonForm, content)
}
