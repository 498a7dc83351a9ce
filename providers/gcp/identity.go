package gcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/compute/metadata"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/sessions"
)

const (
	scope   = "https://www.googleapis.com/auth/cloud-platform"
	keyName = "key.json"
)

var (
	accountPattern = regexp.MustCompile(`^[\w.-]{1,256}@[\w.-]{1,256}$`)
	// For a federated identity, the SDK keeps only the text of a refusal.
	statusPattern = regexp.MustCompile(`credentials: status code (\d{3}):`)
)

// An identity holds a source's token, those of workloads, and those of the service accounts impersonated with either.
type identity struct {
	settings *v1alpha1.GCPStore
	http     *http.Client
	// key is empty where the identity is the pod's.
	key    string
	tokens *sessions.Cache[string]
}

func newIdentity(ctx context.Context, settings *v1alpha1.GCPStore, secrets providers.Credentials, client *http.Client) (id *identity, err error) {
	id = &identity{settings: settings, http: client}
	id.tokens = sessions.New(sessions.Cloud[string]{NoIdentity: settings.Auth.None, CheckRole: checkAccount, Login: id.login})
	if ref := settings.Auth.SecretRef; ref != nil {
		id.key, err = secrets.Require(ctx, ref.Name, keyName)
	}
	return id, err
}

func (id *identity) login(ctx context.Context, as providers.Request) (string, time.Time, error) {
	switch {
	case as.Role != "":
		return id.impersonate(ctx, as)
	case as.Token != "":
		return id.exchange(ctx, as)
	}
	own, err := id.ownCredentials()
	if err != nil {
		return "", time.Time{}, err
	}
	token, err := own.Token(ctx)
	switch {
	case err != nil:
		return "", time.Time{}, tokenFailure(err)
	case token.Value == "":
		return "", time.Time{}, tokenPeer.Garbled()
	}
	return token.Value, token.Expiry, nil
}

// ownCredentials makes them anew each time, so that the SDK's own cache cannot hand back a token that has died.
func (id *identity) ownCredentials() (*auth.Credentials, error) {
	// The SDK's own logger prints tokens if a variable in the environment asks it to.
	options := &credentials.DetectOptions{Scopes: []string{scope}, Client: id.http, Logger: slog.New(slog.DiscardHandler)}
	if id.key == "" {
		found, err := credentials.DetectDefault(options)
		if err != nil {
			return nil, providers.Errorf(providers.Unavailable,
				"keyferry's pod has no Google credentials: give both of its ServiceAccounts a Workload Identity and restart it, or set auth.secretRef"+sessions.OrNone)
		}
		return found, nil
	}
	// Other types of credentials can name a file to send or a program to run.
	found, err := credentials.NewCredentialsFromJSON(credentials.ServiceAccount, []byte(id.key), options)
	if err != nil {
		return nil, providers.Errorf(providers.Invalid,
			"%s in the Secret %q is not a service account's JSON key: store the file that gcloud made, as it is", keyName, id.settings.Auth.SecretRef.Name)
	}
	return found, nil
}

// tokenStatus returns the HTTP status with which a request for a token failed, or 0.
func tokenStatus(err error) (status int) {
	if err == nil {
		return 0
	}
	if refusal, ok := errors.AsType[*auth.Error](err); ok && refusal.Response != nil {
		status = refusal.Response.StatusCode
	} else if refusal, ok := errors.AsType[*metadata.Error](err); ok {
		status = refusal.Code
	} else if _, ok := errors.AsType[metadata.NotDefinedError](err); ok {
		status = http.StatusForbidden
	} else if match := statusPattern.FindStringSubmatch(err.Error()); match != nil {
		status, _ = strconv.Atoi(match[1])
	}
	return status
}

func isRefusal(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusUnauthorized || status == http.StatusForbidden
}

func tokenFailure(err error) error {
	_, sent := errors.AsType[*url.Error](err)
	switch status := tokenStatus(err); {
	case isRefusal(status):
		return providers.Errorf(providers.Denied,
			"Google gives keyferry no token: check that its key and service account still exist, or that Workload Identity binds both of its ServiceAccounts")
	case status != 0:
		return tokenPeer.Status(status, nil)
	case sent, errors.Is(err, context.DeadlineExceeded):
		return tokenPeer.Failure(err)
	}
	return providers.Errorf(providers.Unavailable, "keyferry could not get a token from Google: check that its key or credentials file is whole, and any proxy on the way")
}

func checkAccount(role string) error {
	if !accountPattern.MatchString(role) {
		return providers.Errorf(providers.Invalid, "the role %.200q is not a service account: write it like NAME@PROJECT.iam.gserviceaccount.com", role)
	}
	return nil
}

// impersonate does not use the SDK's package for this, which cannot be given another endpoint.
func (id *identity) impersonate(ctx context.Context, as providers.Request) (string, time.Time, error) {
	caller, grant := providers.Request{ServiceAccount: as.ServiceAccount, Token: as.Token}, "roles/iam.serviceAccountTokenCreator on it"
	if as.Token != "" {
		grant = "roles/iam.workloadIdentityUser on it to the pool's principal for " + sessions.Subject(as.ServiceAccount)
	}
	endpoint := strings.TrimSuffix(cmp.Or(string(id.settings.IAMEndpoint), "https://iamcredentials.googleapis.com"), "/")
	var issued struct {
		AccessToken string
		ExpireTime  time.Time
	}
	err := id.tokens.Use(ctx, caller, func(own string) (dead bool, err error) {
		reply, err := iamPeer.Call(ctx, id.http, http.MethodPost, endpoint+"/v1/projects/-/serviceAccounts/"+as.Role+":generateAccessToken",
			http.Header{"Authorization": {"Bearer " + own}, "Content-Type": {"application/json"}}, []byte(`{"scope":["`+scope+`"]}`))
		switch {
		case err != nil:
			return false, err
		case reply.Status == http.StatusForbidden, reply.Status == http.StatusNotFound:
			return false, providers.Errorf(providers.Denied,
				"Google does not let %s act as %q: check that it exists, enable iamcredentials.googleapis.com, and grant %s", sessions.Who(caller), as.Role, grant)
		case reply.Status != http.StatusOK, json.Unmarshal(reply.Body, &issued) != nil, issued.AccessToken == "":
			return reply.Status == http.StatusUnauthorized, iamPeer.Status(reply.Status, reply.Header)
		}
		return false, nil
	})
	return issued.AccessToken, issued.ExpireTime, iamPeer.Failure(err)
}
