package vault

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
	"github.com/keyferry/keyferry/providers/internal/transport"
)

const (
	// mountsMaxAge bounds how long a change of mounts can go unseen while every read succeeds.
	mountsMaxAge = 2 * time.Minute
	// mountsKept is how long a table can stand in while Vault throttles the listing of a newer one.
	mountsKept = 24 * time.Hour
)

// A mount is one secrets engine.
type mount struct {
	Type    string `json:"type"`
	Options struct {
		Version string `json:"version"`
	} `json:"options"`

	// path ends in a slash.
	path string
}

func (m mount) isKV() bool { return m.Type == "kv" || m.Type == "generic" }

// rest is what follows the mount in path.
func (m mount) rest(path string) string {
	return strings.TrimSuffix(strings.TrimPrefix(path+"/", m.path), "/")
}

func (m mount) versioned() bool { return m.Options.Version == "2" }

// A mountTable is the mounts in which one role may do anything.
type mountTable struct {
	ByPath map[string]mount `json:"secret"`

	listedAt time.Time
}

// listMounts logs in again if the role's token is dead. Every live token may make this call whatever
// its policy, so it tells a dead token from a denied path, which Vault answers alike.
func (p *provider) listMounts(ctx context.Context, key string) (*mountTable, time.Time, error) {
	var table mountTable
	caller := memo.Identity(key)
	err := p.tokens.Use(ctx, key, func(token string) (dead bool, err error) {
		r, err := p.client.get(transport.ForIndex(ctx), token, "sys/internal/ui/mounts", nil)
		if err != nil {
			return false, err
		}
		if r.status == http.StatusForbidden {
			return true, providers.Errorf(providers.Denied,
				"Vault refused the token of %s as expired, revoked or for another namespace: check the source's auth and namespace", roleOf(caller))
		}
		if table, err = decode[mountTable](r); err == nil && table.ByPath == nil {
			err = peer.Garbled()
		}
		return false, err
	})
	table.listedAt = time.Now()
	kept := mountsKept
	if caller.Token != "" {
		kept = workloadKept
	}
	return &table, table.listedAt.Add(kept), peer.Failure(err)
}

// find returns the mount that holds the request's path, if that is of the sort that the request is for.
func (t *mountTable) find(request providers.Request) (mount, error) {
	path := request.Path
	// Vault never nests mounts, so the first match is the only one.
	end := 0
	for segment := range strings.SplitSeq(path, "/") {
		end += len(segment) + 1
		prefix := (path + "/")[:end]
		found, ok := t.ByPath[prefix]
		found.path = prefix
		switch {
		case prefix == "auth/", prefix == "sys/", prefix == "identity/", prefix == "cubbyhole/":
			return mount{}, providers.Errorf(providers.Invalid, "%q belongs to Vault itself, and keyferry calls nothing there: keep the secret in KV", path)
		case !ok:
		case found.isKV() && request.Engine:
			return mount{}, elsewhere(providers.Denied, "%q is in a KV mount, which takes no parameters and needs an access rule with allow: [read]: ask an administrator for one", path)
		case !found.isKV() && !request.Engine:
			return mount{}, elsewhere(providers.Invalid,
				"%q is not in a KV mount but in one of the %s engine: ask an administrator for an access rule with allow: [issue]", path, found.Type)
		default:
			return found, nil
		}
	}
	return mount{}, elsewhere(providers.Denied, "%q is in no Vault mount that %s may use: check the start of the path, and the role's policy", path, roleOf(request))
}

func elsewhere(class providers.Class, format string, args ...any) error {
	return &providers.Error{Class: class, Message: fmt.Sprintf(format, args...), Elsewhere: true}
}
