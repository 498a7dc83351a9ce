package migrate

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/check"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve"
)

// A read is one path that an object had read, for an audience and under its role.
type read struct {
	origin   *manifest.Object
	audience *v1alpha1.AccessRule
	path     string
}

// A ruleBook tells which of a source's rules is the first to match, which a resolver does not say.
type ruleBook struct {
	*source
	// Each rule is a source of its own, named by its index. Namespaces' labels are not known, so any will do.
	anyLabels, anyName resolve.Resolver
}

// otherRoles names the reads that the finished rules give to another role than they had.
func (s *source) otherRoles(findings *manifest.FindingSet) {
	hasRole := func(r v1alpha1.AccessRule) bool { return r.Role != "" }
	if !slices.ContainsFunc(s.Spec.Access, hasRole) && !slices.ContainsFunc(s.reads, func(r read) bool { return hasRole(*r.audience) }) {
		return
	}
	book := &ruleBook{source: s, anyLabels: resolve.Resolver{Stores: stores.For}, anyName: resolve.Resolver{Stores: stores.For}}
	alone := func(rule v1alpha1.AccessRule) v1alpha1.SecretSourceSpec {
		rule.Allow = nil // An engine would ask for parameters, so otherRole compares the verbs.
		return v1alpha1.SecretSourceSpec{StoreSettings: s.Spec.StoreSettings, Access: []v1alpha1.AccessRule{rule}}
	}
	for i, rule := range s.Spec.Access {
		book.anyName.SetSource(strconv.Itoa(i), alone(check.ForAnyNamespace(rule)))
		if rule.NamespaceSelector = nil; len(rule.Namespaces) == 0 {
			rule.Namespaces = []string{"*"}
		}
		book.anyLabels.SetSource(strconv.Itoa(i), alone(rule))
	}
	for _, r := range s.reads {
		namespaces := r.audience.Namespaces
		if len(namespaces) == 0 {
			namespaces = []string{""}
		}
		for _, namespace := range namespaces {
			if message := book.otherRole(r, namespace); message != "" {
				findings.Add(r.origin.Finding(manifest.Warning, manifest.Node{}, message))
			}
		}
	}
}

// otherRole takes an empty namespace for one that only a selector picks.
func (b *ruleBook) otherRole(r read, namespace string) string {
	resolver, caller := &b.anyLabels, resolve.Caller{Namespace: namespace, ServiceAccount: strings.Join(r.audience.ServiceAccounts, "")}
	if namespace == "" {
		resolver, caller.Namespace = &b.anyName, "any"
	}
	for i, rule := range b.Spec.Access {
		if !allows(rule, verbOf(*r.audience)) || resolver.Authorize(caller, referenceTo(strconv.Itoa(i), r.path)) != nil {
			continue
		}
		certain := (rule.NamespaceSelector == nil || reflect.DeepEqual(rule.NamespaceSelector, r.audience.NamespaceSelector)) &&
			(namespace != "" || len(rule.Namespaces) == 0 && !strings.Contains(strings.Join(rule.Paths, ""), "{namespace}"))
		if got, wanted := b.describeRole(rule.Role, namespace), b.describeRole(r.audience.Role, namespace); got != wanted {
			verb := "may match"
			if certain {
				verb = "matches"
			}
			return fmt.Sprintf("access rule %d of the SecretSource %s %s first, so %.200s would be read as %s, not %s: "+
				"check that this suits you, or put a rule for this object alone before it", i+1, b.Name, verb, r.path, got, wanted)
		}
		if certain {
			break
		}
	}
	return ""
}

func (s *source) describeRole(role, namespace string) string {
	if vault := s.Spec.Vault; vault != nil {
		role = cmp.Or(role, cmp.Or(vault.Auth.Kubernetes, vault.Auth.JWT, &v1alpha1.VaultRoleAuth{}).Role)
	}
	if role == "" {
		return "the source's own identity"
	}
	return "the role " + strings.ReplaceAll(role, "{namespace}", cmp.Or(namespace, "{namespace}"))
}
