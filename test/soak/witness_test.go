//go:build integration

package soak

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keyferry/keyferry/test/harness"
)

// A witness is a proxy that remembers what Vault has handed out.
type witness struct {
	proxy *harness.Proxy

	mu sync.Mutex
	// issues are by user.
	issues map[string]issue
	// secrets are the passwords, lease IDs and tokens, in each of their forms.
	secrets []string
}

// An issue is that of one database user.
type issue struct {
	at             time.Time
	token, leaseID string
	// givenBack is set once keyferry has revoked the token while it still worked.
	givenBack bool
}

func newWitness(proxy *harness.Proxy) *witness {
	w := &witness{proxy: proxy, issues: map[string]issue{}}
	w.set(harness.Healthy)
	return w
}

func (w *witness) set(fault harness.Fault) {
	w.proxy.Set(func(out http.ResponseWriter, r *http.Request, vault http.Handler) {
		fault(out, r, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			// The answer must be seen even if its caller has been killed.
			answer := httptest.NewRecorder()
			vault.ServeHTTP(answer, r.WithContext(context.WithoutCancel(r.Context())))
			w.saw(r, answer)
			maps.Copy(out.Header(), answer.Header())
			out.WriteHeader(answer.Code)
			_, _ = out.Write(answer.Body.Bytes())
		}))
	})
}

func (w *witness) saw(r *http.Request, answer *httptest.ResponseRecorder) {
	var reply struct {
		LeaseID string `json:"lease_id"`
		Auth    struct {
			Token string `json:"client_token"`
		} `json:"auth"`
		Data struct{ Username, Password string } `json:"data"`
	}
	_ = json.Unmarshal(answer.Body.Bytes(), &reply) // Many have no body.
	w.mu.Lock()
	defer w.mu.Unlock()
	token := r.Header.Get("X-Vault-Token")
	switch {
	case strings.HasSuffix(r.URL.Path, "/login") && reply.Auth.Token != "":
		w.secrets = append(w.secrets, formsOf(reply.Auth.Token)...)
	case strings.Contains(r.URL.Path, "/creds/") && reply.LeaseID != "":
		w.issues[reply.Data.Username] = issue{at: time.Now(), token: token, leaseID: reply.LeaseID}
		w.secrets = slices.Concat(w.secrets, formsOf(reply.Data.Password), formsOf(path.Base(reply.LeaseID)))
	case strings.HasSuffix(r.URL.Path, "/revoke-self") && answer.Code == http.StatusNoContent:
		for name, i := range w.issues {
			i.givenBack = i.givenBack || i.token == token
			w.issues[name] = i
		}
	}
}

// formsOf also has the secret as it is anywhere within base64, as bytes are in an object.
func formsOf(secret string) []string {
	forms := []string{secret}
	for offset := range 3 {
		part := secret[offset:]
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(part[:len(part)/3*3])))
	}
	return forms
}

func (w *witness) allIssues() map[string]issue {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.issues)
}

func (w *witness) issueOf(name string) issue {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.issues[name]
}

func (w *witness) allSecrets() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.secrets
}
