package memo

import (
	"strings"

	"github.com/keyferry/keyferry/providers"
)

// KeyOf names whom a request is made as, which for keyferry's own identity is the role alone.
// A workload's has its token too, so that a new pod is checked by the store itself. Never show one.
func KeyOf(request providers.Request) string {
	if request.Token == "" {
		return request.Role
	}
	return request.Role + "\n" + request.ServiceAccount.String() + "\n" + string(request.Token)
}

// Identity returns the Role, ServiceAccount and Token that KeyOf was given.
func Identity(key string) (request providers.Request) {
	var account, token string
	request.Role, account, _ = strings.Cut(key, "\n")
	account, token, _ = strings.Cut(account, "\n")
	request.ServiceAccount.Namespace, request.ServiceAccount.Name, _ = strings.Cut(account, "/")
	request.Token = providers.Token(token)
	return request
}
