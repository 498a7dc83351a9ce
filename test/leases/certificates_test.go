//go:build integration

package leases

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/test/harness"
)

func TestCertificateIsValidThroughFiveLifetimes(t *testing.T) {
	const lifetime = 20 * time.Second
	ns := newTenant(t, lifetime, lifetime)
	ns.Apply(harness.TLSServer("server", "$NS").Deployment(t, 1))
	pod := ns.Pods("app=server", 1)[0].AwaitReady()
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "app.test"}
	require.True(t, config.RootCAs.AppendCertsFromPEM([]byte(ns.CA)))
	// A handshake fails if the certificate has expired, or if the key is not its own.
	handshake := func() (*x509.Certificate, error) {
		connection, err := tls.DialWithDialer(&net.Dialer{Timeout: 10 * time.Second}, "tcp", net.JoinHostPort(pod.Status.PodIP, "8443"), config)
		if err != nil {
			return nil, err
		}
		return connection.ConnectionState().PeerCertificates[0], connection.Close()
	}
	harness.Await(t, "the server to listen", func() error {
		_, err := handshake()
		return err
	})

	serials, handshakes, leastLeft := map[string]bool{}, 0, lifetime
	for end := time.Now().Add(5 * lifetime); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		certificate, err := handshake()
		require.NoError(t, err)
		serials[certificate.SerialNumber.String()], leastLeft = true, min(leastLeft, time.Until(certificate.NotAfter))
		handshakes++
	}
	t.Logf("%d handshakes saw %d certificates, with at least %s left", handshakes, len(serials), leastLeft.Round(100*time.Millisecond))
	assert.LessOrEqual(t, len(serials), 11, "certificates were replaced before half of their life")
	assert.Zero(t, pod.Refresh().Container("app").RestartCount)
	ns.assertNothingLeaked()
}
