package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve/expr"
)

// ErrNoRule is wrapped by a refusal for which no rule matches both the caller and the path.
var ErrNoRule = providers.Errorf(providers.Denied, "no access rule")

// Authorize reports why caller may not have ref. It does no I/O.
func (r *Resolver) Authorize(caller Caller, ref expr.Reference) error {
	_, ways, err := r.authorize(caller, ref)
	for _, way := range ways {
		err = cmp.Or(err, way.err)
	}
	return err
}

// Account returns the cloud account in which caller's ref is read, where its role decides that. The same path in another is another secret.
func (r *Resolver) Account(caller Caller, ref expr.Reference) string {
	if found := r.source(ref.Source); found == nil || found.store.AccountOf == nil {
		return ""
	}
	found, ways, err := r.authorize(caller, ref)
	if err != nil || found.store.AccountOf == nil {
		return ""
	}
	return found.store.AccountOf(ways[0].Role)
}

// Audience returns that of the token which a source's store takes from workloads. It is empty if no rule has identity: workload.
func (r *Resolver) Audience(source string) string {
	found := r.source(source)
	if found == nil || found.Err != nil || !slices.ContainsFunc(found.rules, func(r rule) bool { return r.isWorkloads() }) {
		return ""
	}
	return found.store.Audience
}

// Audiences returns the Audience of every source that has one, each once.
func (r *Resolver) Audiences() (audiences []string) {
	for name := range r.sources.Range {
		source, _ := name.(string)
		if audience := r.Audience(source); audience != "" && !slices.Contains(audiences, audience) {
			audiences = append(audiences, audience)
		}
	}
	return audiences
}

// A key is one read that callers can share. It is made only by authorize, so no cache is reached unchecked.
type key struct {
	providers.Request
	list bool
}

// A way is a key that a rule gives, and why the caller cannot use it, if it cannot.
type way struct {
	key
	err error
}

// authorize returns the ways in which caller may have ref. There can be two, since only the store knows whether a path is an engine's.
func (r *Resolver) authorize(caller Caller, ref expr.Reference) (found *source, ways []way, err error) {
	if found, err = r.usableSource(ref.Source); err != nil {
		return nil, nil, err
	}
	if err := found.checkPath(ref); err != nil {
		return nil, nil, err
	}
	if ref.Parameters != "" {
		if err := found.checkEngine(ref); err != nil {
			return nil, nil, err
		}
	}
	var nearest error
	for _, verb := range []v1alpha1.Verb{v1alpha1.Read, v1alpha1.Issue} {
		// Of two refusals, the one about stored secrets stands, unless parameters show that an engine is meant.
		switch k, err := found.firstKey(verb, caller, ref); {
		case err == nil && k.ServiceAccount.Name != "" && caller.CheckToken != nil:
			// The lack of a token does not pass a pod on to a later rule, or it could choose who the store sees.
			ways = append(ways, way{k, caller.CheckToken(found.store.Audience)})
		case err == nil:
			ways = append(ways, way{key: k})
		case !errors.Is(err, ErrNoRule) && (nearest == nil || ref.Parameters != ""):
			nearest = err
		}
	}
	if len(ways) == 0 {
		return nil, nil, cmp.Or(nearest, fmt.Errorf("%w of the SecretSource %q allows this path to %s: correct the path, or ask an administrator for a rule",
			ErrNoRule, ref.Source, caller.describe()))
	}
	return found, ways, nil
}

func (c Caller) describe() string {
	switch {
	case c.ServiceAccount == "":
		return fmt.Sprintf("the namespace %q", c.Namespace)
	case c.NotAPod:
		return fmt.Sprintf("a synced Secret with the ServiceAccount %q in the namespace %q", c.ServiceAccount, c.Namespace)
	default:
		return fmt.Sprintf("the ServiceAccount %q in the namespace %q", c.ServiceAccount, c.Namespace)
	}
}

// firstKey is by the first rule that can serve the caller. With none, it says why the first that matches cannot, or is ErrNoRule.
func (s *source) firstKey(verb v1alpha1.Verb, caller Caller, ref expr.Reference) (_ key, refusal error) {
	judged := ref.Path
	if ref.Children {
		judged = expr.JoinPath(judged, "*")
	}
	if s.store.FoldsCase {
		judged = foldCase(judged)
	}
	for i := range s.rules {
		if rule := &s.rules[i]; rule.grants(verb) && rule.allows(caller, judged) {
			k, err := s.keyFor(rule, verb, caller, ref)
			if err == nil {
				return k, nil
			}
			refusal = cmp.Or(refusal, err)
		}
	}
	return key{}, cmp.Or(refusal, ErrNoRule)
}

// keyFor is for a rule that matches the caller and the path.
func (s *source) keyFor(rule *rule, verb v1alpha1.Verb, caller Caller, ref expr.Reference) (k key, err error) {
	k = key{providers.Request{Path: ref.Path, Version: ref.Version, Parameters: ref.Parameters, Engine: verb == v1alpha1.Issue}, ref.Children}
	if k.Engine {
		if err := s.checkEngine(ref); err != nil {
			return key{}, err
		}
	} else if ref.Parameters != "" {
		return key{}, providers.Errorf(providers.Denied, "the access rule for this path allows only stored secrets, which take no parameters: ask an administrator for allow: [issue]")
	}
	if rule.isWorkloads() && caller.ServiceAccount == "" {
		return key{}, providers.Errorf(providers.Denied, "the access rule for this path has identity: workload, so the store must see a ServiceAccount: set serviceAccountName")
	}
	if k.Role, err = rule.roleFor(caller, ref.Role); err != nil {
		return key{}, err
	}
	if s.store.PerNamespace {
		k.Namespace = caller.Namespace
	}
	if !rule.isWorkloads() {
		return k, nil
	}
	if k.Role == "" && !s.store.RoleIsOptional {
		return key{}, providers.Errorf(providers.Denied, "the access rule for this path names no role to read as: add ?role= to the reference")
	}
	k.ServiceAccount = providers.ServiceAccount{Namespace: caller.Namespace, Name: caller.ServiceAccount}
	return k, nil
}

func (s *source) checkEngine(ref expr.Reference) error {
	switch {
	case s.store.CheckEngine == nil:
		return errors.New("this store takes no parameters: the options are version, optional, role, prefix and case")
	case ref.Children || ref.Version != "":
		return errors.New("an engine has no folders and no versions: remove /* or version=, or ask an administrator for allow: [read] if this is a stored secret")
	default:
		return s.store.CheckEngine(ref.Path, ref.Parameters)
	}
}

func (s *source) checkPath(ref expr.Reference) error {
	if ref.Children && ref.Path == "" {
		return nil
	}
	if err := expr.CheckPath(ref.Path); err != nil {
		return err
	}
	if s.store.CheckPath != nil {
		return s.store.CheckPath(ref.Path)
	}
	if strings.HasPrefix(ref.Path, "/") {
		return errors.New("a path in this store does not start with /: remove it")
	}
	return nil
}
