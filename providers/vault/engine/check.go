package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	// namePattern is Vault's own for roles and keys.
	namePattern       = regexp.MustCompile(`^\w([\w.@-]*\w)?$`)
	managementPattern = regexp.MustCompile(`/(config|(static-)?roles?|root|rotate(-\w+)?|sign(-[\w-]+)?|keys)(/|$)`)
	ciphertextPattern = regexp.MustCompile(`^vault:v\d+:[A-Za-z0-9+/]+=*$`)
)

// Check says why a path with these parameters, which are a URL's query, is no endpoint of any engine wherever that is mounted.
// A mount that is named exactly as an engine is taken to be that engine.
func Check(path, parameters string) error {
	if first, _, _ := strings.Cut(path, "/"); slices.Contains([]string{"sys", "auth", "identity", "cubbyhole"}, first) {
		return fmt.Errorf("%s/ belongs to Vault itself, and keyferry calls nothing there: name an endpoint of a secrets engine, such as database/creds/ROLE", first)
	}
	var candidates []Endpoint
	for end, character := range path {
		if character != '/' {
			continue
		}
		for _, e := range endpoints {
			if !e.matches(path[end+1:]) {
				continue
			}
			if e.Engine == path[:end] {
				return e.check(parameters)
			}
			candidates = append(candidates, e)
		}
	}
	if len(candidates) == 0 {
		first, _, _ := strings.Cut(path, "/")
		return noEndpoint(first, path)
	}
	if slices.ContainsFunc(candidates, func(e Endpoint) bool { return e.check(parameters) == nil }) {
		return nil
	}
	// The engine that takes most of the parameters is most likely the one that was meant.
	return slices.MinFunc(candidates, func(a, b Endpoint) int {
		return cmp.Compare(len(a.unknown(parameters)), len(b.unknown(parameters)))
	}).check(parameters)
}

// Find returns the endpoint that a path is, given the type of its mount and the rest of it.
func Find(mountType, rest, parameters string) (Endpoint, error) {
	if mountType == "openldap" { // The engine's former name.
		mountType = "ldap"
	}
	for _, e := range endpoints {
		if e.Engine == mountType && e.matches(rest) {
			return e, e.check(parameters)
		}
	}
	if patternsOf(mountType) == nil {
		return Endpoint{}, fmt.Errorf("the mount is of the type %q, which keyferry does not call: use KV or one of %s", mountType, engines())
	}
	return Endpoint{}, noEndpoint(mountType, "/"+rest)
}

func (e Endpoint) matches(rest string) bool {
	wanted, given := strings.Split(e.Pattern, "/"), strings.Split(rest, "/")
	for len(wanted) < len(given) && wanted[len(wanted)-1] == "NAMES" {
		wanted = append(wanted, "NAMES")
	}
	return slices.EqualFunc(wanted, given, func(wanted, given string) bool {
		return wanted == given || strings.HasPrefix(wanted, "NAME") && namePattern.MatchString(given)
	})
}

// noEndpoint lists the endpoints of the engine, if that is one.
func noEndpoint(engine, path string) error {
	cause := "this is no endpoint of a Vault engine that keyferry calls"
	if managementPattern.MatchString(path) {
		cause = "this path manages a Vault engine or signs with it, which keyferry never does"
	}
	if patterns := patternsOf(engine); patterns != nil {
		return fmt.Errorf("%s: under a mount of the %s engine, use %s", cause, engine, strings.Join(patterns, " or "))
	}
	return fmt.Errorf("%s: use one such as MOUNT/creds/ROLE, MOUNT/static-creds/ROLE or MOUNT/issue/ROLE, "+
		"or ask an administrator for allow: [read] if this is a stored secret", cause)
}

func patternsOf(engine string) (patterns []string) {
	for _, e := range endpoints {
		if e.Engine == engine {
			patterns = append(patterns, e.shown())
		}
	}
	return patterns
}

func engines() string {
	var names []string
	for _, e := range endpoints {
		names = append(names, e.Engine)
	}
	return strings.Join(slices.Compact(names), ", ")
}

func (e Endpoint) shown() string { return strings.ReplaceAll(e.Pattern, "NAMES", "NAME") }

func (e Endpoint) unknown(parameters string) []string {
	values, _ := url.ParseQuery(parameters) // check reports a malformed one.
	return slices.DeleteFunc(slices.Sorted(maps.Keys(values)), e.takes)
}

func (e Endpoint) check(parameters string) error {
	values, err := url.ParseQuery(parameters)
	if err != nil {
		return errors.New("the parameters are malformed: write them as NAME=VALUE, joined by &")
	}
	subject := fmt.Sprintf("%s of the %s engine", e.shown(), e.Engine)
	if unknown := e.unknown(parameters); len(unknown) > 0 {
		taken := strings.Join(slices.Concat(e.Required, e.Optional), ", ")
		return fmt.Errorf("%s has no parameter %.40q: remove it (it takes %s)", subject, unknown[0], cmp.Or(taken, "none, since its role in Vault decides"))
	}
	for _, name := range e.Required {
		if !values.Has(name) {
			return fmt.Errorf("%s needs the parameter %s: add ?%[2]s=VALUE to the path", subject, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if err := checkValue(name, values.Get(name)); err != nil {
			return err
		}
	}
	return nil
}

func checkValue(name, value string) error {
	switch {
	case value == "":
		return fmt.Errorf("the parameter %s is empty: give it a value", name)
	case name == "ttl" && !isTTL(value):
		return fmt.Errorf("ttl=%.40q is not a time of one second or more: write it as 90s, 30m, 24h or 7d", value)
	case name == "ciphertext" && !ciphertextPattern.MatchString(value):
		return errors.New("the ciphertext is not one of Vault's: give all that transit/encrypt returned, which starts like vault:v1")
	case slices.Contains([]string{"exclude_cn_from_sans", "remove_roots_from_chain"}, name) && value != "true" && value != "false":
		return fmt.Errorf("%s=%.40q is neither true nor false: use one of those", name, value)
	}
	return nil
}

// isTTL takes what Vault does: seconds, whole days, or a Go duration.
func isTTL(text string) bool {
	if count, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 32); err == nil {
		return count > 0
	}
	duration, err := time.ParseDuration(text)
	return err == nil && duration >= time.Second
}
