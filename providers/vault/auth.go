package vault

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
)

const (
	// workloadKept bounds the use of a workload's login and mounts for reading.
	workloadKept = 10 * time.Minute
	// workloadTTL is what such a login is cut to, since there is one for each pod.
	workloadTTL = 15 * time.Minute
)

// HasRoles reports whether the source's way of logging in takes a role.
func HasRoles(settings *v1alpha1.VaultStore) bool {
	return settings.Auth.Kubernetes != nil || settings.Auth.JWT != nil
}

// Audience is that of a workload's token, if the source's way of logging in takes one.
func Audience(settings *v1alpha1.VaultStore) string {
	if HasRoles(settings) {
		return "vault"
	}
	return ""
}

// keyOf names whom a request is made as, if the source can log in as that.
func (p *provider) keyOf(request providers.Request) (string, error) {
	isWorkload := request.Token != "" || request.ServiceAccount.Name != ""
	switch {
	case isWorkload && !HasRoles(p.settings):
		return "", providers.Errorf(providers.Invalid, "the access rule has identity: workload, which needs auth.kubernetes or auth.jwt: use one of those")
	case isWorkload && (request.Token == "" || request.Role == ""):
		return "", providers.Errorf(providers.Invalid,
			"the ServiceAccount %q came without a token or a role for Vault: name a role, and create the pod again", request.ServiceAccount)
	case request.Role != "" && !HasRoles(p.settings):
		return "", providers.Errorf(providers.Invalid,
			"the access rule names the role %q, which needs auth.kubernetes or auth.jwt: use one of those, or remove the role", request.Role)
	}
	return memo.KeyOf(request), nil
}

// roleOf names, for a message, the role whose policy decides a request.
func roleOf(request providers.Request) string {
	switch {
	case request.Token != "":
		return fmt.Sprintf("the role %q of the ServiceAccount %q", request.Role, request.ServiceAccount)
	case request.Role != "":
		return fmt.Sprintf("keyferry's role %q", request.Role)
	}
	return "keyferry's role"
}

// loginToRead gets a token that reads share.
func (p *provider) loginToRead(ctx context.Context, key string) (string, time.Time, error) {
	token, expiry, err := p.login(ctx, key)
	if err != nil || memo.Identity(key).Token == "" {
		return token, expiry, err
	}
	if time.Until(expiry) > workloadTTL {
		// A token that cannot be shortened still reads, and ends with its role's TTL.
		_, _ = p.client.post(ctx, token, renewSelfPath, map[string]string{"increment": workloadTTL.String()})
	}
	return token, earliest(expiry, time.Now().Add(workloadKept)), nil
}

// newLogin returns what gets a token for a key of memo.KeyOf. The empty one is the source's own identity.
// Work in the background ends when closed does.
func (c *client) newLogin(
	ctx context.Context, settings *v1alpha1.VaultStore, credentials providers.Credentials, tokenFile string, cluster *kube.Cluster, closed <-chan struct{},
) (memo.Fetch[string], error) {
	switch auth := settings.Auth; {
	case auth.Kubernetes != nil:
		return c.roleLogin(cmp.Or(auth.Kubernetes.MountPath, "kubernetes"), auth.Kubernetes.Role, tokenFile), nil
	case auth.JWT != nil:
		return c.roleLogin(cmp.Or(auth.JWT.MountPath, "jwt"), auth.JWT.Role, tokenFile), nil
	case auth.AppRole != nil:
		secretID, err := credentials.Require(ctx, auth.AppRole.SecretRef.Name, auth.AppRole.SecretRef.Key)
		mount, fields := cmp.Or(auth.AppRole.MountPath, "approle"), map[string]string{"role_id": auth.AppRole.RoleID, "secret_id": secretID}
		guard := &lockoutGuard{
			cluster: cluster, secretName: auth.AppRole.SecretRef.Name,
			credential: fmt.Sprintf("%q", []string{string(settings.Address), settings.Namespace, mount, auth.AppRole.RoleID, secretID}),
		}
		return guard.around(func(ctx context.Context, _ string) (string, time.Time, error) {
			return c.login(ctx, mount, fields, secretID, "that the role allows keyferry's address and is not locked out (`vault read sys/locked-users`)")
		}), err
	case auth.TokenSecretRef != nil:
		id, err := credentials.Require(ctx, auth.TokenSecretRef.Name, auth.TokenSecretRef.Key)
		var renewal sync.Once
		return func(ctx context.Context, _ string) (string, time.Time, error) {
			renewal.Do(func() { go c.keepAlive(context.WithoutCancel(ctx), id, closed) })
			return id, time.Time{}, nil
		}, err
	}
	return nil, providers.Errorf(providers.Invalid, "the source names no way to log in: set auth.kubernetes, jwt, appRole or tokenSecretRef")
}

func (c *client) roleLogin(mount, ownRole, tokenFile string) memo.Fetch[string] {
	return func(ctx context.Context, key string) (string, time.Time, error) {
		caller := memo.Identity(key)
		if jwt := string(caller.Token); jwt != "" {
			fix := fmt.Sprintf(`that the role %q is bound to the ServiceAccount %q in the namespace %q and to the audience "vault"`,
				caller.Role, caller.ServiceAccount.Name, caller.ServiceAccount.Namespace)
			return c.login(ctx, mount, map[string]string{"role": caller.Role, "jwt": jwt}, jwt, fix)
		}
		role := cmp.Or(caller.Role, ownRole)
		content, err := os.ReadFile(tokenFile)
		jwt := strings.TrimSpace(string(content))
		if err != nil || jwt == "" {
			return "", time.Time{}, providers.Errorf(providers.Invalid, "keyferry has no ServiceAccount token for Vault at %q: mount one there, as the chart does", tokenFile)
		}
		fix := fmt.Sprintf(`that the role %q is bound to both of keyferry's ServiceAccounts and to the audience "vault"`, role)
		return c.login(ctx, mount, map[string]string{"role": role, "jwt": jwt}, jwt, fix)
	}
}

// login posts fields to an auth method. Vault's reason for a refusal is passed on, less the credential.
func (c *client) login(ctx context.Context, mount string, fields map[string]string, credential, fix string) (string, time.Time, error) {
	started := time.Now()
	r, err := c.post(ctx, "", "auth/"+mount+"/login", fields)
	switch {
	case err != nil:
		return "", time.Time{}, err
	case r.says("invalid role or secret ID"), r.says("invalid secret id"): // The second is from older Vaults.
		return "", time.Time{}, errWrongSecretID
	case r.status != http.StatusOK:
		reason := strings.ReplaceAll(strings.Join(r.Errors, "; "), credential, "[redacted]")
		return "", time.Time{}, providers.Errorf(providers.Denied, "Vault refused the login at auth/%s (%.200q): check that the method is enabled there, and %s",
			mount, strings.Join(strings.Fields(reason), " "), fix)
	case r.Auth == nil || r.Auth.ClientToken == "":
		return "", time.Time{}, peer.Garbled()
	case r.Auth.LeaseDuration == 0:
		return r.Auth.ClientToken, time.Time{}, nil
	}
	return r.Auth.ClientToken, started.Add(time.Duration(r.Auth.LeaseDuration) * time.Second), nil
}

// keepAlive renews a static token, whether or not it is in use, until Vault says that it cannot be renewed.
func (c *client) keepAlive(ctx context.Context, id string, closed <-chan struct{}) {
	for {
		attempt, cancel := context.WithTimeout(ctx, memo.Timeout)
		r, err := c.post(attempt, id, renewSelfPath, map[string]string{})
		cancel()
		pause := memo.Pause
		if err == nil {
			if r.Auth == nil || !r.Auth.Renewable || r.Auth.LeaseDuration <= 0 {
				return
			}
			pause = time.Duration(r.Auth.LeaseDuration) * time.Second / 3
		}
		select {
		case <-time.After(pause):
		case <-closed:
			return
		}
	}
}
