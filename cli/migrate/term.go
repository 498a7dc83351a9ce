package migrate

import (
	"fmt"
	"slices"
	"strconv"
	"text/template/parse"
)

// A kind is what is known of a term's type. The tools agree on text, and differ on the rest.
type kind int

const (
	// A place is a way into a secret, which has not been read yet.
	place kind = iota
	text
	// stored is a field, which may hold any JSON.
	stored
	// scalar is a boolean or a number, or may be one.
	scalar
	collection
)

// A term is a part of an old template, in keyferry's form.
type term struct {
	kind     kind
	pipeline pipeline
	// secret and keys are a place's. With byIndex, the last key may be missing in any dialect.
	secret, keys []string
	byIndex      bool
}

// read turns a place into a pipeline. In a test, a field may be missing if the old tool allowed that.
func (t *translation) read(from term, s scope, isTest bool) (term, error) {
	if from.kind != place {
		return from, nil
	}
	found, err := t.lookup(from.secret, from.keys)
	switch {
	case found.isObject:
		return term{kind: collection, pipeline: found.plain}, err
	case isTest && (from.byIndex || !t.hasText):
		return term{kind: stored, pipeline: found.orEmpty}, err
	case isTest || s.mayNotRun:
		return term{kind: stored, pipeline: found.lazy}, err
	}
	return term{kind: stored, pipeline: found.plain}, err
}

// typed gives a field the type that it had, for where that matters.
func (t *translation) typed(from term) term {
	if from.kind == stored && t.hasText {
		return term{kind: text, pipeline: from.pipeline.then("toString")}
	}
	return from
}

func (t *translation) term(node parse.Node, s scope) (term, error) {
	switch node := node.(type) {
	case *parse.StringNode:
		return term{kind: text, pipeline: literal(node.Text)}, nil
	case *parse.BoolNode:
		return term{kind: scalar, pipeline: pipeline(node.String())}, nil
	case *parse.NumberNode:
		if node.IsInt && fmt.Sprint(node.Int64) == node.Text {
			return term{kind: scalar, pipeline: pipeline(node.Text)}, nil
		}
	case *parse.DotNode:
		return s.names["."], nil
	case *parse.FieldNode:
		return s.names["."].within(node.Ident, false)
	case *parse.VariableNode:
		return s.names[node.Ident[0]].within(node.Ident[1:], false)
	case *parse.ChainNode:
		if root, err := t.term(node.Node, s); err == nil {
			return root.within(node.Field, false)
		}
	case *parse.PipeNode:
		if len(node.Decl) == 0 {
			return t.commands(node.Cmds, s)
		}
	}
	return term{}, errForm
}

func (from term) within(keys []string, byIndex bool) (term, error) {
	if len(keys) == 0 {
		return from, nil
	}
	if from.kind != place || slices.Contains(keys, "") {
		return term{}, errForm
	}
	return term{secret: from.secret, keys: slices.Concat(from.keys, keys), byIndex: byIndex}, nil
}

func (t *translation) commands(commands []*parse.CommandNode, s scope) (term, error) {
	// "a | f b" is "f b (a)".
	last := len(commands) - 1
	words := commands[last].Args
	if last > 0 {
		words = append(slices.Clone(words), &parse.PipeNode{Cmds: commands[:last]})
	}
	name, isCall := words[0].(*parse.IdentifierNode)
	switch {
	case !isCall && len(words) == 1:
		return t.term(words[0], s)
	case !isCall:
		return term{}, errForm
	}
	arguments := make([]term, len(words)-1)
	for i, word := range words[1:] {
		var err error
		if arguments[i], err = t.term(word, s); err != nil {
			return term{}, err
		}
	}
	return t.call(name.Ident, arguments, s)
}

func (t *translation) call(name string, arguments []term, s scope) (term, error) {
	called, known := t.functions[name]
	switch {
	case len(arguments) == 0:
	case name == "secret" && t.hasSecret:
		secret, err := literals(arguments)
		return term{secret: secret}, err
	case name == "index" || name == "get":
		keys, err := literals(arguments[1:])
		if err != nil {
			return term{}, err
		}
		return arguments[0].within(keys, true)
	case known:
		return t.apply(called, arguments, s)
	}
	return term{}, fmt.Errorf("keyferry has no function that is exactly %.40s: store the value in the form that is needed", name)
}

func (t *translation) apply(called function, arguments []term, s scope) (term, error) {
	pipelines := make([]pipeline, len(arguments))
	for i, argument := range arguments {
		argument, err := t.read(argument, s, called.tests)
		if err != nil {
			return term{}, err
		}
		// A secret's own fields have the stored types, where the old tool may have had text.
		isSecret := arguments[i].kind == place && t.hasText
		if argument.kind == collection && (!called.takesCollections || isSecret) || argument.kind == scalar && called.wantsText && i == len(arguments)-1 {
			return term{}, errForm
		}
		if argument.kind == scalar && i < called.picks {
			called.gives = scalar
		}
		if called.seesTypes {
			argument = t.typed(argument)
		}
		pipelines[i] = argument.pipeline
	}
	return term{kind: called.gives, pipeline: called.write(pipelines)}, nil
}

func literals(terms []term) (texts []string, err error) {
	for _, t := range terms {
		text, err := strconv.Unquote(string(t.pipeline))
		if err != nil {
			return nil, errForm
		}
		texts = append(texts, text)
	}
	return texts, nil
}
