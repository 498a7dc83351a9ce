//go:build integration

package leases

import (
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	"github.com/keyferry/keyferry/test/harness"
)

// A witness is a proxy that remembers the secrets in Vault's replies.
type witness struct {
	*harness.Proxy

	mu      sync.Mutex
	replies []reply
}

type reply struct {
	// caller is the IP that it was for.
	caller  string
	LeaseID string `json:"lease_id"`
	Auth    struct {
		Token string `json:"client_token"`
	} `json:"auth"`
	Data struct {
		Password   string `json:"password"`
		PrivateKey string `json:"private_key"`
	} `json:"data"`
}

func newWitness(proxy *harness.Proxy) *witness {
	w := &witness{Proxy: proxy}
	w.Set(harness.Healthy)
	return w
}

// Set is the proxy's, but goes on remembering.
func (w *witness) Set(fault harness.Fault) {
	w.Proxy.Set(func(out http.ResponseWriter, r *http.Request, vault http.Handler) {
		fault(out, r, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			answer, seen := httptest.NewRecorder(), reply{caller: callerOf(r)}
			vault.ServeHTTP(answer, r)
			if json.Unmarshal(answer.Body.Bytes(), &seen) == nil {
				w.mu.Lock()
				w.replies = append(w.replies, seen)
				w.mu.Unlock()
			}
			maps.Copy(out.Header(), answer.Header())
			out.WriteHeader(answer.Code)
			_, _ = out.Write(answer.Body.Bytes())
		}))
	})
}

func (w *witness) seen() []reply {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.replies)
}

func callerOf(r *http.Request) string {
	ip, _, _ := net.SplitHostPort(r.RemoteAddr)
	return ip
}
