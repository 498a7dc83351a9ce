package migrate

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"text/template/parse"
)

// A dialect is one tool's Go templates.
type dialect struct {
	// functions have keyferry's form of a call, whose last argument is the subject.
	functions map[string]func(subject pipeline, arguments []pipeline) pipeline
	// lookup reads keys from the dot or a variable. secret is what that was set to by a call of secret, if anything.
	lookup func(secret string, keys []string) (pipeline, error)
	// hasSecret is set where templates name their own secrets.
	hasSecret bool
}

func as(name string) func(pipeline, []pipeline) pipeline {
	return func(subject pipeline, arguments []pipeline) pipeline { return subject.then(name, arguments...) }
}

func printf(subject pipeline, arguments []pipeline) pipeline {
	return call("printf", append(arguments, subject)...)
}

// urlquery writes a space as +, where urlEscape writes %20.
func urlquery(subject pipeline, arguments []pipeline) pipeline {
	return subject.then("urlEscape", arguments...).then("replace", literal("%20"), literal("+"))
}

// sprig is the dialect of External Secrets Operator and Sealed Secrets.
func sprig(lookup func(key string) (pipeline, error)) dialect {
	return dialect{
		functions: map[string]func(pipeline, []pipeline) pipeline{
			"b64dec": as("b64dec"), "b64enc": as("b64enc"), "default": as("default"), "indent": as("indent"),
			"replace": as("replace"), "trim": as("trim"), "printf": printf, "urlquery": urlquery,
			"toString": func(subject pipeline, _ []pipeline) pipeline { return subject },
			"quote": func(subject pipeline, arguments []pipeline) pipeline {
				return printf(subject, append([]pipeline{literal("%q")}, arguments...))
			},
		},
		lookup: func(_ string, keys []string) (pipeline, error) {
			if len(keys) != 1 {
				return "", errLogic
			}
			return lookup(keys[0])
		},
	}
}

var errLogic = errors.New("keyferry's templates have no conditions, loops or variables: write it with fields and functions alone")

// translate turns a template into a value that gives the same bytes.
func (d dialect) translate(text string) (*value, error) {
	tree, trees := parse.New("template"), map[string]*parse.Tree{}
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(text, "", "", trees); err != nil {
		return nil, errors.New("the template does not parse: correct it") // The parser's words quote the text.
	}
	if len(trees) != 1 || trees["template"] != tree {
		return nil, errLogic
	}
	result := &value{}
	return result, d.list(result, tree.Root, scope{})
}

// A scope maps "." and each variable to the secret that it holds.
type scope map[string]string

func (d dialect) list(result *value, list *parse.ListNode, s scope) error {
	for _, node := range list.Nodes {
		var err error
		switch node := node.(type) {
		case *parse.TextNode:
			result.addText(string(node.Text))
		case *parse.WithNode:
			inner := maps.Clone(s)
			if inner["."] = d.bind(node.Pipe, inner); inner["."] == "" || node.ElseList != nil {
				return errLogic
			}
			err = d.list(result, node.List, inner)
		case *parse.ActionNode:
			if len(node.Pipe.Decl) > 0 && d.bind(node.Pipe, s) != "" {
				continue
			}
			var p pipeline
			p, err = d.term(node.Pipe, s)
			result.add(p)
		default:
			err = errLogic
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// bind returns the path in `secret "PATH"`, and gives it to the variable that is declared there.
func (d dialect) bind(pipe *parse.PipeNode, s scope) string {
	words := pipe.Cmds[0].Args
	if !d.hasSecret || pipe.IsAssign || len(pipe.Cmds) != 1 || len(words) < 2 || words[0].String() != "secret" {
		return ""
	}
	var secret string
	for i, word := range words[1:] {
		text, isText := word.(*parse.StringNode)
		if !isText {
			return ""
		}
		if name, value, _ := strings.Cut(text.Text, "="); i == 0 {
			secret = text.Text + "?"
		} else {
			secret += "&" + url.Values{name: {value}}.Encode()
		}
	}
	secret = strings.TrimSuffix(secret, "?")
	for _, variable := range pipe.Decl {
		s[variable.Ident[0]] = secret
	}
	return secret
}

func (d dialect) term(node parse.Node, s scope) (pipeline, error) {
	switch node := node.(type) {
	case *parse.StringNode:
		return literal(node.Text), nil
	case *parse.NumberNode:
		if node.IsInt && fmt.Sprint(node.Int64) == node.Text && node.Int64 != 0 {
			return pipeline(node.Text), nil
		}
	case *parse.FieldNode, *parse.VariableNode:
		return d.index([]parse.Node{node}, s)
	case *parse.PipeNode:
		if len(node.Decl) > 0 {
			break
		}
		// "a | f b" is "f b (a)".
		last := len(node.Cmds) - 1
		words := node.Cmds[last].Args
		if last > 0 {
			words = append(slices.Clone(words), &parse.PipeNode{Cmds: node.Cmds[:last]})
		}
		if name, ok := words[0].(*parse.IdentifierNode); ok {
			return d.call(name.Ident, words[1:], s)
		}
		if len(words) == 1 {
			return d.term(words[0], s)
		}
	}
	return "", errLogic
}

func (d dialect) call(name string, words []parse.Node, s scope) (pipeline, error) {
	function := d.functions[name]
	switch {
	case name == "index" && len(words) > 0:
		return d.index(words, s)
	case function == nil || len(words) == 0:
		return "", fmt.Errorf("keyferry has no function that is exactly %.40s: store the value in the form that is needed", name)
	}
	arguments := make([]pipeline, len(words))
	for i, word := range words {
		var err error
		if arguments[i], err = d.term(word, s); err != nil {
			return "", err
		}
	}
	last := len(words) - 1
	return function(arguments[last], arguments[:last]), nil
}

// index reads a field, a variable or the dot, and then each of the quoted keys.
func (d dialect) index(words []parse.Node, s scope) (pipeline, error) {
	secret, keys := s["."], []string(nil)
	switch root := words[0].(type) {
	case *parse.DotNode:
	case *parse.FieldNode:
		keys = slices.Clone(root.Ident)
	case *parse.VariableNode:
		secret, keys = s[root.Ident[0]], slices.Clone(root.Ident[1:])
	default:
		return "", errLogic
	}
	for _, word := range words[1:] {
		key, isText := word.(*parse.StringNode)
		if !isText || key.Text == "" {
			return "", errLogic
		}
		keys = append(keys, key.Text)
	}
	return d.lookup(secret, keys)
}
