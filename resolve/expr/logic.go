package expr

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/keyferry/keyferry/providers"
)

// logic compiles the functions that can take an absent argument, or that leave some uncomputed.
func logic(name string, arguments []expression) expression {
	switch name {
	case "default":
		return expression{run: orDefault(arguments[0].run, arguments[1].run), mayBeAbsent: arguments[0].mayBeAbsent}
	case "required":
		return expression{run: orDefault(refusal(arguments[0]), arguments[1].run)}
	case "and":
		return needing(arguments, firstThatIs(false, arguments))
	case "coalesce":
		return expression{run: firstThatIs(true, append(arguments, constant(textForm, "")))}
	case "or":
		return expression{run: firstThatIs(true, arguments), mayBeAbsent: arguments[len(arguments)-1].mayBeAbsent}
	case "ternary":
		return expression{run: ternary(arguments), mayBeAbsent: arguments[0].mayBeAbsent || arguments[1].mayBeAbsent}
	case "eq", "ne":
		return expression{run: equality(name == "eq", arguments)}
	default: // not, empty
		return expression{run: func(f *frame) (*Document, error) {
			_, isTrue, err := f.test(arguments[0])
			return f.boolean(!isTrue), err
		}}
	}
}

func (e *Evaluator) boolean(value bool) *Document {
	return &Document{evaluator: e, form: jsonForm, content: providers.Bytes(strconv.FormatBool(value))}
}

func (f *frame) test(condition expression) (document *Document, isTrue bool, err error) {
	if document, err = condition.run(f); document == nil || err != nil {
		return nil, false, err
	}
	isTrue, err = document.isTrue()
	return document, isTrue, err
}

// isTrue is as in Helm: false, zero, and empty text, lists and objects are false.
func (d *Document) isTrue() (bool, error) {
	found, err := d.collection()
	switch {
	case found != nil:
		return len(found.byName) > 0, err
	case d.form != jsonForm && d.form != numeralForm:
		return len(d.content) > 0, nil
	case string(d.content) == "false":
		return false, nil
	}
	if err := d.evaluator.spend(len(d.content)); err != nil {
		return false, err
	}
	// A number is zero if no other digit comes before its exponent.
	rest := bytes.TrimLeft(d.content, "+-0.")
	return len(rest) > 0 && rest[0] != 'e' && rest[0] != 'E', nil
}

func orDefault(fallback, preferred step) step {
	return func(f *frame) (*Document, error) {
		document, err := preferred(f)
		if err != nil {
			return nil, err
		}
		if document != nil {
			if content, err := document.Bytes(); err != nil || len(content) > 0 {
				return document, err
			}
		}
		return fallback(f)
	}
}

// refusal quotes its message, which is the template's own text.
func refusal(message expression) step {
	return func(f *frame) (*Document, error) {
		document, err := message.run(f)
		if err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("required: %.200q", string(document.content))
	}
}

// firstThatIs yields the first argument of the wanted truth, or else the last.
func firstThatIs(wanted bool, arguments []expression) step {
	last := len(arguments) - 1
	return func(f *frame) (*Document, error) {
		for _, argument := range arguments[:last] {
			if document, isTrue, err := f.test(argument); err != nil || isTrue == wanted {
				return document, err
			}
		}
		return arguments[last].run(f)
	}
}

func ternary(arguments []expression) step {
	return func(f *frame) (*Document, error) {
		_, isTrue, err := f.test(arguments[2])
		switch {
		case err != nil:
			return nil, err
		case isTrue:
			return arguments[0].run(f)
		}
		return arguments[1].run(f)
	}
}

// equality compares text, since many stores have no other type. What is absent equals nothing.
func equality(wanted bool, arguments []expression) step {
	return func(f *frame) (*Document, error) {
		documents, err := f.all(arguments)
		if err != nil || documents[0] == nil {
			return f.boolean(!wanted), err
		}
		texts, err := f.texts(slices.DeleteFunc(documents, func(d *Document) bool { return d == nil }))
		if err != nil {
			return nil, err
		}
		return f.boolean(slices.Contains(texts[1:], texts[0]) == wanted), nil
	}
}
