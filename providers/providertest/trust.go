package providertest

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/keyferry/keyferry/providers"
)

// Workload returns a request for path from a new pod of account, whose token is for audience.
func Workload(account providers.ServiceAccount, audience, role, path string) providers.Request {
	claims := fmt.Appendf(nil, `{"sub":%q,"aud":[%q],"jti":%q}`, subject(account), audience, rand.Text())
	token := "e30." + base64.RawURLEncoding.EncodeToString(claims) + "." + Canary
	return providers.Request{Path: path, Role: role, ServiceAccount: account, Token: providers.Token(token)}
}

func subject(account providers.ServiceAccount) string {
	return "system:serviceaccount:" + account.Namespace + ":" + account.Name
}

// Subject returns that of a ServiceAccount token, or "" if it is not one for audience. It checks no signature.
func Subject(token, audience string) string {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return ""
	}
	var claims struct {
		Sub string
		Aud []string
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || !slices.Contains(claims.Aud, audience) {
		return ""
	}
	return claims.Sub
}

// Trust is which ServiceAccounts a stand-in lets take which roles. The zero value has none.
type Trust struct{ allowed sync.Map }

// Allow lets account take role.
func (t *Trust) Allow(account providers.ServiceAccount, role string) {
	t.allowed.Store([2]string{subject(account), role}, true)
}

// Allows reports whether a token's subject may take role.
func (t *Trust) Allows(subject, role string) bool {
	_, allowed := t.allowed.Load([2]string{subject, role})
	return allowed
}
