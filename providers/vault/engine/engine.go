// Package engine lists the endpoints of Vault's secrets engines that keyferry may call. It does no I/O.
package engine

import (
	"net/http"
	"slices"
)

// A Kind is what an endpoint gives.
type Kind int

const (
	// Issued is a new value at each call.
	Issued Kind = iota
	// Static is a credential that all share, and that Vault rotates.
	Static
	// Public is the same for all, and changes only when an administrator changes it.
	Public
	// Plaintext is what a ciphertext holds.
	Plaintext
)

// An Endpoint is one call of one engine.
type Endpoint struct {
	// Engine is the type of the mount.
	Engine string
	// Pattern is the path under the mount. NAME stands for one name, and NAMES for one that may hold slashes.
	Pattern string
	Method  string
	Kind    Kind

	Required, Optional []string
}

const get, post = http.MethodGet, http.MethodPost

var (
	awsOptions    = []string{"ttl", "role_arn", "role_session_name"}
	gcpKeyOptions = []string{"ttl", "key_algorithm", "key_type"}
	pkiOptions    = []string{"ttl", "alt_names", "ip_sans", "uri_sans", "other_sans", "exclude_cn_from_sans", "private_key_format", "remove_roots_from_chain"}
)

var endpoints = []Endpoint{
	{"database", "creds/NAME", get, Issued, nil, nil},
	{"database", "static-creds/NAME", get, Static, nil, nil},
	{"aws", "creds/NAME", get, Issued, nil, awsOptions},
	{"aws", "sts/NAME", post, Issued, nil, awsOptions},
	{"aws", "static-creds/NAME", get, Static, nil, nil},
	{"gcp", "roleset/NAME/token", get, Issued, nil, nil},
	{"gcp", "static-account/NAME/token", get, Issued, nil, nil},
	{"gcp", "impersonated-account/NAME/token", get, Issued, nil, nil},
	{"gcp", "roleset/NAME/key", get, Issued, nil, gcpKeyOptions},
	{"gcp", "static-account/NAME/key", get, Issued, nil, gcpKeyOptions},
	{"azure", "creds/NAME", get, Issued, nil, nil},
	{"consul", "creds/NAME", get, Issued, nil, nil},
	{"rabbitmq", "creds/NAME", get, Issued, nil, nil},
	{"ldap", "creds/NAMES", get, Issued, nil, nil},
	{"ldap", "static-cred/NAMES", get, Static, nil, nil},
	{"kubernetes", "creds/NAME", post, Issued, []string{"kubernetes_namespace"}, []string{"ttl", "audiences"}},
	{"pki", "issue/NAME", post, Issued, []string{"common_name"}, pkiOptions},
	{"pki", "issuer/NAME/issue/NAME", post, Issued, []string{"common_name"}, pkiOptions},
	{"pki", "cert/ca", get, Public, nil, nil},
	{"pki", "cert/ca_chain", get, Public, nil, nil},
	{"ssh", "issue/NAME", post, Issued, nil, []string{"ttl", "valid_principals", "cert_type", "key_id", "key_type", "key_bits"}},
	{"transit", "decrypt/NAME", post, Plaintext, []string{"ciphertext"}, []string{"context", "associated_data"}},
}

// IsParameter reports whether any endpoint takes a parameter of this name.
func IsParameter(name string) bool {
	return slices.ContainsFunc(endpoints, func(e Endpoint) bool { return e.takes(name) })
}

// Capability is what a policy must allow on the endpoint's path.
func (e Endpoint) Capability() string {
	if e.Method == post {
		return "update"
	}
	return "read"
}

func (e Endpoint) takes(name string) bool {
	return slices.Contains(e.Required, name) || slices.Contains(e.Optional, name)
}
