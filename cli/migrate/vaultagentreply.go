package migrate

import (
	"errors"
	"net/url"
	"strings"

	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve/expr"
)

var errNotAField = errors.New("keyferry has a secret's fields, and not the rest of Vault's reply: " +
	"write a template that reads .Data.data, or .Data for KV version 1 and engines")

func (a *vaultAgent) dialect(at manifest.Node) dialect {
	return dialect{hasSecret: true, functions: vaultAgentFunctions, lookup: func(secret, keys []string) (field, error) {
		if secret == nil || len(keys) == 0 || keys[0] != "Data" {
			return field{}, errNotAField
		}
		return a.lookup(at, secret[0], secret[1:], keys[1:])
	}}
}

// lookup takes the path and the NAME=VALUE pairs that secret was called with, and the keys under .Data.
func (a *vaultAgent) lookup(at manifest.Node, secret string, written, keys []string) (field, error) {
	path, query, _ := strings.Cut(strings.TrimPrefix(secret, "/"), "?")
	parameters, err := url.ParseQuery(query)
	from, ref := a.from, expr.Reference{Path: path, Version: parameters.Get("version")}
	parameters.Del("version")
	for _, pair := range written {
		name, text, _ := strings.Cut(pair, "=")
		parameters.Set(strings.TrimSpace(name), strings.TrimSpace(text))
	}
	switch isV2 := len(keys) > 0 && keys[0] == "data"; {
	case err != nil:
		return field{}, errForm
	case isV2 && len(parameters) == 0:
		ref.Path, keys = a.withoutData(at, path), keys[1:]
	case isV2 || isDataPath(path) || len(keys) > 0 && keys[0] == "metadata":
		return field{}, errNotAField
	case isEngine(path, parameters):
		from, ref = a.issue(at, from, path, parameters)
	default:
		if a.checkVersion1(at, path); len(keys) == 0 {
			a.warn(at, "%.200s: the result is the same only for KV version 1, since Vault Agent printed the metadata of version 2 as well: check the mount", path)
		}
	}
	if len(keys) > 1 {
		return field{}, errForm
	}
	return a.printedField(at, from, ref, strings.Join(keys, "")), nil
}
