package expr

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

var envEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`", "\r", `\r`)

// isBare reports whether text means the same without quotes, to a shell and to every reader of .env files.
func isBare(text string) bool {
	return text != "" && strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+=.,:/@%") == ""
}

// shellQuote always quotes, since a bare word could be a keyword or an assignment.
func shellQuote(text string) (string, error) {
	if strings.Contains(text, "\x00") {
		return "", errors.New("a shell cannot hold a NUL byte: put b64enc before it, or use a file of its own")
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'", nil
}

func envQuote(text string) (string, error) {
	needsEscapes := strings.ContainsAny(text, "'\r")
	switch {
	case !utf8.ValidString(text) || strings.Contains(text, "\x00"):
		return "", errBinary
	case strings.HasSuffix(text, `\`) || needsEscapes && strings.HasSuffix(text, `"`):
		return "", errors.New("readers of .env files would misread the value's last character: use toShell, toJson or a variable")
	case text == "" || isBare(text):
		return text, nil
	case needsEscapes:
		return `"` + envEscaper.Replace(text) + `"`, nil
	}
	return "'" + text + "'", nil
}

// assignments writes an object as one NAME=VALUE for each field.
func assignments(start string, quote func(string) (string, error)) runner {
	return func(e *Evaluator, arguments []*Document) (*Document, error) {
		fields, err := arguments[0].namedFields()
		if err != nil {
			return nil, err
		}
		var out []byte
		for i, name := range slices.Sorted(maps.Keys(fields)) {
			if name == "" || '0' <= name[0] && name[0] <= '9' || notInVariable.MatchString(name) {
				return nil, fmt.Errorf("the field %.100q cannot be a variable's name: leave it out with omit, or respell it in a range with envQuote or shellQuote", name)
			}
			texts, err := e.texts([]*Document{fields[name]})
			if err != nil {
				return nil, err
			}
			quoted, err := quote(texts[0])
			if err != nil {
				return nil, fmt.Errorf("the field %.100q: %w", name, err)
			}
			if i > 0 {
				out = append(out, '\n')
			}
			out = fmt.Appendf(out, "%s%s=%s", start, name, quoted)
		}
		return e.made(textForm, out)
	}
}
