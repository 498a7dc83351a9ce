package expr

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fixedPair is a key and its certificate as PEM, the same on every run.
func fixedPair(t require.TestingT, name string) (key, certificate string) {
	seed := sha256.Sum256([]byte(name))
	private := ed25519.NewKeyFromSeed(seed[:])
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, NotBefore: time.Unix(1e9, 0), NotAfter: time.Unix(2e9, 0)}
	der, err := x509.CreateCertificate(nil, template, template, private.Public(), private)
	require.NoError(t, err)
	pkcs8, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: pkcs8})), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func pemSecrets(t require.TestingT) secrets {
	key, leaf := fixedPair(t, "canary")
	_, ca := fixedPair(t, "ca")
	return secrets{"tls": data(fmt.Sprintf(`{"key": %q, "leaf": %q, "ca": %q, "password": "canary"}`, key, leaf, ca))}
}

func withTLS(call string) string { return `<% with secret "s:tls" %><% ` + call + ` %><% end %>` }

func TestAKeyStoreIsTheSameInEveryProcess(t *testing.T) {
	store := pemSecrets(t)
	for call, want := range map[string]string{
		`toPkcs12 .password .key .leaf .ca`: "2bcc020e2533171d",
		`toPkcs12 .password .leaf .ca`:      "5c195d31c529b1d2",
		`toJks .password .key .leaf .ca`:    "b89bc4f6885f0590",
		`toJks .password .leaf .ca`:         "478daf87f02937b2",
	} {
		assert.Equal(t, want, store.render(t, withTLS(call+" | sha256sum | trunc 16")), "other bytes for %s would restart workloads at an upgrade", call)
	}
	assert.Equal(t, store.render(t, withTLS(`printf "%s%s" .leaf .ca`)), store.render(t, withTLS(`toPkcs12 "" .ca .key "" .leaf | pkcs12cert`)))
}

func TestAKeyStoreIsNotMadeOfTheWrongParts(t *testing.T) {
	store := pemSecrets(t)
	for call, cause := range map[string]string{
		`toPkcs12 .key .leaf .password`:                      "give the password first",
		`toPkcs12 "" .key .leaf (trunc 200 .ca)`:             "not whole PEM",
		`toPkcs12 "" (replace "MC4" "AAA" .key) .leaf`:       "not whole PEM",
		`toPkcs12 "" (replace "CERTIFICATE" "X509 CRL" .ca)`: "not whole PEM",
		`toPkcs12 "" .key`:                                   "there is no certificate",
		`toPkcs12 "" .key .ca`:                               "no certificate belongs to the key",
		`toJks "" .key .key .leaf`:                           "two keys",
		`toJks "canaryé" .leaf`:                              "not ASCII",
		`toPkcs12 "canary😀" .leaf`:                           "such as an emoji",
	} {
		_, _, err := store.evaluate(t, withTLS(call))
		require.ErrorContains(t, err, cause, call)
		assert.NotContains(t, err.Error(), "canary", call)
	}
}
