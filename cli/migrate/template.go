package migrate

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"text/template/parse"
)

// A dialect is one tool's Go templates.
type dialect struct {
	functions map[string]function
	// lookup follows keys from the root, or from a call of secret with these arguments.
	lookup func(secret, keys []string) (field, error)
	// hasSecret is set where templates name their own secrets.
	hasSecret bool
	// hasText is set where every field is text, whatever is stored, and .name fails if there is none.
	hasText     bool
	left, right string
}

var errForm = errors.New("migrate cannot be sure of the same bytes for this form: rewrite it with fields, if, range and plain functions, or convert it by hand")

// A translation is the work on one template.
type translation struct {
	dialect
	value
	variables map[string]int
}

// A scope has what "." and each variable stand for.
type scope struct {
	names map[string]term
	// mayNotRun is set in a branch, where a field must exist only if that is taken.
	mayNotRun bool
}

// translate turns a template into a value that gives the same bytes.
func (d dialect) translate(text string) (*value, error) {
	tree, trees := parse.New("template"), map[string]*parse.Tree{}
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(text, d.left, d.right, trees); err != nil {
		return nil, errors.New("the template does not parse: correct it") // The parser's words quote the text.
	}
	if len(trees) != 1 || trees["template"] != tree {
		return nil, errForm
	}
	t := &translation{dialect: d, variables: map[string]int{}}
	return &t.value, t.list(tree.Root, scope{names: map[string]term{".": {}, "$": {}}})
}

func (t *translation) list(list *parse.ListNode, s scope) error {
	s.names = maps.Clone(s.names)
	for _, node := range list.Nodes {
		var err error
		switch node := node.(type) {
		case *parse.TextNode:
			t.addText(string(node.Text))
		case *parse.ActionNode:
			err = t.action(node.Pipe, s)
		case *parse.IfNode:
			err = t.branch("if", &node.BranchNode, s)
		case *parse.WithNode:
			err = t.branch("with", &node.BranchNode, s)
		case *parse.RangeNode:
			err = t.branch("range", &node.BranchNode, s)
		default:
			err = errForm
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *translation) action(pipe *parse.PipeNode, s scope) error {
	result, err := t.commands(pipe.Cmds, s)
	switch {
	case err != nil:
		return err
	case pipe.IsAssign:
		return errForm
	case len(pipe.Decl) > 0 && result.kind == place:
		s.names[pipe.Decl[0].Ident[0]] = result
	case len(pipe.Decl) > 0:
		t.add(t.declare(pipe.Decl[0], result.kind, s) + " := " + result.pipeline)
	default:
		if result, err = t.read(result, s, false); err == nil && result.kind == collection {
			return errors.New("it prints a whole object or list, as Go does: name a field, or use range or JSON")
		}
		t.add(result.pipeline)
	}
	return err
}

// declare gives each variable a name of its own, since some of the old blocks are gone.
func (t *translation) declare(variable *parse.VariableNode, of kind, s scope) pipeline {
	old := variable.Ident[0]
	name := old
	for t.variables[name]++; t.variables[name] > 1; t.variables[name]++ {
		name += fmt.Sprint(t.variables[name])
	}
	s.names[old] = term{pipeline: pipeline(name), kind: of}
	return pipeline(name)
}

func (t *translation) branch(keyword string, node *parse.BranchNode, s scope) error {
	subject, err := t.commands(node.Pipe.Cmds, s)
	if err != nil {
		return err
	}
	inner, declared := scope{maps.Clone(s.names), s.mayNotRun}, node.Pipe.Decl
	if node.Pipe.IsAssign || len(declared) > 0 && node.ElseList != nil {
		return errForm
	}
	if keyword != "range" && subject.kind == place {
		for _, variable := range declared {
			inner.names[variable.Ident[0]] = subject
		}
		if declared = nil; keyword == "with" {
			keyword, inner.names["."] = "if", subject
		}
		// Vault Agent waits for a secret, so its reply is always true.
		if subject.secret != nil && (len(subject.keys) == 0 || slices.Equal(subject.keys, []string{"Data"})) && node.ElseList == nil {
			return t.list(node.List, inner)
		}
	}
	if err := t.open(keyword, subject, declared, inner); err != nil {
		return err
	}
	inner.mayNotRun, s.mayNotRun = true, true
	if err = t.list(node.List, inner); err == nil && node.ElseList != nil {
		t.add("else")
		err = t.list(node.ElseList, s)
	}
	t.add("end")
	return err
}

// open writes the start of a block, and adds its variables and its dot to its scope.
func (t *translation) open(keyword string, subject term, declared []*parse.VariableNode, inner scope) (err error) {
	isStored := subject.kind == place
	if subject, err = t.read(subject, inner, true); err != nil {
		return err
	}
	subject = t.typed(subject)
	head, dot := pipeline(keyword)+" ", subject.kind
	if keyword == "range" {
		if subject.kind != collection && subject.kind != stored {
			return errForm
		}
		if dot = scalar; isStored {
			dot = stored
		}
	}
	if len(declared) == 2 {
		head, declared = head+t.declare(declared[0], scalar, inner)+", ", declared[1:]
	}
	if len(declared) == 1 {
		head += t.declare(declared[0], dot, inner) + " := "
	}
	if keyword != "if" {
		inner.names["."] = term{pipeline: ".", kind: dot}
	}
	t.add(head + subject.pipeline)
	return nil
}
