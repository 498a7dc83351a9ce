package expr

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/keyferry/keyferry/providers"
)

const (
	// MaxValueSize bounds a value, and every step on the way to it.
	MaxValueSize = providers.MaxSecretSize
	// MaxTemplateLength bounds the text of one template.
	MaxTemplateLength = 64 << 10
	// maxWork bounds the bytes that one Evaluator decodes, joins and passes through functions.
	maxWork = 64 * MaxValueSize
	// memberWork is what one field or JSON value costs beyond its bytes.
	memberWork = 256
	// stepWork is what one word or piece of text costs in each turn of a loop.
	stepWork = 128

	templateStart, templateEnd = "<%", "%>"
)

var (
	errTooLarge    = fmt.Errorf("the result is over the limit of %d bytes: split it into several values", MaxValueSize)
	errTooMuchWork = fmt.Errorf("the fields and templates take over %d bytes of work in all: use smaller secrets, or fewer or simpler templates", maxWork)
)

// A Value is a reference, or a template that holds references.
type Value struct {
	// References are all the references in the value. They are known before any is read.
	References []Reference
	// MayBeAbsent is set when an optional reference is used with no default and no condition to guard it.
	MayBeAbsent bool

	body statement
	// required are the places in References of all but the fallbacks of default.
	required  []int
	variables int
}

// An Evaluator computes the values of one pod or Secret, within one budget of work. It is for one goroutine.
type Evaluator struct {
	// Lookup returns what a reference selects, or nil if that is optional and missing.
	Lookup func(Reference) (*Document, error)
	// Tenant is whose work this is. One tenant's slow key derivation holds up only its own.
	Tenant string
	// Reserve, if set, is told of the work so far, and may refuse it. It must then refuse all that follows.
	Reserve func(work int) error

	// work is all that has been spent, and timeOnly the part of it that takes no memory.
	work, timeOnly int
	// current is the value being computed.
	current *frame
	// results spares the budget when several containers get one value.
	results  map[*Value]result
	patterns map[string]*pattern
}

type result struct {
	content providers.Bytes
	present bool
	err     error
}

// ParseValue parses a reference or, if text holds "<%", a template.
func ParseValue(text string) (*Value, error) {
	c := newCompiler()
	if !strings.Contains(text, templateStart) {
		only, err := c.reference(text)
		c.value.body = c.print(only)
		return c.value, err
	}
	if len(text) > MaxTemplateLength {
		return nil, fmt.Errorf("a template is at most %d bytes long", MaxTemplateLength)
	}
	tree, trees := parse.New("line"), map[string]*parse.Tree{}
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(text, templateStart, templateEnd, trees); err != nil {
		cause := strings.Replace(err.Error(), "template: line:", "line ", 1)
		return nil, fmt.Errorf(`the template does not parse (%s): write <%% secret "SOURCE:PATH#FIELD" %%>`, cause)
	}
	if len(trees) != 1 || trees["line"] != tree {
		return nil, errUnsupported
	}
	value := c.value
	var err error
	if value.body, err = c.block(tree.Root); err != nil {
		return nil, err
	}
	if len(value.References) == 0 {
		return nil, errors.New(`the template reads no secret: write <% secret "SOURCE:PATH#FIELD" %>, or set plain text without keyferry`)
	}
	return value, nil
}

// Evaluate returns the value's bytes. They are not present if an optional secret without a default is missing.
func (e *Evaluator) Evaluate(value *Value) (content providers.Bytes, present bool, err error) {
	known, found := e.results[value]
	if !found {
		known.content, known.present, known.err = e.evaluate(value)
		if e.results == nil {
			e.results = map[*Value]result{}
		}
		e.results[value] = known
	}
	return known.content, known.present, known.err
}

func (e *Evaluator) evaluate(value *Value) (content providers.Bytes, present bool, err error) {
	f := &frame{Evaluator: e, value: value, secrets: map[int]*Document{}, variables: make([]*Document, value.variables), output: providers.Bytes{}}
	e.current = f
	// Whether a secret must exist does not depend on what the others hold.
	for _, index := range value.required {
		if _, err := f.secret(index); err != nil {
			return nil, false, err
		}
	}
	if err := value.body(f); err != nil || f.absent {
		return nil, false, err
	}
	return f.output, true, nil
}

// A frame is the state of one value while it is computed.
type frame struct {
	*Evaluator
	value *Value
	// secrets has what each reference selects, by its place in References.
	secrets   map[int]*Document
	variables []*Document

	output providers.Bytes
	// charged is how much of the output has been paid for.
	charged int
	absent  bool
	// hashes counts the calls of bcrypt, so that each has a salt of its own.
	hashes int
}

func (f *frame) secret(index int) (document *Document, err error) {
	document, known := f.secrets[index]
	if !known {
		document, err = f.Lookup(f.value.References[index])
		f.secrets[index] = document
	}
	return document, err
}

// write adds to the output. An absent part does not end the work: it must not hide another part's failure.
func (f *frame) write(document *Document) error {
	if document == nil {
		f.absent = true
		return nil
	}
	piece, err := document.Bytes()
	size := len(f.output) + len(piece)
	switch {
	case err != nil || len(piece) == 0:
		return err
	case size > MaxValueSize:
		return errTooLarge
	case len(f.output) == 0:
		f.output = slices.Clip(piece) // A value of one piece is not copied.
		return nil
	}
	if err := f.spend(size - f.charged); err != nil {
		return err
	}
	f.output, f.charged = append(f.output, piece...), size
	return nil
}

func (e *Evaluator) spend(work int) error {
	if e.work += work; e.work > maxWork {
		return errTooMuchWork
	}
	if e.Reserve != nil {
		return e.Reserve(e.work - e.timeOnly)
	}
	return nil
}

func (e *Evaluator) spendTime(work int) error {
	e.timeOnly += work
	return e.spend(work)
}

var errUnsupported = errors.New("a template has no define, template, block or nil: write the text in place")
