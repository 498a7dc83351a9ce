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

// newLogin returns what gets a token for a role, or for the source's own identity if the role is empty.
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
	return func(ctx context.Context, role string) (string, time.Time, error) {
		role = cmp.Or(role, ownRole)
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
		r, err := c.post(attempt, id, "auth/token/renew-self", map[string]string{})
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
