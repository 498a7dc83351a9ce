package resolve

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
)

const serviceAccountMark = "{serviceAccount}"

// flat lets * match a slash, since a role has no segments, though an ARN holds slashes.
var flat = strings.NewReplacer("/", "\x00")

// isWorkloads reports whether the store sees the caller's own ServiceAccount.
func (r *rule) isWorkloads() bool { return r.Identity == v1alpha1.WorkloadIdentity }

// compileIdentity checks whom the rule has the store see.
func (r *rule) compileIdentity(store stores.Store) error {
	switch {
	case !r.isWorkloads() && store.WorkloadsOnly:
		return errors.New("keyferry has no identity of its own in this store: set identity to workload, or remove auth.none")
	case !r.isWorkloads() && r.Role != "" && !store.HasRoles:
		return errors.New("this store, with this way of logging in, has no roles: remove role")
	case !r.isWorkloads() && (len(r.Roles) > 0 || strings.Contains(r.Role, serviceAccountMark)):
		return fmt.Errorf("a tenant may have a say in the role only if the store itself checks the caller: set identity to workload, or remove roles and %s", serviceAccountMark)
	case !r.isWorkloads():
		return nil
	case store.Audience == "":
		return errors.New("this store, with these settings, takes no ServiceAccount token: see its page in the manual, or remove identity")
	case store.Audience == wire.Audience || strings.HasPrefix(store.Audience, "https://kubernetes.default"):
		return fmt.Errorf("with a token for %s, keyferry and the store could act as the workload in the cluster: give the store an audience of its own", store.Audience)
	}
	r.Role, r.Roles = strings.TrimSpace(r.Role), slices.Clone(r.Roles)
	for i, role := range r.Roles {
		r.Roles[i] = strings.TrimSpace(role)
	}
	switch all := fillRole(r.Role+strings.Join(r.Roles, ""), Caller{}); {
	case r.Role == "" && len(r.Roles) == 0 && !store.RoleIsOptional:
		return errors.New("say which role the ServiceAccount is to take: set role or roles")
	case strings.Contains(r.Role, "*"):
		return errors.New("role is one role, and no pattern: move it to roles, from which a reference picks with ?role=")
	case strings.ContainsAny(all, "{}"):
		return fmt.Errorf("the only placeholders in a role are %s and %s: correct the spelling", namespaceMark, serviceAccountMark)
	case strings.ContainsFunc(all, unicode.IsSpace):
		return errors.New("a role holds a space or a line break: write one role in role, or in each item of roles")
	}
	return nil
}

func fillRole(text string, caller Caller) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, namespaceMark, caller.Namespace), serviceAccountMark, caller.ServiceAccount)
}

// roleFor returns the role that a reference has picked, or else the rule's own. Under keyferry's identity it may not
// even pick that one, or it could reach past an earlier rule with a lesser role.
func (r *rule) roleFor(caller Caller, picked string) (string, error) {
	own := fillRole(r.Role, caller)
	if picked == "" || picked == own && r.isWorkloads() {
		return own, nil
	}
	for _, glob := range r.Roles {
		if matched, _ := path.Match(flat.Replace(literal.Replace(fillRole(glob, caller))), flat.Replace(picked)); matched {
			return picked, nil
		}
	}
	return "", providers.Errorf(providers.Denied, "the access rule for this path does not let a reference pick the role %.100q: "+
		"remove role=, or ask an administrator for a rule with identity: workload that has it in roles", picked)
}
