//go:build integration

package vault_test

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/providertest"
	"github.com/keyferry/keyferry/providers/vault"
)

type fields = map[string]any

const policy = `
path "secret/*" { capabilities = ["read", "list"] }
path "secret/data/denied" { capabilities = ["deny"] }
path "old/*" { capabilities = ["read", "list"] }
path "moving*" { capabilities = ["read", "list"] }
path "transit/*" { capabilities = ["read", "list"] }`

// A realVault is a Vault dev server with KV mounts secret/ and old/, and the jwt role "keyferry".
type realVault struct {
	root      *api.Client
	proxy     http.Handler
	tokenFile string
	signer    *rsa.PrivateKey
}

func startVault(t *testing.T) *realVault {
	t.Helper()
	address := providertest.FreeAddress(t, providertest.Loopback)
	providertest.StartProgram(t, "http://"+address+"/v1/sys/health",
		"env", "AWS_EC2_METADATA_DISABLED=true", "vault", "server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root", "-dev-listen-address="+address)
	root, err := api.NewClient(&api.Config{Address: "http://" + address})
	require.NoError(t, err)
	root.SetToken("root")
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	der, err := x509.MarshalPKIXPublicKey(private.Public())
	require.NoError(t, err)

	v := &realVault{root: root, proxy: providertest.Proxy(t, root.Address()), tokenFile: filepath.Join(t.TempDir(), "token"), signer: private}
	v.write(t, "secret/data/app", fields{"data": fields{"value": "v2"}})
	v.write(t, "sys/mounts/old", fields{"type": "kv"})
	v.write(t, "sys/policy/keyferry", fields{"policy": policy})
	v.write(t, "sys/auth/jwt", fields{"type": "jwt"})
	v.write(t, "auth/jwt/config", fields{
		"jwt_validation_pubkeys": string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})),
	})
	v.addRole(t, "keyferry", "keyferry", "1h")
	v.issueJWT(t, "vault")
	return v
}

// write polls, since a new mount takes a moment to accept writes.
func (v *realVault) write(t *testing.T, path string, data fields) *api.Secret {
	t.Helper()
	var answer *api.Secret
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		answer, err = v.root.Logical().Write(path, data)
		require.NoError(c, err)
	}, 20*time.Second, 20*time.Millisecond)
	return answer
}

func (v *realVault) remove(t *testing.T, path string) {
	t.Helper()
	_, err := v.root.Logical().Delete(path)
	require.NoError(t, err)
}

// addRole leaves out the default policy, which the provider must not need.
func (v *realVault) addRole(t *testing.T, name, policy, ttl string) {
	t.Helper()
	v.write(t, "auth/jwt/role/"+name, fields{
		"role_type": "jwt", "user_claim": "sub", "bound_audiences": "vault",
		"token_policies": policy, "token_ttl": ttl, "token_no_default_policy": true,
	})
}

// issueJWT replaces the token file, as the kubelet does.
func (v *realVault) issueJWT(t *testing.T, audience string) {
	t.Helper()
	require.NoError(t, os.WriteFile(v.tokenFile, []byte(v.signJWT(t, "keyferry", "keyferry-webhook", audience)), 0o600))
}

func (v *realVault) signJWT(t *testing.T, namespace, name, audience string) string {
	t.Helper()
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Sprintf(`{"sub":"system:serviceaccount:%s:%s","aud":[%q],"nbf":1,"exp":%d,
		"kubernetes.io":{"namespace":%[1]q,"serviceaccount":{"name":%[2]q,"uid":"1"}}}`, namespace, name, audience, time.Now().Add(time.Hour).Unix())
	signed := encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(claims))
	digest := sha256.Sum256([]byte(signed))
	signature, err := v.signer.Sign(rand.Reader, digest[:], crypto.SHA256)
	require.NoError(t, err)
	return signed + "." + encode(signature)
}

func (v *realVault) revokeLogins(t *testing.T) {
	t.Helper()
	v.write(t, "sys/leases/revoke-prefix/auth/jwt/login", nil)
}

func jwtAuth(role string) v1alpha1.VaultAuth {
	return v1alpha1.VaultAuth{JWT: &v1alpha1.VaultRoleAuth{Role: role}}
}

func secretKey() v1alpha1.SecretKeyRef {
	return v1alpha1.SecretKeyRef{SecretRef: v1alpha1.SecretRef{Name: "vault"}, Key: "key"}
}

func (v *realVault) front(t *testing.T) *providertest.Server {
	t.Helper()
	return providertest.Serve(t, providertest.Loopback, v.proxy)
}

// connect returns a provider and the proxy that it alone talks through.
func (v *realVault) connect(t *testing.T, auth v1alpha1.VaultAuth, credential string) (providers.Provider, *providertest.Server) {
	t.Helper()
	front := v.front(t)
	return v.connectTo(t, v1alpha1.VaultStore{Address: front.URL, CABundle: front.CABundle, Auth: auth}, credential), front
}

func (v *realVault) connectTo(t *testing.T, settings v1alpha1.VaultStore, credential string) providers.Provider {
	t.Helper()
	provider, err := vault.New(t.Context(), &settings, providertest.Credentials(map[string]string{"key": credential + "\n"}), v.tokenFile, nil)
	require.NoError(t, err)
	t.Cleanup(provider.Close)
	return provider
}

func valueField(t *testing.T, secret providers.Secret) []byte {
	t.Helper()
	var data struct{ Value string }
	require.NoError(t, json.Unmarshal(secret.Data, &data))
	return []byte(data.Value)
}
