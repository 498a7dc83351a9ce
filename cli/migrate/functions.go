package migrate

import (
	"maps"
	"math"
)

// A function is one of an old tool's, and keyferry's way to the same result.
type function struct {
	write func(arguments []pipeline) pipeline
	gives kind
	// tests is set if an argument may be missing, and seesTypes if 0 and "0" are not the same to it.
	tests, seesTypes bool
	takesCollections bool
	// wantsText is set if the two differ where the last argument is false or 0.
	wantsText bool
	// picks is how many of its first arguments it may return, which may then be scalars.
	picks int
}

// piped writes a call with its last argument first.
func piped(name string) func([]pipeline) pipeline {
	return func(arguments []pipeline) pipeline {
		last := len(arguments) - 1
		return arguments[last].then(name, arguments[:last]...)
	}
}

func called(name string) func([]pipeline) pipeline {
	return func(arguments []pipeline) pipeline { return call(name, arguments...) }
}

func onText(name string) function { return function{write: piped(name), gives: text} }

func test(name string) function {
	return function{write: called(name), gives: scalar, tests: true, seesTypes: true}
}

func choice(name string, picks int) function {
	return function{write: called(name), gives: stored, tests: true, seesTypes: true, picks: picks}
}

// toJSON escapes as Go's json.Marshal does. These characters can stand only inside JSON's strings.
var toJSON = function{gives: text, seesTypes: true, takesCollections: true, write: func(arguments []pipeline) pipeline {
	return piped("toJson")(arguments).then("replace", literal("<"), literal(`\u003c`)).
		then("replace", literal(">"), literal(`\u003e`)).then("replace", literal("&"), literal(`\u0026`))
}}

// withBuiltIns adds those of Go's templates.
func withBuiltIns(functions map[string]function) map[string]function {
	maps.Copy(functions, map[string]function{
		"printf": {write: called("printf"), gives: text}, "urlquery": onText("urlquery"),
		"and": choice("and", math.MaxInt), "or": choice("or", math.MaxInt), "not": test("not"),
		"eq": {write: called("eq"), gives: scalar, tests: true}, "ne": {write: called("ne"), gives: scalar, tests: true},
	})
	return functions
}

var vaultAgentFunctions = withBuiltIns(map[string]function{
	"base64Decode": onText("b64dec"), "base64Encode": onText("b64enc"), "trimSpace": onText("trim"), "replaceAll": onText("replace"),
	"toLower": onText("lower"), "toUpper": onText("upper"), "toJSON": toJSON,
})

var sprigFunctions = func() map[string]function {
	functions := withBuiltIns(map[string]function{
		"default": {write: piped("default"), gives: stored, tests: true, wantsText: true, picks: 1},
		"empty":   test("empty"), "ternary": choice("ternary", 2),
		"toJson": toJSON, "toRawJson": {write: piped("toJson"), gives: text, seesTypes: true, takesCollections: true},
		"dict":      {write: called("dict"), gives: collection, seesTypes: true, takesCollections: true},
		"list":      {write: called("list"), gives: collection, seesTypes: true},
		"splitList": {write: piped("splitList"), gives: collection},
	})
	for _, name := range []string{
		"b32enc", "b64dec", "b64enc", "base", "camelcase", "cat", "dir", "ext", "indent", "kebabcase", "lower", "nindent", "quote", "regexFind",
		"regexReplaceAll", "regexReplaceAllLiteral", "replace", "sha1sum", "sha256sum", "sha512sum", "snakecase", "squote", "substr",
		"title", "toString", "trim", "trimAll", "trimPrefix", "trimSuffix", "trunc", "upper",
	} {
		functions[name] = onText(name)
	}
	for _, name := range []string{"contains", "hasPrefix", "hasSuffix", "regexMatch"} {
		functions[name] = function{write: piped(name), gives: scalar}
	}
	for _, name := range []string{"join", "first", "last"} {
		functions[name] = function{write: piped(name), gives: text, takesCollections: true}
	}
	return functions
}()

// textDialect is that of External Secrets Operator and Sealed Secrets, whose dot is a map of texts.
func textDialect(key func(string) (field, error), all func() (pipeline, error)) dialect {
	return dialect{functions: sprigFunctions, hasText: true, lookup: func(_, keys []string) (field, error) {
		switch len(keys) {
		case 0:
			object, err := all()
			return field{plain: object, isObject: true}, err
		case 1:
			return key(keys[0])
		}
		return field{}, errForm
	}}
}
