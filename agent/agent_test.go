package agent

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"go/build"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/agent/wire"
)

// serveDelivery starts an endpoint, and returns its address and CA.
func serveDelivery(t *testing.T, handler http.HandlerFunc) (address, ca string) {
	public, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{wire.ServerName}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), base64.StdEncoding.EncodeToString(der)
}

func connectedAgent(t *testing.T, addresses, ca string) *Agent {
	a, identity := newAgent(t), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(identity, wire.TokenFile), []byte("token"), 0o600))
	var err error
	a.Client, err = NewClient(addresses, ca, identity)
	require.NoError(t, err)
	return a
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestInitRetriesUntilItHasEverything(t *testing.T) {
	t.Parallel()
	var a *Agent
	var calls atomic.Int32
	address, ca := serveDelivery(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer token", r.Header.Get("Authorization"))
		assert.NoDirExists(t, a.Volume)
		switch calls.Add(1) {
		case 1:
			http.Error(w, "the store is down", http.StatusServiceUnavailable)
		case 2:
			_, _ = io.WriteString(w, `{"containers":[{"name":"app","files":{"f":""}}`)
		default:
			assert.NoError(t, json.NewEncoder(w).Encode(wire.Payload{Containers: []wire.Container{withFiles("f", "value")}, FileMode: readOnly, Receipt: "receipt"}))
		}
	})
	impostor, _ := serveDelivery(t, func(http.ResponseWriter, *http.Request) { t.Error("the token went to a server with another CA") })
	a = connectedAgent(t, impostor+","+address, ca)
	require.NoError(t, a.Init(bounded(t)))
	assert.Equal(t, "value", read(a.path(appFiles, "f")))
	assert.Equal(t, "receipt", read(a.TerminationLog))

	_, err := connectedAgent(t, impostor, ca).Client.call(bounded(t), wire.DeliverPath, time.Minute, wire.Request{})
	assert.ErrorContains(t, err, "network policies let this pod reach it on port 9444, and DNS")
}

func TestEachCallForwardsThePresentStoreTokens(t *testing.T) {
	t.Parallel()
	bodies := make(chan string, 1)
	address, ca := serveDelivery(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
		w.WriteHeader(http.StatusNoContent)
	})
	a := connectedAgent(t, address, ca)
	require.NoError(t, a.reloadOnce(bounded(t)))
	assert.JSONEq(t, `{}`, <-bodies)

	dir := filepath.Join(a.Client.identityDir, wire.StoreTokensDir)
	require.NoError(t, os.Mkdir(dir, 0o700))
	for _, token := range []string{"first", "rotated"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "name"), []byte(token), 0o600))
		require.NoError(t, a.reloadOnce(bounded(t)))
		assert.JSONEq(t, `{"storeTokens": {"name": "`+token+`"}}`, <-bodies)
	}
}

func TestReloadSwapsThenNotifiesThenAsksAgain(t *testing.T) {
	t.Parallel()
	var a *Agent
	var notified atomic.Int32
	program := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodPost, r.Method)
		assert.Equal(t, "new", read(a.path(appFiles, "f")))
		if notified.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer program.Close()
	ctx, stop := context.WithCancel(bounded(t))
	defer stop()
	address, ca := serveDelivery(t, func(w http.ResponseWriter, r *http.Request) {
		var request wire.Request
		if assert.NoError(t, json.NewDecoder(r.Body).Decode(&request)); request.FilesDigest == "second" {
			stop()
			return
		}
		assert.Equal(t, "first", request.FilesDigest)
		assert.NoError(t, json.NewEncoder(w).Encode(wire.Payload{
			Containers: []wire.Container{withFiles("f", "new")}, FileMode: readOnly, FilesDigest: "second", Notify: program.URL,
		}))
	})
	a = connectedAgent(t, address, ca)
	require.NoError(t, a.install(&wire.Payload{Containers: []wire.Container{withFiles("f", "old")}, FileMode: readOnly, FilesDigest: "first"}))
	require.NoError(t, a.Reload(ctx))
	assert.ErrorIs(t, ctx.Err(), context.Canceled)
	assert.EqualValues(t, 2, notified.Load())
}

func TestTheAgentImportsOnlyTheStandardLibrary(t *testing.T) {
	for _, dir := range []string{".", "wire", "../cmd/keyferry-agent"} {
		found, err := build.ImportDir(dir, 0)
		require.NoError(t, err)
		for _, path := range found.Imports {
			assert.Regexp(t, `^([^.]+|github.com/keyferry/keyferry/agent(/wire)?)$`, path)
		}
	}
}

// Were the old digest kept, a value that went back to the old one would never be sent again.
func TestAfterHalfASwapTheAgentClaimsNoFiles(t *testing.T) {
	t.Parallel()
	digests := make(chan string, 2)
	address, ca := serveDelivery(t, func(w http.ResponseWriter, r *http.Request) {
		var request wire.Request
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&request))
		digests <- request.FilesDigest
		assert.NoError(t, json.NewEncoder(w).Encode(wire.Payload{
			Containers: []wire.Container{withFiles("f", "new"), withFiles("../unwritable", "new")}, FileMode: readOnly, FilesDigest: "second",
		}))
	})
	a := connectedAgent(t, address, ca)
	require.NoError(t, a.install(&wire.Payload{Containers: []wire.Container{withFiles("f", "old")}, FileMode: readOnly, FilesDigest: "first"}))
	for _, claimed := range []string{"first", ""} {
		require.Error(t, a.reloadOnce(bounded(t)))
		assert.Equal(t, claimed, <-digests)
	}
}

// The program may still hold the old files, so the pod must not count as current.
func TestAfterANotifyThatFailsForGoodTheAgentClaimsNoFiles(t *testing.T) {
	t.Parallel()
	var listening atomic.Bool
	program := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !listening.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer program.Close()
	digests := make(chan string, 3)
	address, ca := serveDelivery(t, func(w http.ResponseWriter, r *http.Request) {
		var request wire.Request
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&request))
		digests <- request.FilesDigest
		assert.NoError(t, json.NewEncoder(w).Encode(wire.Payload{
			Containers: []wire.Container{withFiles("f", "new")}, FileMode: readOnly, FilesDigest: "second", Notify: program.URL,
		}))
	})
	// The servers are outside the bubble, whose clock therefore moves between calls.
	synctest.Test(t, func(t *testing.T) {
		a, began := connectedAgent(t, address, ca), time.Now()
		require.NoError(t, a.install(&wire.Payload{Containers: []wire.Container{withFiles("f", "old")}, FileMode: readOnly, FilesDigest: "first"}))
		require.ErrorContains(t, a.reloadOnce(t.Context()), "cannot notify the program")
		assert.Equal(t, 2*time.Minute, time.Since(began))
		assert.Equal(t, "new", read(a.path(appFiles, "f")))

		listening.Store(true)
		for range 2 {
			time.Sleep(time.Second) // Each swap's folder is named by the time.
			require.NoError(t, a.reloadOnce(t.Context()))
		}
		assert.Equal(t, []string{"first", "", "second"}, []string{<-digests, <-digests, <-digests})
	})
}
