package check

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"

	"github.com/keyferry/keyferry/cli/manifest"
)

type condition func(manifest.Node) bool

// parseCondition reads a CEL rule made of has(), true fields, == 'text', !, && and ||, all of which Go writes alike. For any other it returns nil.
func parseCondition(rule string) condition {
	parsed, err := parser.ParseExpr(strings.ReplaceAll(rule, "'", `"`))
	if err != nil {
		return nil
	}
	return conditionOf(parsed)
}

func conditionOf(parsed ast.Expr) condition {
	switch e := parsed.(type) {
	case *ast.ParenExpr:
		return conditionOf(e.X)
	case *ast.SelectorExpr:
		return func(self manifest.Node) bool { return string(fieldOf(self, e).JSON()) == "true" }
	case *ast.CallExpr:
		if name, _ := e.Fun.(*ast.Ident); name != nil && name.Name == "has" {
			return func(self manifest.Node) bool { return fieldOf(self, e.Args[0]).Exists() }
		}
	case *ast.UnaryExpr:
		if inner := conditionOf(e.X); inner != nil && e.Op == token.NOT {
			return func(self manifest.Node) bool { return !inner(self) }
		}
	case *ast.BinaryExpr:
		return comparisonOf(e)
	}
	return nil
}

func comparisonOf(e *ast.BinaryExpr) condition {
	literal, _ := e.Y.(*ast.BasicLit)
	_, isField := e.X.(*ast.SelectorExpr)
	switch left, right := conditionOf(e.X), conditionOf(e.Y); {
	case e.Op == token.EQL && isField && literal != nil:
		return func(self manifest.Node) bool { return string(fieldOf(self, e.X).JSON()) == literal.Value }
	case left == nil || right == nil:
		return nil
	case e.Op == token.LAND:
		return func(self manifest.Node) bool { return left(self) && right(self) }
	case e.Op == token.LOR:
		return func(self manifest.Node) bool { return left(self) || right(self) }
	default:
		return nil
	}
}

// fieldOf follows a path such as self.auth.none.
func fieldOf(self manifest.Node, path ast.Expr) manifest.Node {
	if selector, ok := path.(*ast.SelectorExpr); ok {
		return fieldOf(self, selector.X).Get(selector.Sel.Name)
	}
	return self
}
