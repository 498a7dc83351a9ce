package providertest

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/providers"
)

// App and Neighbour are two ServiceAccounts of one namespace.
var (
	App       = providers.ServiceAccount{Namespace: "payments", Name: "api"}
	Neighbour = providers.ServiceAccount{Namespace: "payments", Name: "batch"}
)

// A Cloud is a provider that exchanges a workload's token, and the means to see whom its store saw.
type Cloud struct {
	// Server is both the store and the service that exchanges tokens.
	Server *Server
	// Connect returns a new provider. With none, the source has auth.none in place of its credentials.
	Connect func(t *testing.T, none bool) providers.Provider
	// Audience is that of the tokens that it takes, and Role is one that App may take and Neighbour may not.
	Audience, Role string
	// Path is a secret that every role may read, Folder lists it, and Denied is one that no role may read.
	Path, Folder, Denied string
	// Reader returns the role that made the latest call to the store.
	Reader func() string
	// ExpireSessions ends the session that made it.
	ExpireSessions func()
}

// RunWorkloads tests what providers.Request promises of a ServiceAccount's token.
func RunWorkloads(t *testing.T, cloud Cloud) {
	t.Helper()
	for name, test := range map[string]func(*testing.T){
		"the store sees the workload":     cloud.seen,
		"a session serves nobody else":    cloud.apart,
		"bad requests":                    cloud.badRequests,
		"a failed exchange":               cloud.failedExchange,
		"a source with no identity there": cloud.noIdentity,
	} {
		t.Run(name, func(t *testing.T) {
			defer cloud.Server.Fail(nil)
			test(t)
		})
	}
}

func (c Cloud) request(account providers.ServiceAccount) providers.Request {
	return Workload(account, c.Audience, c.Role, c.Path)
}

func read(t *testing.T, provider providers.Provider, request providers.Request) error {
	t.Helper()
	_, err := provider.Read(t.Context(), request)
	return err
}

func (c Cloud) list(t *testing.T, provider providers.Provider, request providers.Request) error {
	t.Helper()
	request.Path = c.Folder
	_, err := provider.List(t.Context(), request)
	return err
}

func (c Cloud) seen(t *testing.T) {
	provider, request := c.Connect(t, false), c.request(App)
	require.NoError(t, Read(t, provider, c.Path))
	own := c.Reader()
	require.NotEqual(t, c.Role, own)

	require.NoError(t, c.list(t, provider, request))
	require.Equal(t, c.Role, c.Reader())
	before := c.Server.Count("")
	require.NoError(t, read(t, provider, request))
	require.Equal(t, c.Role, c.Reader())
	require.Equal(t, before+1, c.Server.Count(""), "a token is exchanged once")

	c.ExpireSessions()
	require.NoError(t, read(t, provider, request))
	require.Equal(t, c.Role, c.Reader())
	require.NoError(t, Read(t, provider, c.Path))
	require.Equal(t, own, c.Reader())

	request.Path = c.Denied
	RequireClass(t, providers.Denied, read(t, provider, request), "payments/api", c.Role, c.Denied)
}

func (c Cloud) apart(t *testing.T) {
	provider, allowed, refused := c.Connect(t, false), c.request(App), c.request(Neighbour)
	require.NoError(t, read(t, provider, allowed))
	for _, err := range []error{read(t, provider, refused), c.list(t, provider, refused)} {
		RequireClass(t, providers.Denied, err, "system:serviceaccount:payments:batch", c.Role)
	}
	Together(8, func(i int) {
		err := read(t, provider, []providers.Request{allowed, refused}[i%2])
		assert.Equal(t, i%2 == 1, err != nil, err)
	})
	// The name alone opens no session: the token has to be good too.
	forAnother := Workload(App, "https://kubernetes.default.svc", c.Role, c.Path)
	RequireClass(t, providers.Denied, read(t, provider, forAnother), "payments/api", c.Audience)
}

func (c Cloud) badRequests(t *testing.T) {
	provider, request := c.Connect(t, false), c.request(App)
	before := c.Server.Count("")
	for _, request.Role = range []string{"payments", c.Role + "\npayments/batch", c.Role + "?a=b"} {
		RequireClass(t, providers.Invalid, read(t, provider, request), "the role")
	}
	request.Role, request.Token = c.Role, ""
	RequireClass(t, providers.Denied, read(t, provider, request), "payments/api", "no token")
	require.Equal(t, before, c.Server.Count(""))
}

func (c Cloud) failedExchange(t *testing.T) {
	provider := c.Connect(t, false)
	for name, fault := range map[string]struct {
		reply http.HandlerFunc
		class providers.Class
	}{
		"down":             {Reply(http.StatusServiceUnavailable, Canary), providers.Unavailable},
		"garbled":          {Reply(http.StatusOK, "<html>"+Canary), providers.Unavailable},
		"empty":            {Reply(http.StatusOK, "{}"), providers.Unavailable},
		"a dropped stream": {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, providers.Unavailable},
		"throttling":       {Reply(http.StatusTooManyRequests, Canary), providers.Throttled},
		"a proxy's 404":    {Reply(http.StatusNotFound, Canary), providers.Invalid},
		"a redirect":       {Reply(http.StatusTemporaryRedirect, "", "Location", "/elsewhere"), providers.Invalid},
	} {
		t.Run(name, func(t *testing.T) {
			c.Server.Fail(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost {
					fault.reply(w, r)
				} else {
					c.Server.Forward(w, r) // Discovery still works, so the fault meets the token.
				}
			})
			RequireClass(t, fault.class, read(t, provider, c.request(App)))
		})
	}
	require.Zero(t, c.Server.Count("/elsewhere"))
	c.Server.Fail(nil)
	require.NoError(t, read(t, provider, c.request(App)), "one pod's failure holds up no other")
}

func (c Cloud) noIdentity(t *testing.T) {
	provider := c.Connect(t, true)
	before := c.Server.Count("")
	require.NoError(t, provider.Check(t.Context()))
	RequireClass(t, providers.Denied, Read(t, provider, c.Path), "auth.none", "identity: workload")
	RequireClass(t, providers.Denied, c.list(t, provider, providers.Request{}), "auth.none")
	require.Equal(t, before+1, c.Server.Count(""), "only the check calls, and it does not log in")
	require.NoError(t, read(t, provider, c.request(App)))

	for status, class := range map[int]providers.Class{
		http.StatusOK: providers.Unavailable, http.StatusBadGateway: providers.Unavailable, http.StatusNotFound: providers.Invalid,
		http.StatusUnauthorized: providers.Denied, http.StatusForbidden: providers.Denied,
	} {
		c.Server.Fail(Reply(status, "<html>"+Canary, "Content-Type", "text/html"))
		RequireClass(t, class, provider.Check(t.Context()))
	}
}
