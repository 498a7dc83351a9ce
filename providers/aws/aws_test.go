//go:build integration

package aws_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/aws"
	"github.com/keyferry/keyferry/providers/aws/awstest"
	"github.com/keyferry/keyferry/providers/providertest"
)

const roleARN = "arn:aws:iam::123456789012:role/"

var signerPattern = regexp.MustCompile(`Credential=(\w+)/`)

func refusal(code string) http.HandlerFunc {
	return providertest.Reply(http.StatusBadRequest, fmt.Sprintf(`{"__type":%q,"message":%q}`, code, providertest.Canary))
}

// A cloud adds to moto what it leaves out: IAM's denials, trust policies, sessions that expire, and short or empty pages.
type cloud struct {
	*awstest.Moto
	moto  http.Handler
	trust providertest.Trust
	// roles has the role of each access key that a workload was given.
	roles sync.Map

	mu      sync.Mutex
	denied  []string
	expired map[string]bool
	// signer is the access key of the latest request, and stsBody the latest call to STS.
	signer, stsBody string
}

func (c *cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c.answer(r, string(body))(w, r)
}

func (c *cloud) answer(r *http.Request, body string) http.HandlerFunc {
	c.mu.Lock()
	defer c.mu.Unlock()
	action := r.Header.Get("X-Amz-Target")
	if action == "" {
		c.stsBody = body
	}
	if match := signerPattern.FindStringSubmatch(r.Header.Get("Authorization")); match != nil {
		c.signer = match[1]
	}
	lists := strings.HasSuffix(action, "ListSecrets") || strings.HasSuffix(action, "ByPath")
	switch {
	case action == "" && strings.Contains(body, "untrusting"):
		return stsRefusal(http.StatusForbidden, "AccessDenied")
	case action != "" && r.Header.Get("Authorization") == "":
		return refusal("MissingAuthenticationTokenException")
	case action != "" && c.expired[c.signer]:
		return refusal("ExpiredTokenException")
	case slices.ContainsFunc(c.denied, func(name string) bool { return strings.Contains(body, `"`+name+`"`) }):
		return refusal("AccessDeniedException")
	case lists && !strings.Contains(body, "NextToken"):
		return providertest.Reply(http.StatusOK, `{"NextToken":"first"}`)
	}
	body = strings.Replace(body, `"NextToken":"first"`, `"NextToken":null`, 1)
	body = strings.Replace(body, `"MaxResults":100`, `"MaxResults":5`, 1)
	r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	if form, _ := url.ParseQuery(body); form.Get("RoleArn") == teamRole {
		return func(w http.ResponseWriter, r *http.Request) { c.assumeTeamRole(w, r, form) }
	}
	return c.moto.ServeHTTP
}

func (c *cloud) last() (signer, stsBody string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.signer, c.stsBody
}

type constructor func(context.Context, *v1alpha1.AWSStore, providers.Credentials) (providers.Provider, error)

func (c *cloud) connect(t *testing.T, build constructor, settings *v1alpha1.AWSStore) providers.Provider {
	t.Helper()
	provider, err := build(t.Context(), settings, providertest.Credentials(c.Credentials()))
	require.NoError(t, err)
	t.Cleanup(provider.Close)
	return provider
}

func (c *cloud) store(t *testing.T, build constructor) providertest.Store {
	t.Helper()
	settings := c.Settings("aws")
	settings.Auth.Role = roleARN + "keyferry"
	return providertest.Store{
		Server: c.Server,
		Connect: func() (providers.Provider, error) {
			return build(t.Context(), settings, providertest.Credentials(c.Credentials()))
		},
		Deny: func(_ *testing.T, path string) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.denied = append(c.denied, path)
		},
		ExpireSessions: func(*testing.T) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.expired[c.signer] = true
		},
		Throttle: refusal("ThrottlingException"),
	}
}

func TestAWS(t *testing.T) {
	// The default chain must find nothing of this machine's, and never try the instance metadata address.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)

	c := &cloud{Moto: awstest.Start(t, providertest.Loopback), expired: map[string]bool{}}
	c.moto = providertest.Proxy(t, c.Direct)
	c.Server = providertest.Serve(t, providertest.Loopback, c)
	c.PutSecret(t, "app", []byte("value"))

	t.Run("Secrets Manager", c.testSecretsManager)
	t.Run("Parameter Store", c.testParameterStore)
	t.Run("a rule's role", c.testRoles)
	t.Run("workloads", c.testWorkloads)
	t.Run("a workload's call to STS", c.testWebIdentity)
	t.Run("the default chain", c.testDefaultChain)
	t.Run("sources share nothing with the environment or each other", c.testIsolation)
	t.Run("Check", c.testCheck)
}

func (c *cloud) testSecretsManager(t *testing.T) {
	store := c.store(t, aws.NewSecretsManager)
	store.Prefix, store.Folder, store.HoldsBinary = "team/", "team/folder", true
	store.AbsentVersion = "00000000-0000-0000-0000-000000000000"
	store.Put = func(t *testing.T, path string, value []byte) string { return c.PutSecret(t, path, value) }
	store.Disable = func(t *testing.T, path string) {
		_, err := c.SecretsManager.DeleteSecret(t.Context(), &secretsmanager.DeleteSecretInput{SecretId: &path})
		require.NoError(t, err)
	}
	store.CheckPath = aws.CheckSecretName
	store.Aliases = func(path string) []string {
		return []string{"arn:aws:secretsmanager:eu-west-1:123456789012:secret:" + path, "!" + path}
	}
	providertest.Run(t, store)

	provider := c.connect(t, aws.NewSecretsManager, c.Settings("aws"))
	secret, err := provider.Read(t.Context(), providers.Request{Path: "team/versioned", Version: "AWSPREVIOUS"})
	require.NoError(t, err)
	require.Equal(t, "old", string(secret.Data))
	names, err := provider.List(t.Context(), providers.Request{})
	require.NoError(t, err)
	require.Equal(t, []string{"app"}, names)
	require.NoError(t, aws.CheckSecretName("rds!db-1"))

	defer c.Fail(nil)
	for class, reply := range map[providers.Class]http.HandlerFunc{
		providers.Denied:   refusal("DecryptionFailure"),
		providers.NotFound: providertest.Reply(http.StatusBadRequest, `{"__type":"InvalidRequestException","Message":"because it was marked for deletion."}`),
		providers.Invalid:  providertest.Reply(http.StatusOK, `{"Name":"other","SecretString":"x"}`),
	} {
		c.Fail(reply)
		providertest.RequireClass(t, class, providertest.Read(t, provider, "app"))
	}
}

func (c *cloud) testParameterStore(t *testing.T) {
	store := c.store(t, aws.NewParameterStore)
	store.Prefix, store.Folder, store.AbsentVersion = "/team/", "/team/folder", "99"
	store.Put = func(t *testing.T, path string, value []byte) string { return c.PutParameter(t, path, value) }
	store.CheckPath = aws.CheckParameterName
	store.Aliases = func(path string) []string {
		return []string{path[1:], path + ":1", "arn:aws:ssm:eu-west-1:123456789012:parameter" + path, "/AWS/reference/secretsmanager/app"}
	}
	providertest.Run(t, store)

	provider := c.connect(t, aws.NewParameterStore, c.Settings("aws"))
	c.PutParameter(t, "bare", []byte("x"))
	require.NoError(t, providertest.Read(t, provider, "/bare"))

	before := c.Count("GetParameters")
	providertest.Together(12, func(i int) {
		assert.NoError(t, providertest.Read(t, provider, fmt.Sprintf("/team/folder/child-%02d", i)))
	})
	require.Less(t, c.Count("GetParameters")-before, 12/2)

	providertest.Together(2, func(i int) {
		err := providertest.Read(t, provider, []string{"/team/denied", "/team/allowed"}[i])
		assert.Equal(t, i == 0, err != nil)
	})
}

func (c *cloud) testRoles(t *testing.T) {
	settings := c.Settings("aws")
	settings.Auth.ExternalID = "agreed"
	provider := c.connect(t, aws.NewSecretsManager, settings)
	before := c.Count("")
	providertest.Together(8, func(int) {
		_, err := provider.Read(t.Context(), providers.Request{Path: "app", Role: roleARN + "payments"})
		assert.NoError(t, err)
	})
	require.Equal(t, 8+1, c.Count("")-before)
	signer, assumed := c.last()
	require.NotEqual(t, "AKIASOURCE", signer)
	require.Regexp(t, "ExternalId=agreed.*payments", assumed)

	for role, class := range map[string]providers.Class{roleARN + "untrusting": providers.Denied, "payments": providers.Invalid} {
		_, err := provider.Read(t.Context(), providers.Request{Path: "app", Role: role})
		providertest.RequireClass(t, class, err, role)
	}
	_, err := provider.Read(t.Context(), providers.Request{Path: "app", Role: roleARN + "untrusting"})
	providertest.RequireClass(t, providers.Denied, err, "sts:AssumeRole", "sts:TagSession")

	parameters := c.connect(t, aws.NewParameterStore, settings)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	providertest.Together(100, func(i int) {
		_, err := parameters.Read(ctx, providers.Request{Path: "/app", Version: "1", Role: fmt.Sprint("no-role-", i)})
		assert.Equal(t, providers.Invalid, providers.ClassOf(err), "a role that cannot be assumed takes no turn from others")
	})
}

func (c *cloud) testDefaultChain(t *testing.T) {
	settings := c.Settings("")
	settings.Auth.SecretRef = nil
	check := func(t *testing.T) error { return c.connect(t, aws.NewSecretsManager, settings).Check(t.Context()) }
	tokenFile := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(tokenFile, []byte("pod-token"), 0o600))

	providertest.RequireClass(t, providers.Unavailable, check(t), "IRSA", "auth.none")
	t.Run("IRSA", func(t *testing.T) {
		t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", tokenFile)
		t.Setenv("AWS_ROLE_ARN", roleARN+"irsa")
		require.NoError(t, check(t))
		_, assumed := c.last()
		require.Contains(t, assumed, "WebIdentityToken=pod-token")
		t.Setenv("AWS_ROLE_ARN", roleARN+"untrusting")
		providertest.RequireClass(t, providers.Denied, check(t), "trust policy")
	})
	t.Run("EKS Pod Identity", func(t *testing.T) {
		agent := httptest.NewServer(providertest.Reply(http.StatusOK, fmt.Sprintf(
			`{"AccessKeyId":"ASIAPOD","SecretAccessKey":"x","Token":"x","Expiration":%q}`, time.Now().Add(time.Hour).Format(time.RFC3339))))
		defer agent.Close()
		t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.URL)
		t.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", tokenFile)
		require.NoError(t, check(t))
		signer, _ := c.last()
		require.Equal(t, "ASIAPOD", signer)

		for status, class := range map[int]providers.Class{
			http.StatusBadRequest: providers.Denied, http.StatusNotFound: providers.Denied,
			http.StatusTooManyRequests: providers.Throttled, http.StatusInternalServerError: providers.Unavailable,
		} {
			failing := httptest.NewServer(providertest.Reply(status, providertest.Canary, "Content-Type", "text/plain"))
			t.Cleanup(failing.Close)
			t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", failing.URL)
			providertest.RequireClass(t, class, check(t), "Pod Identity")
			if class == providers.Denied {
				providertest.RequireClass(t, class, check(t), "sts:TagSession")
			}
		}
	})
}

func (c *cloud) testIsolation(t *testing.T) {
	elsewhere := providertest.Serve(t, providertest.Loopback, http.NotFoundHandler())
	t.Setenv("AWS_ENDPOINT_URL", string(elsewhere.URL))
	t.Setenv("AWS_ACCESS_KEY_ID", "AKIAENVIRONMENT")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "x")
	t.Setenv("AWS_PROFILE", "missing")
	byKey := map[string]providers.Provider{}
	for _, key := range []string{"AKIAONE", "AKIATWO"} {
		var err error
		data := map[string]string{"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": "x"}
		byKey[key], err = aws.NewSecretsManager(t.Context(), c.Settings("aws"), providertest.Credentials(data))
		require.NoError(t, err)
	}
	for key, provider := range byKey {
		require.NoError(t, providertest.Read(t, provider, "app"))
		signer, _ := c.last()
		require.Equal(t, key, signer)
	}
	require.Zero(t, elsewhere.Count(""))

	_, err := aws.NewSecretsManager(t.Context(), c.Settings("aws"), providertest.Credentials(nil))
	providertest.RequireClass(t, providers.Invalid, err, "AWS_ACCESS_KEY_ID")
}

func (c *cloud) testCheck(t *testing.T) {
	defer c.Fail(nil)
	for _, build := range []constructor{aws.NewSecretsManager, aws.NewParameterStore} {
		provider := c.connect(t, build, c.Settings("aws"))
		c.Fail(refusal("AccessDeniedException"))
		require.NoError(t, provider.Check(t.Context()), "a narrow policy is no fault")
		c.Fail(refusal("UnrecognizedClientException"))
		providertest.RequireClass(t, providers.Denied, provider.Check(t.Context()), "access key")
		c.Fail(refusal("ExpiredTokenException"))
		providertest.RequireClass(t, providers.Denied, provider.Check(t.Context()), "expired")
	}
}
