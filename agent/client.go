package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/keyferry/keyferry/agent/wire"
)

const (
	dialTimeout    = 2 * time.Second
	deliverTimeout = 45 * time.Second
	reloadTimeout  = 6 * time.Minute
	maxBackoff     = 5 * time.Second
)

// A Client calls the delivery endpoint.
type Client struct {
	transport                  *http.Transport
	addresses, ca, identityDir string
}

// NewClient trusts only the given CA, and connects to the first of the addresses that answers.
func NewClient(addresses, base64CA, identityDir string) (*Client, error) {
	der, err := base64.StdEncoding.DecodeString(base64CA)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", wire.CAVariable, err)
	}
	ca, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", wire.CAVariable, err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	dialer := tls.Dialer{
		// The probes find a dead connection under a waiting reload within 20 s.
		NetDialer: &net.Dialer{Timeout: 2 * dialTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 3 * time.Second, Count: 3}},
		Config:    &tls.Config{RootCAs: roots, ServerName: wire.ServerName, MinVersion: tls.VersionTLS13},
	}
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		var causes []string
		for address := range strings.SplitSeq(addresses, ",") {
			connection, err := dialer.DialContext(ctx, network, address)
			if err == nil {
				return connection, nil
			}
			causes = append(causes, address+": "+err.Error())
		}
		return nil, fmt.Errorf("cannot reach keyferry (%s): check that keyferry-webhook is running, "+
			"and that network policies let this pod reach it on port %d, and DNS", strings.Join(causes, "; "), wire.Port)
	}
	// Each call gets a new connection, so a retry may reach another replica.
	return &Client{&http.Transport{DialTLSContext: dial, DisableKeepAlives: true}, addresses, base64CA, identityDir}, nil
}

// call posts as the pod, with its tokens for the stores.
func (c *Client) call(ctx context.Context, path string, timeout time.Duration, body wire.Request) (*wire.Payload, error) {
	token, err := os.ReadFile(filepath.Join(c.identityDir, wire.TokenFile)) // The kubelet rotates it.
	if err != nil {
		return nil, err
	}
	body.StoreTokens = map[string]string{}
	if err := c.readEach(wire.StoreTokensDir, func(name string, content []byte) { body.StoreTokens[name] = string(content) }); err != nil {
		return nil, err
	}
	return c.post(ctx, path, string(token), timeout, body)
}

// post returns no payload and no error when there is nothing new.
func (c *Client) post(ctx context.Context, path, token string, timeout time.Duration, body wire.Request) (payload *wire.Payload, err error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+wire.ServerName+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusNoContent:
	case http.StatusOK:
		if json.NewDecoder(response.Body).Decode(&payload) != nil { // Its error could quote a value.
			return nil, errors.New("keyferry's answer was cut short")
		}
	default:
		message, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
		err = errors.New(strings.TrimSpace(string(message)))
	}
	return payload, err
}

// pullSecrets returns those of the pod's pull secrets that exist. They are mounted only if a command must be looked up.
func (c *Client) pullSecrets() (contents [][]byte, err error) {
	err = c.readEach(wire.PullSecretsDir, func(_ string, content []byte) { contents = append(contents, content) })
	return contents, err
}

// readEach reads the files in a folder of the identity volume, in order. The folder need not exist.
func (c *Client) readEach(dir string, take func(name string, content []byte)) error {
	paths, err := filepath.Glob(filepath.Join(c.identityDir, dir, "*"))
	if err != nil {
		return err
	}
	for _, path := range paths {
		content, err := os.ReadFile(filepath.Clean(path))
		if err != nil {
			return err
		}
		take(filepath.Base(path), content)
	}
	return nil
}

// retry repeats try until it works or ctx ends, and logs each new cause once.
func retry(ctx context.Context, doing string, try func() error) error {
	logged := ""
	for backoff := 200 * time.Millisecond; ; backoff = min(2*backoff, maxBackoff) {
		err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			log.Printf("%s: %s", doing, logged)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", doing, err)
		case <-time.After(backoff/2 + rand.N(backoff/2)): //nolint:gosec // Spreads load only.
		}
	}
}
