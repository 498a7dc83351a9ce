// Package providers is the one interface behind which every secret store sits.
// It knows nothing of pods, references or access rules.
package providers

import (
	"context"
	"time"
)

// MaxSecretSize is the most that one secret may hold, which is also the limit of a Kubernetes Secret.
const MaxSecretSize = 1 << 20

// MaxChildren is the most names that one listing may return.
const MaxChildren = 1000

// ProbeName is read by Check in the cloud stores. It need not exist: to be told so, or to be denied it, proves address and identity.
const ProbeName = "keyferry-check"

// A Provider reads one store. It is safe for concurrent use, gives up when ctx ends,
// caches no value and does not retry: its caller shares, paces and repeats reads.
// Every error it returns is an *Error.
type Provider interface {
	// Read returns one secret. A deleted or disabled one is NotFound, never empty.
	Read(ctx context.Context, request Request) (Secret, error)
	// List returns the sorted names of the secrets directly under request.Path, without that
	// prefix and without folders. An empty path is the top of the store. No children is NotFound.
	List(ctx context.Context, request Request) ([]string, error)
	// Check reports what is wrong with the store's address or keyferry's identity there.
	Check(ctx context.Context) error
	// Close releases connections. Calls in flight may fail.
	Close()
}

// A Request names one secret, or one folder to list.
type Request struct {
	// Path has passed the store's CheckPath.
	Path string
	// Version is empty for the current one. It is the tenant's text: treat it as such.
	Version string
	// Role is who to read as. Empty means the source's own identity.
	Role string
	// Namespace is the caller's. It is set only for stores whose paths are relative to it.
	Namespace string

	// Engine is set if Path is one of an engine other than that for stored secrets, and has passed the store's CheckEngine.
	Engine bool
	// Parameters are for such an engine, as a URL's query in the order of their names. Their values are the tenant's text.
	Parameters string

	// ServiceAccount is set if the store is to see the caller, and not keyferry. Token is then that one's, for the store's audience.
	// A provider shows it for Role, uses none of the source's own credentials, and keeps what it gets for it apart from any other.
	ServiceAccount ServiceAccount
	Token          Token `json:"-"`
}

// A ServiceAccount is a workload's identity.
type ServiceAccount struct{ Namespace, Name string }

// String is empty for no ServiceAccount.
func (s ServiceAccount) String() string {
	if s.Name == "" {
		return ""
	}
	return s.Namespace + "/" + s.Name
}

// A Secret is what a store holds under one path: either Data or Fields.
type Secret struct {
	// Data is the content of a secret that is one piece of text, JSON or binary.
	Data Bytes
	// Fields is not nil for stores whose secrets are named byte strings.
	Fields map[string]Bytes
	// Version is the store's own name for this content, or empty if it has none.
	// It is shown to users, so it is never derived from the value.
	Version string

	// Issued is set, and there is no content, where each holder gets a value of its own from the Issuer. The read has shown that it may.
	Issued bool
	// Rotates is set where the store replaces the value by itself, after which the old one no longer works. It is when to read again.
	Rotates time.Time
}

// Credentials returns the data of a Secret in keyferry's namespace, or an *Error.
// A provider asks while it is being built: it is built again when the Secret changes.
type Credentials func(ctx context.Context, name string) (map[string]Bytes, error)

// Optional is Require for a key that may be absent.
func (c Credentials) Optional(ctx context.Context, name, key string) (string, error) {
	data, err := c(ctx, name)
	return data[key].trimmed(), err
}

// Require returns one key of a credentials Secret, less the white space that
// `echo` or an editor leaves around a token.
func (c Credentials) Require(ctx context.Context, name, key string) (string, error) {
	text, err := c.Optional(ctx, name, key)
	if err != nil {
		return "", err
	}
	if text == "" {
		return "", Errorf(Invalid, "the Secret %q in keyferry's namespace has nothing under the key %q: add it", name, key)
	}
	return text, nil
}

// A Notifier is a Provider that learns of changes without polling.
type Notifier interface {
	// Notify calls changed, from another goroutine, whenever the secret may differ from the given version. It does not block.
	Notify(request Request, version string, changed func()) (stop func())
}
