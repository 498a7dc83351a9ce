package resolve

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve/expr"
)

const namespaceMark = "{namespace}"

var (
	// unbounded finds a {namespace} that could run into its neighbour, as "a" would into "a-b".
	unbounded = regexp.MustCompile(`[A-Za-z0-9*}-]\{namespace\}|\{namespace\}[A-Za-z0-9*{-]`)
	// literal leaves * as the only special character in a pattern.
	literal = strings.NewReplacer(`\`, `\\`, `?`, `\?`, `[`, `\[`, `]`, `\]`)
)

// A Caller is whom a value is for.
type Caller struct {
	Namespace string
	// Labels are the namespace's.
	Labels labels.Set
	// ServiceAccount is the pod's, or the one that a SyncedSecret names, which sets NotAPod.
	ServiceAccount string
	NotAPod        bool
	// CheckToken says why a pod may not use its ServiceAccount's identity with an audience, not even through another pod's read.
	// It does no I/O. It is nil where keyferry requests the token itself, or nothing is read.
	CheckToken func(audience string) error
}

type rule struct {
	v1alpha1.AccessRule
	selector labels.Selector
	patterns []pattern
}

type pattern struct {
	// start is the plain text at the start of glob, which rules out most paths cheaply.
	start, glob string
}

func compileRule(spec v1alpha1.AccessRule, store stores.Store) (rule, error) {
	compiled := rule{AccessRule: spec, selector: labels.Everything()}
	if len(spec.Namespaces) == 0 && spec.NamespaceSelector == nil {
		return rule{}, fmt.Errorf("say whom it is for: set namespaces or namespaceSelector")
	}
	if spec.NamespaceSelector != nil {
		var err error
		if compiled.selector, err = metav1.LabelSelectorAsSelector(spec.NamespaceSelector); err != nil {
			return rule{}, fmt.Errorf("namespaceSelector: %w", err)
		}
	}
	if compiled.grants(v1alpha1.Issue) && store.CheckEngine == nil {
		return rule{}, errors.New("this store issues nothing: remove issue from allow")
	}
	if err := compiled.compileIdentity(store); err != nil {
		return rule{}, err
	}
	for _, text := range spec.Paths {
		glob, err := compilePattern(strings.TrimSpace(text))
		if err != nil {
			return rule{}, fmt.Errorf("path %q: %w", text, err)
		}
		if store.FoldsCase {
			glob = foldCase(glob)
		}
		compiled.patterns = append(compiled.patterns, pattern{glob[:strings.IndexAny(glob+"*", `*{\`)], glob})
	}
	return compiled, nil
}

func compilePattern(text string) (string, error) {
	if unbounded.MatchString(text) {
		return "", fmt.Errorf("%s must stand between characters that no namespace can hold, such as / or _", namespaceMark)
	}
	example := strings.NewReplacer(namespaceMark, "x", "*", "x").Replace(text)
	if strings.ContainsAny(example, "{}") {
		return "", fmt.Errorf("the only placeholder is %s", namespaceMark)
	}
	if err := expr.CheckPath(example); err != nil {
		return "", err
	}
	segments := strings.Split(literal.Replace(text), "/")
	for i, segment := range segments {
		if segment == "**" {
			// To the library "a/**" matches "a" too, which is a secret outside the folder.
			segments[i] = "*/**"
		} else if strings.Contains(segment, "**") {
			return "", fmt.Errorf("** must be a whole segment: write * to match within one")
		}
	}
	return strings.Join(segments, "/"), nil
}

// foldCase gives one spelling to all that strings.EqualFold finds equal, and to nothing else.
// strings.ToLower does neither: it keeps ſ apart from s, and turns İ into i.
func foldCase(text string) string {
	return strings.Map(func(r rune) rune {
		if lower := unicode.ToLower(unicode.ToUpper(r)); strings.EqualFold(string(r), string(lower)) {
			return lower
		}
		return r
	}, text)
}

func (r *rule) covers(caller Caller) bool {
	if len(r.ServiceAccounts) > 0 && (caller.NotAPod && !r.isWorkloads() || !slices.Contains(r.ServiceAccounts, caller.ServiceAccount)) {
		return false
	}
	named := len(r.Namespaces) == 0 || slices.ContainsFunc(r.Namespaces, func(glob string) bool {
		matched, _ := path.Match(glob, caller.Namespace)
		return matched
	})
	return named && r.selector.Matches(caller.Labels)
}

// allows takes a path that is already folded. A last segment of "*" stands for every child,
// and so matches only a pattern that takes them all.
func (r *rule) allows(caller Caller, secretPath string) bool {
	return slices.ContainsFunc(r.patterns, func(p pattern) bool {
		return strings.HasPrefix(secretPath, p.start) && strings.HasPrefix(p.glob, "/") == strings.HasPrefix(secretPath, "/") &&
			doublestar.MatchUnvalidated(strings.ReplaceAll(p.glob, namespaceMark, caller.Namespace), secretPath)
	}) && r.covers(caller)
}

func (r *rule) grants(verb v1alpha1.Verb) bool {
	return slices.Contains(r.Allow, verb) || len(r.Allow) == 0 && verb == v1alpha1.Read
}
