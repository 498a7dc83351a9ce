package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

// The CRD's limits for one source, and for one rule.
const maxRules, maxRulePaths = 500, 100

// A source is a SecretSource in the making.
type source struct {
	v1alpha1.SecretSource
	store stores.Store
	// given is set for one in the input, whose name, settings and rules are kept.
	given bool
	// origin is the first object to need it. Without one it is not written.
	origin *manifest.Object
	rules  map[string]*rule
	reads  []read
}

type rule struct {
	v1alpha1.AccessRule
	paths sets.Set[string]
}

type sources struct {
	byName map[string]*source
	// bySettings has the first source with each.
	bySettings map[string]*source
	given      []*source
}

func (s *sources) add(name string, spec v1alpha1.SecretSourceSpec) *source {
	store, _ := stores.For(spec.StoreSettings) // Checking the source reports this.
	added := &source{store: store, rules: map[string]*rule{}, SecretSource: v1alpha1.SecretSource{
		TypeMeta: typeMeta("SecretSource"), ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec,
	}}
	if s.byName == nil {
		s.byName, s.bySettings = map[string]*source{}, map[string]*source{}
	}
	key := keyOf(spec.StoreSettings)
	s.byName[name], s.bySettings[key] = added, cmp.Or(s.bySettings[key], added)
	return added
}

func (c *conversion) learnSource() {
	var given struct {
		Spec v1alpha1.SecretSourceSpec `json:"spec"`
	}
	if decode(c, &given) {
		found := c.sources.add(c.Name, given.Spec)
		own := c.ownMetadata() // It stays the same object, so it keeps its applier's marks.
		delete(own.Annotations, corev1.LastAppliedConfigAnnotation)
		found.given, found.Labels, found.Annotations = true, own.Labels, own.Annotations
		c.sources.given = append(c.sources.given, found)
	}
}

// source returns the one with these settings, under the wanted name if that is free.
func (c *conversion) source(name string, settings v1alpha1.StoreSettings) *source {
	if same := c.sources.bySettings[keyOf(settings)]; same != nil {
		return same
	}
	name = strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '.'
	}), "-")
	for n, wanted := 2, name; c.sources.byName[name] != nil; n++ {
		name = fmt.Sprint(wanted, "-", n)
	}
	added := c.sources.add(name, v1alpha1.SecretSourceSpec{StoreSettings: settings})
	before := len(c.findings)
	if c.verify(nodeOf(&added.SecretSource), added.Kind, name); len(c.findings) > before {
		delete(c.sources.byName, name)
		delete(c.sources.bySettings, keyOf(settings))
	}
	return added
}

// onlySource stands in for a setting that neither a manifest nor a flag gives: it is the input's one source of that store.
func (c *conversion) onlySource(kind, what, flag string) *source {
	found := slices.DeleteFunc(slices.Clone(c.sources.given), func(s *source) bool { return s.store.Kind != kind })
	if len(found) != 1 {
		c.fail(c.Node, "no manifest holds %s: give it with %s, or add your one %s SecretSource with -f", what, flag, kind)
		return &source{}
	}
	return found[0]
}

// A reader is a source, and those who read from it.
type reader struct {
	*source
	// audiences are access rules without paths.
	audiences []v1alpha1.AccessRule
	// interval is how often they had the store read, if they said.
	interval time.Duration
}

func (s *source) readBy(audience v1alpha1.AccessRule) reader {
	return reader{source: s, audiences: []v1alpha1.AccessRule{audience}}
}

func inNamespace(name string) v1alpha1.AccessRule {
	return v1alpha1.AccessRule{Namespaces: []string{name}}
}

// A grant lets a reader have exactly one path.
type grant struct {
	reader
	path string
}

func (g grant) apply(origin *manifest.Object) {
	g.origin = cmp.Or(g.origin, origin)
	if current := g.Spec.RefreshInterval; !g.given && g.interval > 0 && (current == nil || g.interval < current.Duration) {
		g.Spec.RefreshInterval = &metav1.Duration{Duration: max(g.interval.Truncate(time.Second), time.Second)}
	}
	for _, audience := range g.audiences {
		key := keyOf(audience)
		if g.rules[key] == nil {
			g.rules[key] = &rule{audience, sets.New[string]()}
		}
		g.rules[key].paths.Insert(g.path)
		g.reads = append(g.reads, read{origin, &g.rules[key].AccessRule, g.path})
	}
}

func (m *migration) writeSources() (ok bool) {
	ok = true
	for _, name := range slices.Sorted(maps.Keys(m.sources.byName)) {
		s := m.sources.byName[name]
		if s.origin == nil {
			continue
		}
		s.Spec.Access = append(s.Spec.Access, s.newRules()...)
		c := &conversion{migration: m, Object: s.origin}
		if !s.given {
			c.note("a SecretSource in the cluster is replaced by one of the same name: add yours with -f, and migrate keeps their rules")
		}
		if len(s.Spec.Access) <= maxRules {
			node := nodeOf(&s.SecretSource)
			c.verify(node, s.Kind, name)
			m.Sources.Add(&manifest.Object{Node: node})
		} else {
			c.fail(c.Node, "the SecretSource %s would need %d access rules, over the limit of %d, so nothing is printed: "+
				"write that source with a wider rule, such as one with {namespace}, and add it with -f", name, len(s.Spec.Access), maxRules)
		}
		m.report(c.findings)
		if !c.failed() {
			s.otherRoles(m.Findings)
		}
		ok = ok && !c.failed()
	}
	return ok
}

// newRules leaves out what the source's own rules give. The first rule that matches decides
// the role, so a later one would never apply, and those that name a ServiceAccount go first.
func (s *source) newRules() []v1alpha1.AccessRule {
	for _, old := range s.Spec.Access {
		paths := old.Paths
		if old.Paths = nil; s.rules[keyOf(old)] != nil {
			s.rules[keyOf(old)].paths.Delete(paths...)
		}
	}
	// Namespaces' labels are not known, so a rule with a selector is no proof of access.
	own := resolve.Resolver{Stores: stores.For}
	for _, verb := range verbs {
		spec := v1alpha1.SecretSourceSpec{StoreSettings: s.Spec.StoreSettings}
		for _, old := range s.Spec.Access {
			if old.NamespaceSelector == nil && allows(old, verb) {
				old.Allow = nil
				spec.Access = append(spec.Access, old)
			}
		}
		own.SetSource(string(verb), spec)
	}

	var rules []v1alpha1.AccessRule
	for _, key := range slices.Sorted(maps.Keys(s.rules)) {
		wanted := s.rules[key]
		needed := slices.DeleteFunc(sets.List(wanted.paths), func(path string) bool {
			return len(wanted.Namespaces) == 1 && own.Authorize(
				resolve.Caller{Namespace: wanted.Namespaces[0], ServiceAccount: strings.Join(wanted.ServiceAccounts, "")}, referenceTo(string(verbOf(wanted.AccessRule)), path)) == nil
		})
		for paths := range slices.Chunk(needed, maxRulePaths) {
			rules = append(rules, wanted.AccessRule)
			rules[len(rules)-1].Paths = paths
		}
	}
	slices.SortStableFunc(rules, func(a, b v1alpha1.AccessRule) int { return len(b.ServiceAccounts) - len(a.ServiceAccounts) })
	return rules
}

// referenceTo takes a rule's path, which may end in /*.
func referenceTo(source, path string) expr.Reference {
	path, children := strings.CutSuffix(path, "/*")
	return expr.Reference{Source: source, Path: path, Children: children}
}

var verbs = []v1alpha1.Verb{v1alpha1.Read, v1alpha1.Issue}

func allows(rule v1alpha1.AccessRule, verb v1alpha1.Verb) bool {
	return slices.Contains(rule.Allow, verb) || len(rule.Allow) == 0 && verb == v1alpha1.Read
}

// verbOf is what an audience's paths most likely need.
func verbOf(audience v1alpha1.AccessRule) v1alpha1.Verb {
	if allows(audience, v1alpha1.Issue) {
		return v1alpha1.Issue
	}
	return v1alpha1.Read
}

func keyOf[T v1alpha1.AccessRule | v1alpha1.StoreSettings](value T) string {
	text, err := json.Marshal(value)
	utilruntime.Must(err)
	return string(text)
}
