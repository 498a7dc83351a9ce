//go:build integration

package aws_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/aws"
	"github.com/keyferry/keyferry/providers/providertest"
)

const (
	audience = "sts.amazonaws.com"
	teamRole = "arn:aws:iam::210987654321:role/payments"
)

var (
	// As STS's API model has it.
	sessionNamePattern = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)
	accessKeyPattern   = regexp.MustCompile(`<AccessKeyId>(\w+)<`)
)

func stsRefusal(status int, code string) http.HandlerFunc {
	return providertest.Reply(status, fmt.Sprintf(`<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>`, code, providertest.Canary))
}

// assumeTeamRole checks what moto does not in an AssumeRoleWithWebIdentity, and notes the key that moto gives.
func (c *cloud) assumeTeamRole(w http.ResponseWriter, r *http.Request, form url.Values) {
	switch subject := providertest.Subject(form.Get("WebIdentityToken"), audience); {
	case r.Header.Get("Authorization") != "", form.Has("ExternalId"), !sessionNamePattern.MatchString(form.Get("RoleSessionName")):
		stsRefusal(http.StatusBadRequest, "ValidationError")(w, r)
	case subject == "":
		stsRefusal(http.StatusBadRequest, "InvalidIdentityToken")(w, r)
	case !c.trust.Allows(subject, teamRole):
		stsRefusal(http.StatusForbidden, "AccessDenied")(w, r)
	default:
		reply := httptest.NewRecorder()
		c.moto.ServeHTTP(reply, r)
		c.roles.Store(accessKeyPattern.FindStringSubmatch(reply.Body.String())[1], teamRole)
		_, _ = reply.Body.WriteTo(w)
	}
}

func (c *cloud) reader() string {
	signer, _ := c.last()
	role, _ := c.roles.Load(signer)
	return fmt.Sprint(role)
}

func (c *cloud) testWorkloads(t *testing.T) {
	c.trust.Allow(providertest.App, teamRole)
	team := c.As(teamRole)
	team.PutSecret(t, "own/db", []byte("the team's"))
	team.PutParameter(t, "/own/db", []byte("the team's"))
	c.PutSecret(t, "own/db", []byte("keyferry's"))
	c.PutParameter(t, "/own/db", []byte("keyferry's"))

	for folder, build := range map[string]constructor{"own": aws.NewSecretsManager, "/own": aws.NewParameterStore} {
		store := c.store(t, build)
		store.Deny(t, folder+"/denied")
		connect := func(t *testing.T, none bool) providers.Provider {
			settings := c.Settings("aws")
			settings.Auth.Role, settings.Auth.ExternalID = roleARN+"keyferry", "agreed"
			if none {
				settings.Auth = v1alpha1.AWSAuth{None: true}
			}
			return c.connect(t, build, settings)
		}
		t.Run(folder, func(t *testing.T) {
			providertest.RunWorkloads(t, providertest.Cloud{
				Server: c.Server, Connect: connect, Audience: audience, Role: teamRole,
				Path: folder + "/db", Folder: folder, Denied: folder + "/denied",
				Reader: c.reader, ExpireSessions: func() { store.ExpireSessions(t) },
			})
		})

		provider := connect(t, false)
		requests := []providers.Request{providertest.Workload(providertest.App, audience, teamRole, folder+"/db"), {Path: folder + "/db"}}
		for range 2 { // The second time, both have a session and their reads start together.
			providertest.Together(2, func(i int) {
				secret, err := provider.Read(t.Context(), requests[i])
				assert.NoError(t, err)
				assert.Equal(t, []string{"the team's", "keyferry's"}[i], string(secret.Data), "a name is looked up in the role's account")
			})
		}
	}
}

func (c *cloud) testWebIdentity(t *testing.T) {
	provider := c.connect(t, aws.NewSecretsManager, c.Settings("aws"))
	read := func(account providers.ServiceAccount) (url.Values, error) {
		c.trust.Allow(account, teamRole)
		_, err := provider.Read(t.Context(), providertest.Workload(account, audience, teamRole, "own/db"))
		_, body := c.last()
		form, _ := url.ParseQuery(body)
		return form, err
	}
	form, err := read(providertest.App)
	require.NoError(t, err)
	require.Equal(t, "payments.api", form.Get("RoleSessionName"))
	require.Equal(t, "900", form.Get("DurationSeconds"))

	names := map[string]bool{}
	for _, end := range []string{"1", "2"} {
		form, err := read(providers.ServiceAccount{Namespace: strings.Repeat("n", 63), Name: strings.Repeat("s", 252) + end})
		require.NoError(t, err)
		require.Regexp(t, `^n+\.s+=`, form.Get("RoleSessionName"))
		names[form.Get("RoleSessionName")] = true
	}
	require.Len(t, names, 2)

	defer c.Fail(nil)
	for code, want := range map[string]struct {
		status int
		class  providers.Class
		word   string
	}{
		"IDPRejectedClaim":        {http.StatusForbidden, providers.Denied, "payments/api"},
		"ExpiredTokenException":   {http.StatusBadRequest, providers.Denied, "payments/api"},
		"RegionDisabledException": {http.StatusForbidden, providers.Denied, "activate"},
		"IDPCommunicationError":   {http.StatusBadRequest, providers.Unavailable, "issuer"},
		"Throttling":              {http.StatusBadRequest, providers.Throttled, "STS"},
	} {
		c.Fail(stsRefusal(want.status, code))
		_, err := read(providertest.App)
		providertest.RequireClass(t, want.class, err, want.word)
	}
}
