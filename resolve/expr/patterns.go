package expr

import (
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"text/template/parse"
)

const (
	maxPatternLength = 512
	maxPatternSize   = 2000
	patternRules     = `, where PATTERN is a Go regular expression of up to 512 ASCII characters and 2,000 steps, without \p or \x{`
)

// wide finds what can name a large class of characters, which takes milliseconds to parse.
var wide = regexp.MustCompile(`[^\x00-\x7f]|\\[pP]|\\x\{`)

// patternSize is about the number of instructions in a regular expression. It is cheap enough for admission.
func patternSize(text string) (size int, ok bool) {
	if len(text) > maxPatternLength || wide.MatchString(strings.ReplaceAll(text, `\\`, "")) {
		return 0, false
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return 0, false
	}
	size = instructions(tree)
	// Each step of a search copies the positions of all groups.
	return size * (1 + tree.MaxCap()/8), size <= maxPatternSize
}

func instructions(tree *syntax.Regexp) int {
	size := 1
	if tree.Op == syntax.OpLiteral {
		size = len(tree.Rune)
	}
	for _, part := range tree.Sub {
		size += instructions(part)
	}
	if tree.Op == syntax.OpRepeat {
		size = (size-1)*max(tree.Min, tree.Max, 1) + max(tree.Max-tree.Min, 1)
	}
	return size
}

func takesPattern(count int) func([]parse.Node) bool {
	return func(arguments []parse.Node) bool {
		text, quoted := firstLiteral(arguments)
		_, ok := patternSize(text)
		return quoted && ok && len(arguments) == count
	}
}

// A pattern is a regular expression that pays for each search before it is made.
type pattern struct {
	compiled  *regexp.Regexp
	size      int
	evaluator *Evaluator
}

// pattern compiles text that patternSize has accepted.
func (e *Evaluator) pattern(text string) (*pattern, error) {
	if known := e.patterns[text]; known != nil {
		return known, nil
	}
	size, _ := patternSize(text)
	if err := e.spend((size + len(text)) * memberWork); err != nil {
		return nil, err
	}
	compiled, err := regexp.Compile(text)
	if err != nil {
		return nil, err
	}
	if e.patterns == nil {
		e.patterns = map[string]*pattern{}
	}
	e.patterns[text] = &pattern{compiled, size, e}
	return e.patterns[text], nil
}

func (p *pattern) pay(searches int, subject string) error {
	return p.evaluator.spendTime(searches * p.size * (len(subject) + 1))
}

// find returns the bounds of the first match, or nil.
func (e *Evaluator) find(text, subject string) ([]int, error) {
	p, err := e.pattern(text)
	if err == nil {
		err = p.pay(1, subject)
	}
	if err != nil {
		return nil, err
	}
	return p.compiled.FindStringIndex(subject), nil
}

// replaceMatches counts the matches first, a few more each time, since the search for each may read all that is left.
func (e *Evaluator) replaceMatches(text, subject, replacement string) (string, error) {
	p, err := e.pattern(text)
	if err != nil {
		return "", err
	}
	for limit := 2; ; limit *= 2 {
		if err := p.pay(limit, subject); err != nil {
			return "", err
		}
		if matches := len(p.compiled.FindAllStringIndex(subject, limit)); matches < limit {
			if err := e.spend(matches*(stepWork+len(replacement)) + strings.Count(replacement, "$")*len(subject)); err != nil {
				return "", err
			}
			return p.compiled.ReplaceAllString(subject, replacement), nil
		}
	}
}

func regexMatch(in input) (string, error) {
	bounds, err := in.evaluator.find(in.arguments[0], in.subject)
	return strconv.FormatBool(bounds != nil), err
}

func regexFind(in input) (string, error) {
	bounds, err := in.evaluator.find(in.arguments[0], in.subject)
	if bounds == nil {
		return "", err
	}
	return in.subject[bounds[0]:bounds[1]], nil
}

func regexReplaceAll(in input) (string, error) {
	return in.evaluator.replaceMatches(in.arguments[0], in.arguments[1], in.arguments[2])
}

func regexReplaceAllLiteral(in input) (string, error) {
	return in.evaluator.replaceMatches(in.arguments[0], in.arguments[1], strings.ReplaceAll(in.arguments[2], "$", "$$"))
}
