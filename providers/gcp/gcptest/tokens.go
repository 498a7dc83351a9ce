package gcptest

import (
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/keyutil"

	"github.com/keyferry/keyferry/providers/providertest"
)

const (
	// Account is the one whose key Credentials gives.
	Account = "keyferry@example.iam.gserviceaccount.com"
	// Stranger is a service account that nobody may impersonate.
	Stranger = "stranger@example.iam.gserviceaccount.com"
)

// Credentials is the data of the Secret that Settings names.
func (c *Cloud) Credentials() map[string]string {
	const key = `{"type":"service_account","client_email":%q,"private_key":%q,"token_uri":%q}`
	return map[string]string{"key.json": fmt.Sprintf(key, Account, c.privateKey, c.URL+"/token")}
}

// Grant answers a request for a token with one of holder's.
func (c *Cloud) Grant(holder string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		providertest.Reply(http.StatusOK, fmt.Sprintf(`{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, c.Tokens.Issue(holder)))(w, r)
	}
}

func (c *Cloud) serveTokens(t testing.TB, mux *http.ServeMux) {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	c.privateKey, err = keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(t, err)

	mux.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		var claims jwt.Claims
		assertion, err := jwt.ParseSigned(r.PostFormValue("assertion"), []jose.SignatureAlgorithm{jose.RS256})
		if err != nil || assertion.Claims(&key.PublicKey, &claims) != nil {
			providertest.Reply(http.StatusBadRequest, `{"error":"invalid_grant"}`)(w, r)
			return
		}
		c.Grant(claims.Issuer)(w, r)
	})
	mux.HandleFunc("POST /v1/token", c.exchange)
	mux.HandleFunc("POST /v1/projects/-/serviceAccounts/{call}", func(w http.ResponseWriter, r *http.Request) {
		holder := c.Tokens.Holder(r.Header.Get("Authorization"))
		switch account, known := strings.CutSuffix(r.PathValue("call"), ":generateAccessToken"); {
		case holder == "":
			w.WriteHeader(http.StatusUnauthorized)
		case !known, account == Stranger, holder != Account && !c.Trust.Allows(holder, account):
			w.WriteHeader(http.StatusForbidden)
		default:
			expiry := time.Now().Add(time.Hour).Format(time.RFC3339)
			providertest.Reply(http.StatusOK, fmt.Sprintf(`{"accessToken":%q,"expireTime":%q}`, c.Tokens.Issue(account), expiry))(w, r)
		}
	})
}
