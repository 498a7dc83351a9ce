package gcp

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	pb "cloud.google.com/go/secretmanager/apiv1/secretmanagerpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/gcp/gcptest"
	"github.com/keyferry/keyferry/providers/providertest"
)

const payments = "payments@example.iam.gserviceaccount.com"

func connect(t *testing.T, settings *v1alpha1.GCPStore, credentials map[string]string) providers.Provider {
	t.Helper()
	provider, err := New(t.Context(), settings, providertest.Credentials(credentials))
	require.NoError(t, err)
	t.Cleanup(provider.Close)
	return provider
}

func start(t *testing.T) (*gcptest.Cloud, providers.Provider) {
	t.Helper()
	cloud := gcptest.Start(t, providertest.Loopback, "")
	cloud.Put("app", []byte("value"))
	return cloud, connect(t, cloud.Settings("gcp"), cloud.Credentials())
}

func denial(t *testing.T, reason string) error {
	t.Helper()
	detailed, err := status.New(codes.PermissionDenied, providertest.Canary).WithDetails(&errdetails.ErrorInfo{Reason: reason})
	require.NoError(t, err)
	return detailed.Err()
}

func TestSuite(t *testing.T) {
	for name, variant := range map[string]struct{ location, role string }{"global": {}, "regional and impersonating": {"europe-west1", payments}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := gcptest.Start(t, providertest.Loopback, variant.location)
			settings := cloud.Settings("gcp")
			settings.Auth.Role = variant.role
			providertest.Run(t, providertest.Store{
				Server: cloud.Server,
				Connect: func() (providers.Provider, error) {
					return New(t.Context(), settings, providertest.Credentials(cloud.Credentials()))
				},
				Put: func(_ *testing.T, path string, value []byte) string { return cloud.Put(path, value) },
				Disable: func(_ *testing.T, path string) {
					cloud.Refuse(path, status.Error(codes.FailedPrecondition, "Secret Version [1] is in DISABLED state."))
				},
				Deny: func(t *testing.T, path string) {
					cloud.Refuse(path, denial(t, "IAM_PERMISSION_DENIED"))
				},
				ExpireSessions: func(*testing.T) { cloud.Tokens.Expire() },
				Throttle:       providertest.Reply(http.StatusOK, "", "Content-Type", "application/grpc", "Grpc-Status", "8"),
				AbsentVersion:  "99", HoldsBinary: true, HoldsEmpty: true, CheckPath: CheckName,
				Aliases: func(path string) []string { return []string{"projects/example/secrets/" + path, path + "/versions/1"} },
			})
		})
	}
}

func TestRegionalSecretsHaveTheirOwnHost(t *testing.T) {
	for location, want := range map[string][2]string{
		"":         {"projects/p", "secretmanager.googleapis.com:443"},
		"us-east1": {"projects/p/locations/us-east1", "secretmanager.us-east1.rep.googleapis.com:443"},
	} {
		parent, address, err := locate(&v1alpha1.GCPStore{Project: "p", Location: location})
		require.NoError(t, err)
		require.Equal(t, want, [2]string{parent, address})
	}
}

func TestChecksum(t *testing.T) {
	cloud, provider := start(t)
	const published = 0xe3069283 // CRC-32C's check value.
	cloud.PutPayload("right", &pb.SecretPayload{Data: []byte("123456789"), DataCrc32C: new(int64(published))})
	cloud.PutPayload("none", &pb.SecretPayload{Data: []byte("123456789")})
	cloud.PutPayload("wrong", &pb.SecretPayload{Data: []byte(providertest.Canary), DataCrc32C: new(int64(published))})
	require.NoError(t, providertest.Read(t, provider, "right"))
	require.NoError(t, providertest.Read(t, provider, "none"))
	providertest.RequireClass(t, providers.Unavailable, providertest.Read(t, provider, "wrong"), "checksum")
}

func TestRefusals(t *testing.T) {
	cloud, provider := start(t)
	cloud.Refuse("app", status.Error(codes.FailedPrecondition, "the key's state is: DISABLED"))
	providertest.RequireClass(t, providers.Denied, providertest.Read(t, provider, "app"), "KMS")
	cloud.Refuse("", denial(t, "IAM_PERMISSION_DENIED"))
	_, err := provider.List(t.Context(), providers.Request{})
	providertest.RequireClass(t, providers.Denied, err, "secrets.list")
}

func TestARulesRole(t *testing.T) {
	cloud, provider := start(t)
	providertest.Together(8, func(int) {
		_, err := provider.Read(t.Context(), providers.Request{Path: "app", Role: payments})
		assert.NoError(t, err)
	})
	require.Equal(t, payments, cloud.Reader())
	require.Equal(t, 1, cloud.Count("generateAccessToken"))
	require.NoError(t, providertest.Read(t, provider, "app"))
	require.Equal(t, gcptest.Account, cloud.Reader())

	for role, class := range map[string]providers.Class{gcptest.Stranger: providers.Denied, "../payments": providers.Invalid} {
		_, err := provider.Read(t.Context(), providers.Request{Path: "app", Role: role})
		providertest.RequireClass(t, class, err, role)
	}
}

func TestCheck(t *testing.T) {
	cloud, provider := start(t)
	cloud.Refuse(providers.ProbeName, denial(t, "IAM_PERMISSION_DENIED"))
	require.NoError(t, provider.Check(t.Context()), "a narrow policy is no fault")
	cloud.Refuse(providers.ProbeName, denial(t, "SERVICE_DISABLED"))
	providertest.RequireClass(t, providers.Denied, provider.Check(t.Context()), "enable secretmanager.googleapis.com")

	other := gcptest.Start(t, providertest.Loopback, "")
	settings := cloud.Settings("gcp")
	settings.Endpoint = v1alpha1.HTTPSURL(other.URL)
	providertest.RequireClass(t, providers.Unavailable, connect(t, settings, cloud.Credentials()).Check(t.Context()), "caBundle")

	other.Server = cloud.Server
	providertest.RequireClass(t, providers.Denied, connect(t, cloud.Settings("gcp"), other.Credentials()).Check(t.Context()), "still exist")
	for _, key := range []string{providertest.Canary, `{"type":"external_account"}`} {
		err := connect(t, cloud.Settings("gcp"), map[string]string{"key.json": key}).Check(t.Context())
		providertest.RequireClass(t, providers.Invalid, err, "JSON key")
	}
}

func TestThePodsIdentity(t *testing.T) {
	cloud, keyed := start(t)
	// With these set, the SDK finds nothing of this machine's and never tries the real metadata address.
	metadataServer := httptest.NewServer(cloud.Grant("workload"))
	defer metadataServer.Close()
	t.Setenv("GCE_METADATA_HOST", metadataServer.Listener.Addr().String())
	t.Setenv("HOME", t.TempDir())
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	settings := cloud.Settings("")
	settings.Auth.SecretRef = nil

	require.NoError(t, providertest.Read(t, connect(t, settings, nil), "app"))
	require.Equal(t, "workload", cloud.Reader())

	exchange := providertest.Serve(t, providertest.Loopback, cloud.Grant("federated"))
	settings.CABundle += exchange.CABundle
	token, file := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "credentials.json")
	require.NoError(t, os.WriteFile(token, []byte("pod-token"), 0o600))
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `{"type":"external_account","audience":"pool","token_url":%q,
		"subject_token_type":"urn:ietf:params:oauth:token-type:jwt","credential_source":{"file":%q}}`, exchange.URL, token), 0o600))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)
	require.NoError(t, providertest.Read(t, connect(t, settings, nil), "app"))
	require.Equal(t, "federated", cloud.Reader())
	for code, class := range map[int]providers.Class{
		http.StatusBadRequest: providers.Denied, http.StatusTooManyRequests: providers.Throttled, http.StatusServiceUnavailable: providers.Unavailable,
	} {
		exchange.Fail(providertest.Reply(code, providertest.Canary))
		providertest.RequireClass(t, class, providertest.Read(t, connect(t, settings, nil), "app"))
	}

	require.NoError(t, providertest.Read(t, keyed, "app"))
	require.Equal(t, gcptest.Account, cloud.Reader(), "a source with a key takes nothing from the environment")

	require.NoError(t, os.Remove(file))
	providertest.RequireClass(t, providers.Unavailable, connect(t, settings, nil).Check(t.Context()), "Workload Identity", "auth.none")
}

func TestAReplyOverTheLimitIsNotThrottling(t *testing.T) {
	cloud, provider := start(t)
	for _, size := range []int{3 << 20, 5 << 20} {
		cloud.Put("large", make([]byte, size))
		providertest.RequireClass(t, providers.Invalid, providertest.Read(t, provider, "large"), "more than 2 MiB")
	}
}
