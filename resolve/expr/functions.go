package expr

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"github.com/keyferry/keyferry/providers"
)

// A function is pure. Its errors never quote its input.
type function struct {
	usage   string
	accepts func(arguments []parse.Node) bool
	// run is nil for those that logic.go compiles. No other is called if an argument is absent.
	run runner
}

// A runner pays for its work before it does it.
type runner func(e *Evaluator, arguments []*Document) (*Document, error)

// An input is the arguments of a function of text.
type input struct {
	arguments []string
	// subject is the last argument, which is the piped one, and document is where it came from.
	subject   string
	document  *Document
	evaluator *Evaluator
}

// many is more arguments than a template has room for.
const many = MaxTemplateLength

var functions = map[string]function{
	"and":      {"and A B...", takes(1, many), nil},
	"coalesce": {"coalesce A B...", takes(1, many), nil},
	"default":  {`TEXT | default "FALLBACK"`, takes(2, 2), nil},
	"empty":    {"VALUE | empty", takes(1, 1), nil},
	"eq":       {"eq A B...", takes(2, many), nil},
	"ne":       {"ne A B", takes(2, 2), nil},
	"not":      {"not VALUE", takes(1, 1), nil},
	"or":       {"or A B...", takes(1, many), nil},
	"required": {`VALUE | required "MESSAGE"`, quotedFirst(2), nil},
	"ternary":  {"CONDITION | ternary IF-TRUE IF-FALSE", takes(3, 3), nil},
	"fail":     {`fail "MESSAGE"`, quotedFirst(1), onText(fail)},

	"b64dec":    {"TEXT | b64dec", takes(1, 1), onText(decodeBase64)},
	"b64enc":    {"TEXT | b64enc", takes(1, 1), onText(plain(encodeBase64))},
	"indent":    {"TEXT | indent N, with N from 0 to 99", takesWidth, onText(indent)},
	"nindent":   {"TEXT | nindent N, with N from 0 to 99", takesWidth, onText(nindent)},
	"printf":    {`printf "FORMAT" ARGUMENT..., with one %s, %v or %q for each argument and %% for a %`, takesFormat, onText(printf)},
	"replace":   {`TEXT | replace "OLD" "NEW"`, takes(3, 3), onText(replace)},
	"toString":  {"VALUE | toString", takes(1, 1), onText(plain(strings.Clone))},
	"trim":      {"TEXT | trim", takes(1, 1), onText(plain(strings.TrimSpace))},
	"urlEscape": {"TEXT | urlEscape", takes(1, 1), onText(plain(urlEscape))},
	"urlquery":  {"TEXT | urlquery", takes(1, 1), onText(plain(url.QueryEscape))},

	"b32enc":     {"TEXT | b32enc", takes(1, 1), sprigText("b32enc")},
	"base":       {"PATH | base", takes(1, 1), sprigText("base")},
	"camelcase":  {"TEXT | camelcase", takes(1, 1), sprigText("camelcase")},
	"cat":        {"cat TEXT...", takes(1, many), sprigText("cat")},
	"contains":   {`TEXT | contains "PART"`, takes(2, 2), sprigTest("contains")},
	"dir":        {"PATH | dir", takes(1, 1), sprigText("dir")},
	"ext":        {"PATH | ext", takes(1, 1), sprigText("ext")},
	"hasPrefix":  {`TEXT | hasPrefix "START"`, takes(2, 2), sprigTest("hasPrefix")},
	"hasSuffix":  {`TEXT | hasSuffix "END"`, takes(2, 2), sprigTest("hasSuffix")},
	"kebabcase":  {"TEXT | kebabcase", takes(1, 1), sprigText("kebabcase")},
	"lower":      {"TEXT | lower", takes(1, 1), sprigText("lower")},
	"quote":      {"TEXT | quote", takes(1, many), sprigText("quote")},
	"sha1sum":    {"TEXT | sha1sum", takes(1, 1), sprigText("sha1sum")},
	"sha256sum":  {"TEXT | sha256sum", takes(1, 1), sprigText("sha256sum")},
	"sha512sum":  {"TEXT | sha512sum", takes(1, 1), sprigText("sha512sum")},
	"snakecase":  {"TEXT | snakecase", takes(1, 1), sprigText("snakecase")},
	"squote":     {"TEXT | squote", takes(1, many), sprigText("squote")},
	"substr":     {"TEXT | substr START END", takes(3, 3), sprigText("substr")},
	"title":      {"TEXT | title", takes(1, 1), sprigText("title")},
	"trimAll":    {`TEXT | trimAll "CHARACTERS", with up to 64 bytes in quotes`, takesCutset, sprigText("trimAll")},
	"trimPrefix": {`TEXT | trimPrefix "START"`, takes(2, 2), sprigText("trimPrefix")},
	"trimSuffix": {`TEXT | trimSuffix "END"`, takes(2, 2), sprigText("trimSuffix")},
	"trunc":      {"TEXT | trunc N", takes(2, 2), sprigText("trunc")},
	"upper":      {"TEXT | upper", takes(1, 1), sprigText("upper")},

	"regexFind":              {`TEXT | regexFind "PATTERN"` + patternRules, takesPattern(2), onText(regexFind)},
	"regexMatch":             {`TEXT | regexMatch "PATTERN"` + patternRules, takesPattern(2), onJSON(regexMatch)},
	"regexReplaceAll":        {`regexReplaceAll "PATTERN" TEXT "NEW"` + patternRules, takesPattern(3), onText(regexReplaceAll)},
	"regexReplaceAllLiteral": {`regexReplaceAllLiteral "PATTERN" TEXT "NEW"` + patternRules, takesPattern(3), onText(regexReplaceAllLiteral)},

	"add": {"add A B...", takes(2, many), arithmetic((*big.Int).Add)},
	"sub": {"sub A B", takes(2, 2), arithmetic((*big.Int).Sub)},
	"mul": {"mul A B...", takes(2, many), arithmetic((*big.Int).Mul)},
	"int": {"TEXT | int", takes(1, 1), arithmetic(nil)},
	"lt":  {"lt A B", takes(2, 2), comparison(-1)},
	"le":  {"le A B", takes(2, 2), comparison(-1, 0)},
	"gt":  {"gt A B", takes(2, 2), comparison(1)},
	"ge":  {"ge A B", takes(2, 2), comparison(0, 1)},

	"append":    {"append LIST VALUE", takes(2, 2), appendItem},
	"dict":      {`dict "NAME" VALUE..., with each name in quotes`, takesPairs, dict},
	"first":     {"LIST | first", takes(1, 1), first},
	"fromJson":  {"TEXT | fromJson", takes(1, 1), fromJSON},
	"get":       {`get OBJECT "NAME"`, takes(2, 2), get},
	"has":       {"LIST | has VALUE", takes(2, 2), has},
	"hasKey":    {`hasKey OBJECT "NAME"`, takes(2, 2), hasKey},
	"index":     {`index OBJECT "NAME"..., or index LIST N...`, takes(2, many), index},
	"join":      {`LIST | join "SEPARATOR"`, takes(2, 2), join},
	"keys":      {"OBJECT | keys", takes(1, 1), keys},
	"last":      {"LIST | last", takes(1, 1), last},
	"len":       {"VALUE | len", takes(1, 1), length},
	"list":      {"list VALUE...", takes(0, many), (*Evaluator).list},
	"merge":     {"merge OBJECT...", takes(1, many), merge},
	"omit":      {`omit OBJECT "NAME"...`, takes(2, many), filter(false)},
	"pick":      {`pick OBJECT "NAME"...`, takes(2, many), filter(true)},
	"sortAlpha": {"LIST | sortAlpha", takes(1, 1), sortAlpha},
	"splitList": {`TEXT | splitList "SEPARATOR"`, takes(2, 2), splitList},

	"envQuote":     {"TEXT | envQuote", takes(1, 1), onText(func(in input) (string, error) { return envQuote(in.subject) })},
	"shellQuote":   {"TEXT | shellQuote", takes(1, 1), onText(func(in input) (string, error) { return shellQuote(in.subject) })},
	"toEnv":        {"OBJECT | toEnv", takes(1, 1), assignments("", envQuote)},
	"toShell":      {"OBJECT | toShell", takes(1, 1), assignments("export ", shellQuote)},
	"toJson":       {"VALUE | toJson", takes(1, 1), onText(toJSON)},
	"toProperties": {"OBJECT | toProperties", takes(1, 1), onText(toProperties)},
	"toYaml":       {"VALUE | toYaml", takes(1, 1), onText(toYAML)},

	"bcrypt":     {"PASSWORD | bcrypt", takes(1, 1), onText(bcrypt)},
	"htpasswd":   {"htpasswd USER PASSWORD", takes(2, 2), onText(htpasswd)},
	"toJks":      {"toJks PASSWORD PEM...", takes(2, many), keyStore(encodeJKS)},
	"toPkcs12":   {"toPkcs12 PASSWORD PEM...", takes(2, many), keyStore(encodePKCS12)},
	"pkcs12cert": {"ARCHIVE | pkcs12cert [PASSWORD]", takes(1, 2), onText(pkcs12Certificates)},
	"pkcs12key":  {"ARCHIVE | pkcs12key [PASSWORD]", takes(1, 2), onText(pkcs12Key)},
}

func onText(run func(input) (string, error)) runner { return yielding(textForm, run) }

// onJSON is for a function of text whose result is a number or a boolean.
func onJSON(run func(input) (string, error)) runner { return yielding(jsonForm, run) }

func yielding(kind form, run func(input) (string, error)) runner {
	return func(e *Evaluator, arguments []*Document) (*Document, error) {
		texts, err := e.texts(arguments)
		if err != nil {
			return nil, err
		}
		result, err := run(input{texts, texts[len(texts)-1], arguments[len(texts)-1], e})
		if err != nil {
			return nil, err
		}
		return e.made(kind, providers.Bytes(result))
	}
}

// texts reads documents, and pays for it.
func (e *Evaluator) texts(documents []*Document) ([]string, error) {
	texts := make([]string, len(documents))
	for i, document := range documents {
		content, err := document.Bytes()
		if err = cmp.Or(err, e.spend(len(content))); err != nil {
			return nil, err
		}
		texts[i] = string(content)
	}
	return texts, nil
}

// made pays for the result of a function.
func (e *Evaluator) made(kind form, content providers.Bytes) (*Document, error) {
	if len(content) > MaxValueSize {
		return nil, errTooLarge
	}
	return &Document{evaluator: e, form: kind, content: content}, e.spend(len(content))
}

var verb = regexp.MustCompile(`(?s)%.?`)

func takes(least, most int) func([]parse.Node) bool {
	return func(arguments []parse.Node) bool { return least <= len(arguments) && len(arguments) <= most }
}

func quotedFirst(count int) func([]parse.Node) bool {
	return func(arguments []parse.Node) bool {
		_, quoted := firstLiteral(arguments)
		return quoted && len(arguments) == count
	}
}

// takesCutset bounds a search that is made for each character.
func takesCutset(arguments []parse.Node) bool {
	cutset, quoted := firstLiteral(arguments)
	return quoted && len(cutset) <= 64 && len(arguments) == 2
}

// takesPairs wants literal names, since errors may quote the name of a field.
func takesPairs(arguments []parse.Node) bool {
	for pair := range slices.Chunk(arguments, 2) {
		if !quotedFirst(2)(pair) {
			return false
		}
	}
	return true
}

func takesWidth(arguments []parse.Node) bool {
	literal, _ := firstLiteral(arguments)
	width, err := strconv.Atoi(literal)
	return len(arguments) == 2 && err == nil && 0 <= width && width < 100
}

// takesFormat refuses what fmt would turn into text such as "%!d(string=...)" inside a password.
func takesFormat(arguments []parse.Node) bool {
	format, ok := firstLiteral(arguments)
	wanted := 1
	for _, found := range verb.FindAllString(format, -1) {
		switch found {
		case "%s", "%v", "%q":
			wanted++
		case "%%":
		default:
			return false
		}
	}
	return ok && wanted == len(arguments)
}

func plain(transform func(string) string) func(input) (string, error) {
	return func(in input) (string, error) { return transform(in.subject), nil }
}

func printf(in input) (string, error) {
	size, rest := 0, in.arguments[1:]
	for _, argument := range rest {
		if size += len(argument); size > MaxValueSize {
			return "", errTooLarge
		}
	}
	return verb.ReplaceAllStringFunc(in.arguments[0], func(found string) string {
		if found == "%%" {
			return "%"
		}
		argument := rest[0]
		rest = rest[1:]
		if found == "%q" {
			return strconv.Quote(argument)
		}
		return argument
	}), nil
}

func encodeBase64(subject string) string { return base64.StdEncoding.EncodeToString([]byte(subject)) }

func decodeBase64(in input) (string, error) {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(in.subject), "="))
	if err != nil {
		return "", errors.New("the value is not standard base64: fix it in the store, or remove b64dec")
	}
	return string(decoded), nil
}

// urlEscape is right for every part of a URL, which "+" for a space is not.
func urlEscape(subject string) string {
	return strings.ReplaceAll(url.QueryEscape(subject), "+", "%20")
}

func replace(in input) (string, error) {
	return replaceAll(in.subject, in.arguments[0], in.arguments[1])
}

func indent(in input) (string, error) {
	width, err := strconv.Atoi(in.arguments[0])
	if err != nil {
		return "", err
	}
	margin := strings.Repeat(" ", width)
	return replaceAll(margin+in.subject, "\n", "\n"+margin)
}

func nindent(in input) (string, error) {
	indented, err := indent(in)
	return "\n" + indented, err
}

// fail quotes only the template's own text.
func fail(in input) (string, error) { return "", fmt.Errorf("%.200q", in.subject) }

func replaceAll(subject, old, replacement string) (string, error) {
	if len(subject)+strings.Count(subject, old)*(len(replacement)-len(old)) > MaxValueSize {
		return "", errTooLarge
	}
	return strings.ReplaceAll(subject, old, replacement), nil
}
