// Package vault reads the KV mounts of HashiCorp Vault and OpenBao, and calls the other engines that package engine lists.
package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
)

// versionPattern leaves out 0, which Vault takes to mean the current version.
var versionPattern = regexp.MustCompile(`^[1-9][0-9]{0,8}$`)

type provider struct {
	settings *v1alpha1.VaultStore
	client   *client
	// login asks Vault each time. tokens and mounts are what reads share, by the keys of memo.KeyOf.
	login   memo.Fetch[string]
	tokens  *memo.Cache[string]
	mounts  *memo.Cache[*mountTable]
	overdue overdueRotations
	stop    func()
}

// New returns a provider for one Vault. tokenFile is read at each kubernetes or jwt login.
// cluster is where keyferry's processes note a refused AppRole login for each other. It may be nil.
func New(
	ctx context.Context, settings *v1alpha1.VaultStore, credentials providers.Credentials, tokenFile string, cluster *kube.Cluster,
) (providers.Provider, error) {
	c, err := newClient(settings)
	if err != nil {
		return nil, err
	}
	closed := make(chan struct{})
	login, err := c.newLogin(ctx, settings, credentials, tokenFile, cluster, closed)
	if err != nil {
		return nil, err
	}
	p := &provider{settings: settings, client: c, login: login, stop: sync.OnceFunc(func() { close(closed) })}
	p.tokens, p.mounts = memo.New(p.loginToRead), memo.New(p.listMounts)
	return p, nil
}

func (p *provider) Read(ctx context.Context, request providers.Request) (providers.Secret, error) {
	if request.Engine {
		return p.readEngine(ctx, request)
	}
	if request.Version != "" && !versionPattern.MatchString(request.Version) {
		return providers.Secret{}, providers.Errorf(providers.Invalid, "%q is not a Vault version: use a number from 1 up", request.Version)
	}
	r, m, err := p.call(ctx, request, p.getKV(request, readRoute))
	if err != nil {
		return providers.Secret{}, err
	}
	if r.status == http.StatusNotFound {
		return providers.Secret{}, notFound(request, m, r)
	}
	var entry struct {
		Data     json.RawMessage
		Metadata struct{ Version json.Number }
	}
	if !m.versioned() {
		entry.Data = r.Data
	} else if json.Unmarshal(r.Data, &entry) != nil {
		return providers.Secret{}, peer.Garbled()
	}
	if len(entry.Data) == 0 || entry.Data[0] != '{' {
		return providers.Secret{}, peer.Garbled()
	}
	data := providers.Bytes(needlessEscapes.Replace(string(entry.Data)))
	return providers.Secret{Data: data, Version: entry.Metadata.Version.String()}.WithinLimit(request.Path)
}

func (p *provider) List(ctx context.Context, request providers.Request) ([]string, error) {
	if request.Path == "" {
		return nil, providers.Errorf(providers.Invalid, "the top of Vault holds mounts, not secrets: start the path with a mount, as in secret/*")
	}
	r, _, err := p.call(ctx, request, p.getKV(request, listRoute))
	if err != nil {
		return nil, err
	}
	if r.status == http.StatusNotFound {
		return providers.Children(request.Path, nil)
	}
	folder, err := decode[struct{ Keys []string }](r)
	if err != nil || folder.Keys == nil {
		return nil, peer.Garbled()
	}
	return providers.Children(request.Path, folder.Keys)
}

func (p *provider) Check(ctx context.Context) error {
	_, err := p.mounts.Fresh(ctx, "")
	return peer.Failure(err)
}

func (p *provider) Close() {
	p.stop()
	p.client.http.CloseIdleConnections()
}

// A route turns a request into an API path and query, given the path's mount and the name within it.
type route func(request providers.Request, m mount, name string) (string, url.Values, error)

func readRoute(request providers.Request, m mount, name string) (string, url.Values, error) {
	switch {
	case name == "":
		return "", nil, providers.Errorf(providers.Invalid, "%q is a mount: add the name of a secret in it", request.Path)
	case m.versioned() && request.Version != "":
		return m.path + "data/" + name, url.Values{"version": {request.Version}}, nil
	case m.versioned():
		return m.path + "data/" + name, nil, nil
	case request.Version != "":
		return "", nil, providers.Errorf(providers.Invalid, "%q is in a KV version 1 mount, which keeps no versions: remove the version option", request.Path)
	}
	return request.Path, nil, nil
}

func listRoute(request providers.Request, m mount, name string) (string, url.Values, error) {
	if m.versioned() {
		return m.path + "metadata/" + name, url.Values{"list": {"true"}}, nil
	}
	return request.Path, url.Values{"list": {"true"}}, nil
}

// An attempt makes a request that is safe to repeat, in the mount that holds its path.
type attempt func(ctx context.Context, token string, m mount) (reply, error)

// call makes an attempt. A refusal may only mean that the token has died or the
// mounts have changed, so it looks at both again, and repeats the attempt if either has.
func (p *provider) call(ctx context.Context, request providers.Request, try attempt) (reply, mount, error) {
	key, err := p.keyOf(request)
	if err != nil {
		return reply{}, mount{}, err
	}
	first, err := p.session(ctx, key, time.Now().Add(-mountsMaxAge))
	if err != nil {
		return reply{}, mount{}, err
	}
	r, m, refusal := first.run(ctx, request, try)
	if refusal == nil || providers.ClassOf(refusal).IsOutage() {
		return r, m, refusal
	}
	tokenDied := r.tokenIsGone()
	if tokenDied {
		p.tokens.Drop(key, first.token)
	}
	second, err := p.session(ctx, key, time.Now())
	if err != nil {
		// An outage must not hide a refusal, or the last good value would be served in spite of it.
		if providers.ClassOf(err).IsOutage() && !tokenDied {
			err = refusal
		}
		return reply{}, m, err
	}
	if now, _ := second.mounts.find(request); second.token != first.token || now != m {
		return second.run(ctx, request, try)
	}
	return reply{}, m, refusal
}

// A session is what one role needs for a request.
type session struct {
	token  string
	mounts *mountTable
}

// session has mounts that were listed after since, unless Vault throttles that.
// Any tenant's refused reads can use up such a quota, so it must not stop the reads of the others.
func (p *provider) session(ctx context.Context, key string, since time.Time) (session, error) {
	mounts, err := p.mounts.Get(ctx, key)
	if err == nil && mounts.listedAt.Before(since) {
		if fresh, failure := p.mounts.Fresh(ctx, key); providers.ClassOf(failure) != providers.Throttled {
			mounts, err = fresh, failure
		}
	}
	if err != nil {
		return session{}, peer.Failure(err)
	}
	token, err := p.tokens.Get(ctx, key)
	return session{token, mounts}, peer.Failure(err)
}

func (s session) run(ctx context.Context, request providers.Request, try attempt) (reply, mount, error) {
	m, err := s.mounts.find(request)
	if err != nil {
		return reply{}, m, err
	}
	r, err := try(ctx, s.token, m)
	return r, m, err
}

// getKV gives Vault's 200 or its plain 404.
func (p *provider) getKV(request providers.Request, to route) attempt {
	return func(ctx context.Context, token string, m mount) (reply, error) {
		path, query, err := to(request, m, m.rest(request.Path))
		if err != nil {
			return reply{}, err
		}
		r, err := p.client.get(ctx, token, path, query)
		switch {
		case err != nil:
			return r, err
		case r.status == http.StatusForbidden:
			capability := "read"
			if query.Has("list") {
				capability = "list"
			}
			return r, providers.Errorf(providers.Denied, "Vault's policy denies %q: allow %s to %s %q", request.Path, roleOf(request), capability, path)
		case r.LeaseID != "", r.status == http.StatusBadRequest, r.status == http.StatusNotFound && len(r.Errors)+len(r.Warnings) > 0:
			return r, providers.Errorf(providers.Invalid, "Vault does not take %q as a path in a KV mount: check it with `vault kv get`", request.Path)
		}
		return r, nil
	}
}

func notFound(request providers.Request, m mount, r reply) error {
	switch {
	case r.Data != nil:
		return providers.Errorf(providers.NotFound, "that version of %q is deleted in Vault: undelete it or write a new one", request.Path)
	case request.Version != "":
		return providers.Errorf(providers.NotFound, "Vault has no version %s of %q: check the path and the version", request.Version, request.Path)
	case m.versioned() && strings.HasPrefix(request.Path, m.path+"data/"):
		return providers.Errorf(providers.NotFound, "Vault has no secret %q: write the path as `vault kv get` takes it, without data/", request.Path)
	}
	return providers.Errorf(providers.NotFound, "Vault has no secret %q: check the path, or create it", request.Path)
}

// needlessEscapes undoes Vault's habit of sending <, > and & as \u escapes, and gives the same text for old and new Vaults.
// It works on the text, since decoded JSON can take fifty times the memory.
var needlessEscapes = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&", `\u0008`, `\b`, `\u000c`, `\f`)
