package expr

import (
	"errors"
	"fmt"
	"slices"
	"text/template/parse"

	"github.com/keyferry/keyferry/providers"
)

// A statement writes to the output or sets a variable.
type statement func(*frame) error

// dot is the name of the variable that with and range set.
const dot = "."

type variable struct {
	presence
	name  string
	slot  int
	hides *variable
}

// These end a turn of the nearest loop. The parser allows them nowhere else.
var (
	errBreak    = errors.New("break")
	errContinue = errors.New("continue")
)

// block compiles a list, which may be nil. Its variables end with it.
func (c *compiler) block(list *parse.ListNode) (statement, error) {
	defer c.leave(len(c.scope))
	var statements []statement
	if list != nil {
		for _, node := range list.Nodes {
			compiled, err := c.statement(node)
			if err != nil {
				return nil, err
			}
			statements = append(statements, compiled)
		}
	}
	return func(f *frame) error {
		for _, next := range statements {
			if err := next(f); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

func (c *compiler) leave(depth int) {
	for _, ended := range slices.Backward(c.scope[depth:]) {
		c.visible[ended.name] = ended.hides
	}
	c.scope = c.scope[:depth]
}

func (c *compiler) statement(node parse.Node) (statement, error) {
	c.nodes++
	switch node := node.(type) {
	case *parse.TextNode:
		return c.print(constant(textForm, string(node.Text))), nil
	case *parse.ActionNode:
		result, set, err := c.assignment(node.Pipe)
		if len(set) == 0 {
			return c.print(result), err
		}
		return func(f *frame) error { _, err := result.run(f); return err }, err
	case *parse.IfNode:
		return c.branch(&node.BranchNode)
	case *parse.WithNode:
		return c.branch(&node.BranchNode)
	case *parse.RangeNode:
		return c.branch(&node.BranchNode)
	case *parse.BreakNode:
		return func(*frame) error { return errBreak }, nil
	case *parse.ContinueNode:
		return func(*frame) error { return errContinue }, nil
	default:
		return nil, errUnsupported
	}
}

func (c *compiler) print(result expression) statement {
	c.value.MayBeAbsent = c.value.MayBeAbsent || result.mayBeAbsent
	return func(f *frame) error {
		document, err := result.run(f)
		if err != nil {
			return err
		}
		return f.write(document)
	}
}

func (c *compiler) declare(name string, mayBeAbsent bool) *variable {
	declared := &variable{presence{mayBeAbsent}, name, c.value.variables, c.visible[name]}
	c.value.variables++
	c.scope, c.visible[name] = append(c.scope, declared), declared
	return declared
}

func (c *compiler) find(name string) (*variable, error) {
	if found := c.visible[name]; found != nil {
		return found, nil
	}
	if name == dot || name == "$" {
		return nil, errors.New(`a dot has a value only inside with or range, and a lone $ has none: write <% with secret "SOURCE:PATH" %><% .FIELD %><% end %>`)
	}
	return nil, fmt.Errorf("there is no variable %.40s here: declare it first, with :=", name)
}

func (c *compiler) variable(name string, fields []string) (expression, error) {
	found, err := c.find(name)
	if err != nil {
		return expression{}, err
	}
	return fieldOf(reading(&found.presence, func(f *frame) (*Document, error) { return f.variables[found.slot], nil }), fields), nil
}

// assignment compiles a pipeline that also sets the variables before its := or =, if it has any.
func (c *compiler) assignment(pipe *parse.PipeNode) (result expression, set []*variable, err error) {
	source, err := c.pipeline(pipe.Cmds)
	if err != nil || len(pipe.Decl) == 0 {
		return source, nil, err
	}
	for _, node := range pipe.Decl {
		name := node.Ident[0]
		if !pipe.IsAssign {
			c.declare(name, source.mayBeAbsent)
		}
		target, err := c.find(name)
		if err != nil {
			return expression{}, nil, err
		}
		// In a loop, uses that are already compiled would see it.
		if source.mayBeAbsent && !target.mayBeAbsent {
			return expression{}, nil, fmt.Errorf("%.40s has a value here, and an optional secret may have none: give the secret a default, or set the variable inside with", name)
		}
		set = append(set, target)
	}
	result = source
	result.run = func(f *frame) (*Document, error) {
		document, err := source.run(f)
		for _, target := range set {
			f.variables[target.slot] = document
		}
		return document, err
	}
	if pipe.IsAssign {
		result.proves = nil // They may be about the old value.
	}
	for _, target := range set {
		if target.mayBeAbsent {
			result.proves = append(slices.Clip(result.proves), &target.presence)
		}
	}
	return result, set, nil
}

// A branch is an if, a with or a range.
type branch struct {
	subject         expression
	set             []*variable
	dot             *variable
	body, otherwise statement
	// turnWork is the cost of the body's words, whichever of them run.
	turnWork int
}

func (c *compiler) branch(node *parse.BranchNode) (_ statement, err error) {
	defer c.leave(len(c.scope))
	var b branch
	if b.subject, b.set, err = c.assignment(node.Pipe); err != nil {
		return nil, err
	}
	depth, before := len(c.scope), c.nodes
	if node.NodeType != parse.NodeIf {
		b.dot = c.declare(dot, false)
	}
	assume := func(mayBeAbsent bool) {
		for _, proved := range b.subject.proves {
			proved.mayBeAbsent = mayBeAbsent
		}
	}
	assume(false)
	if b.body, err = c.block(node.List); err != nil {
		return nil, err
	}
	assume(true)
	b.turnWork = (1 + c.nodes - before) * stepWork
	c.leave(depth)
	if b.otherwise, err = c.block(node.ElseList); node.NodeType == parse.NodeRange {
		return b.loop, err
	}
	return b.choose, err
}

func (b *branch) choose(f *frame) error {
	document, isTrue, err := f.test(b.subject)
	switch {
	case err != nil:
		return err
	case !isTrue:
		return b.otherwise(f)
	case b.dot != nil:
		f.variables[b.dot.slot] = document
	}
	return b.body(f)
}

func (b *branch) loop(f *frame) error {
	document, err := b.subject.run(f)
	if err != nil {
		return err
	}
	if document == nil {
		return b.otherwise(f)
	}
	found, err := document.contents()
	if err != nil {
		return fmt.Errorf("range: %w", err)
	}
	if len(found.byName) == 0 {
		return b.otherwise(f)
	}
	for _, name := range found.names() {
		if err := f.spend(b.turnWork + len(name)); err != nil {
			return err
		}
		f.variables[b.dot.slot] = found.byName[name]
		for _, target := range b.set {
			f.variables[target.slot] = found.byName[name]
		}
		if len(b.set) == 2 {
			key := f.text(providers.Bytes(name))
			if found.isList {
				key.form = jsonForm
			}
			f.variables[b.set[0].slot] = key
		}
		if err := b.body(f); errors.Is(err, errBreak) {
			break
		} else if err != nil && !errors.Is(err, errContinue) {
			return err
		}
	}
	return nil
}
