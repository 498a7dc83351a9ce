package expr

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"github.com/keyferry/keyferry/providers"
)

// errBareReference keeps a reference whose "secret" was forgotten from becoming the password.
var errBareReference = errors.New(`a quoted reference would be used as text: write (secret "SOURCE:PATH#FIELD"), or build such text with printf`)

// A compiler makes a Value of a parse tree. Walking the tree here, not in text/template,
// is what charges every step, leaves out the built-ins and keeps values out of errors.
type compiler struct {
	value *Value
	// scope has the variables, the innermost last, and visible those that no other hides. The dot is one of them.
	scope    []*variable
	visible  map[string]*variable
	optional map[Reference]*presence
	// nodes counts what has been compiled, which gives the cost of a loop's body.
	nodes      int
	inFallback bool
}

func newCompiler() *compiler {
	return &compiler{value: &Value{}, visible: map[string]*variable{}, optional: map[Reference]*presence{}}
}

// A presence says whether a variable or an optional secret may be absent at the place being compiled.
type presence struct{ mayBeAbsent bool }

// A step yields a document, or nil for an optional secret that is missing.
type step func(*frame) (*Document, error)

type expression struct {
	run         step
	mayBeAbsent bool
	// proves are present whenever the result is true.
	proves []*presence
}

// maxProofs keeps a long pipeline from taking quadratic time.
const maxProofs = 32

func reading(of *presence, run step) expression {
	if !of.mayBeAbsent {
		return expression{run: run}
	}
	return expression{run, true, []*presence{of}}
}

// needing is an expression that is absent or false if any of its arguments is absent.
func needing(arguments []expression, run step) expression {
	result := expression{run: run}
	for _, argument := range arguments {
		result.mayBeAbsent = result.mayBeAbsent || argument.mayBeAbsent
		result.proves = append(result.proves, argument.proves[:min(len(argument.proves), maxProofs-len(result.proves))]...)
	}
	return result
}

func (c *compiler) expression(node parse.Node) (expression, error) {
	c.nodes++
	switch node := node.(type) {
	case *parse.StringNode:
		if ref, err := ParseReference(node.Text); err == nil && ref.Field != "" {
			return expression{}, errBareReference
		}
		return constant(textForm, node.Text), nil
	case *parse.NumberNode:
		if strings.HasPrefix(node.Text, "'") {
			return expression{}, errors.New("text in a template goes in double quotes: replace the single ones")
		}
		return constant(numeralForm, node.Text), nil
	case *parse.BoolNode:
		return constant(jsonForm, strconv.FormatBool(node.True)), nil
	case *parse.DotNode:
		return c.variable(dot, nil)
	case *parse.FieldNode:
		return c.variable(dot, node.Ident)
	case *parse.VariableNode:
		return c.variable(node.Ident[0], node.Ident[1:])
	case *parse.ChainNode:
		object, err := c.expression(node.Node)
		return fieldOf(object, node.Field), err
	case *parse.PipeNode:
		if len(node.Decl) > 0 {
			return expression{}, errors.New("a variable cannot be set in parentheses: set it in a step of its own")
		}
		return c.pipeline(node.Cmds)
	case *parse.IdentifierNode:
		if node.Ident == "list" || node.Ident == "dict" {
			return c.call(node.Ident, nil)
		}
		return expression{}, fmt.Errorf("put the call of %.40s in parentheses, or quote it if it is text", node.Ident)
	default:
		return expression{}, errUnsupported
	}
}

func (c *compiler) pipeline(commands []*parse.CommandNode) (expression, error) {
	// "a | f b" is "f b (a)".
	last := len(commands) - 1
	words := commands[last].Args
	if last > 0 {
		words = append(slices.Clone(words), &parse.PipeNode{Cmds: commands[:last]})
	}
	if name, ok := words[0].(*parse.IdentifierNode); ok {
		return c.call(name.Ident, words[1:])
	}
	if literal, ok := firstLiteral(words); ok {
		if _, err := ParseReference(literal); err == nil {
			return expression{}, errBareReference
		}
	}
	if len(words) == 1 {
		return c.expression(words[0])
	}
	return expression{}, errors.New("only a function takes arguments: start the step with its name")
}

func constant(kind form, content string) expression {
	encoded := providers.Bytes(content)
	return expression{run: func(f *frame) (*Document, error) {
		return &Document{evaluator: f.Evaluator, form: kind, content: encoded}, nil
	}}
}

func (c *compiler) reference(text string) (expression, error) {
	ref, err := ParseReference(text)
	if err != nil {
		return expression{}, err
	}
	index := len(c.value.References)
	c.value.References = append(c.value.References, ref)
	if !c.inFallback {
		c.value.required = append(c.value.required, index)
	}
	run := func(f *frame) (*Document, error) { return f.secret(index) }
	if !ref.Optional {
		return expression{run: run}, nil
	}
	if c.optional[ref] == nil {
		c.optional[ref] = &presence{mayBeAbsent: true}
	}
	return reading(c.optional[ref], run), nil
}

func fieldOf(object expression, names []string) expression {
	if len(names) == 0 {
		return object
	}
	return needing([]expression{object}, func(f *frame) (*Document, error) {
		document, err := object.run(f)
		for _, name := range names {
			if document == nil || err != nil {
				break
			}
			if document, err = document.field(name); err != nil {
				err = fmt.Errorf(".%.100s: %w", name, err)
			}
		}
		return document, err
	})
}

func (c *compiler) call(name string, nodes []parse.Node) (expression, error) {
	c.nodes++
	if name == "secret" {
		if literal, ok := firstLiteral(nodes); ok && len(nodes) == 1 {
			return c.reference(literal)
		}
		return expression{}, errors.New(`secret takes one quoted reference, as in secret "vault:secret/db#password"`)
	}
	called, known := functions[name]
	if !known {
		return expression{}, fmt.Errorf("there is no function %.40q: use secret, %s",
			name, strings.Join(slices.Sorted(maps.Keys(functions)), ", "))
	}
	if !called.accepts(nodes) {
		return expression{}, fmt.Errorf("wrong arguments for %s: write %s", name, called.usage)
	}
	arguments, outer := make([]expression, len(nodes)), c.inFallback
	for i, node := range nodes {
		var err error
		c.inFallback = outer || name == "default" && i == 0
		if arguments[i], err = c.expression(node); err != nil {
			return expression{}, err
		}
	}
	c.inFallback = outer
	if called.run == nil {
		return logic(name, arguments), nil
	}
	return needing(arguments, func(f *frame) (*Document, error) {
		documents, err := f.all(arguments)
		if err != nil || slices.Contains(documents, nil) {
			return nil, err
		}
		result, err := called.run(f.Evaluator, documents)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return result, nil
	}), nil
}

func (f *frame) all(arguments []expression) (documents []*Document, err error) {
	documents = make([]*Document, len(arguments))
	for i, argument := range arguments {
		if documents[i], err = argument.run(f); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

func firstLiteral(nodes []parse.Node) (string, bool) {
	if len(nodes) > 0 {
		switch node := nodes[0].(type) {
		case *parse.StringNode:
			return node.Text, true
		case *parse.NumberNode:
			return node.Text, true
		}
	}
	return "", false
}
