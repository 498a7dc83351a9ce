//go:build integration

package expr

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const storePassword = "pa$s word"

// A workbench is a folder in which the real programs run.
type workbench struct {
	*testing.T
	dir string
}

func (w workbench) run(command string, more ...string) string {
	words := append(strings.Fields(command), more...)
	program := exec.Command(words[0], words[1:]...)
	var problems bytes.Buffer
	program.Dir, program.Stderr = w.dir, &problems
	out, err := program.Output()
	require.NoError(w, err, "%s\n%s%s", command, out, &problems)
	return strings.ReplaceAll(string(out), "\r", "")
}

func (w workbench) write(name, content string) {
	require.NoError(w, os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o600))
}

func (w workbench) keytool(command, store string) string {
	return w.run("keytool -J-XX:TieredStopAtLevel=1 "+command, "-keystore", store, "-storepass", storePassword)
}

func TestOpensslAndKeytoolReadTheKeyStores(t *testing.T) {
	for function, test := range map[string]struct{ newKey, alias string }{
		"toPkcs12": {"openssl genrsa -traditional 2048", "1"},
		"toJks":    {"openssl ecparam -name prime256v1 -genkey", "certificate"},
	} {
		t.Run(function, func(t *testing.T) {
			t.Parallel()
			w := workbench{t, t.TempDir()}
			ca := w.run("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout ca.key -subj /CN=ca")
			w.write("ca.pem", ca)
			key := w.run(test.newKey)
			w.write("leaf.key", key)
			leaf := w.run("openssl req -x509 -key leaf.key -CA ca.pem -CAkey ca.key -subj /CN=leaf")
			store := secrets{"tls": data(fmt.Sprintf(`{"key": %q, "leaf": %q, "ca": %q, "password": %q}`, key, leaf, ca, storePassword))}
			w.write("keys", store.render(t, withTLS(function+" .password .ca .leaf .key")))
			w.write("trust", store.render(t, withTLS(function+" .password .ca .leaf")))

			listed := w.keytool("-list -rfc", "keys")
			assert.Contains(t, listed, "Certificate[1]:\n"+leaf+"Certificate[2]:\n"+ca)
			// To sign a request, Java must decrypt the key.
			w.write("request", w.keytool("-certreq -alias "+test.alias, "keys"))
			assert.Contains(t, w.run("openssl req -in request -verify -noout -pubkey"), w.run("openssl pkey -in leaf.key -pubout"))

			listed = w.keytool("-list -rfc", "trust")
			assert.Equal(t, 2, strings.Count(listed, "trustedCertEntry"))
			for _, want := range []string{"Alias name: ca-1", "Alias name: ca-2", ca, leaf} {
				assert.Contains(t, listed, want)
			}

			if function == "toPkcs12" {
				opened := w.run("openssl pkcs12 -in keys -noenc -passin", "pass:"+storePassword)
				_, err := tls.X509KeyPair([]byte(leaf), []byte(opened))
				assert.NoError(t, err)
				assert.Less(t, strings.Index(opened, leaf), strings.Index(opened, ca))
				assert.Contains(t, opened, leaf)
				assert.Contains(t, w.run("openssl pkcs12 -in trust -passin", "pass:"+storePassword), ca)
			}
		})
	}
}
