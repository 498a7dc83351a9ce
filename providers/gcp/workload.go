package gcp

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"time"

	"cloud.google.com/go/auth/credentials/externalaccount"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/sessions"
)

var (
	clusterPattern = regexp.MustCompile(`^projects/([^/]+)/locations/[^/]+/clusters/`)
	// The codes of RFC 6749 and RFC 8693 are all of a refusal that is passed on.
	refusalPattern = regexp.MustCompile(`invalid_(request|grant|target)|unauthorized_client`)
)

// Audience is that of a workload's token, if the source names what takes one.
func Audience(settings *v1alpha1.GCPStore) string {
	audience, _ := audiences(settings.WorkloadIdentityProvider)
	return audience
}

// audiences returns that of a workload's token, and that which the exchange asks for. They differ only for GKE's own pool.
func audiences(provider string) (ofToken, ofExchange string) {
	if provider == "" {
		return "", ""
	}
	if cluster := clusterPattern.FindStringSubmatch(provider); cluster != nil {
		pool := cluster[1] + ".svc.id.goog"
		return pool, "identitynamespace:" + pool + ":https://container.googleapis.com/v1/" + provider
	}
	name := "//iam.googleapis.com/" + provider
	return name, name
}

type subjectToken providers.Token

func (t subjectToken) SubjectToken(context.Context, *externalaccount.RequestOptions) (string, error) {
	return string(t), nil
}

// exchange gets the federated token of a workload's ServiceAccount.
func (id *identity) exchange(ctx context.Context, as providers.Request) (string, time.Time, error) {
	ofToken, ofExchange := audiences(id.settings.WorkloadIdentityProvider)
	federated, err := externalaccount.NewCredentials(&externalaccount.Options{
		TokenURL: strings.TrimSuffix(cmp.Or(string(id.settings.STSEndpoint), "https://sts.googleapis.com"), "/") + "/v1/token",
		Audience: ofExchange, SubjectTokenType: "urn:ietf:params:oauth:token-type:jwt", SubjectTokenProvider: subjectToken(as.Token),
		Scopes: []string{scope}, Client: id.http, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return "", time.Time{}, providers.Errorf(providers.Invalid, "the source takes no ServiceAccount token: ask an administrator to set its workloadIdentityProvider")
	}
	token, err := federated.Token(ctx)
	switch status := tokenStatus(err); {
	case isRefusal(status):
		return "", time.Time{}, providers.Errorf(providers.Denied, "%s refused the ServiceAccount %q (%s): check that the source's workloadIdentityProvider "+
			"exists, trusts this cluster's issuer, and allows the subject %s with the audience %s",
			tokenPeer, as.ServiceAccount, cmp.Or(refusalPattern.FindString(err.Error()), http.StatusText(status)), sessions.Subject(as.ServiceAccount), ofToken)
	case status != 0:
		return "", time.Time{}, tokenPeer.Status(status, nil)
	case err != nil:
		return "", time.Time{}, tokenPeer.Failure(err)
	case token.Value == "":
		return "", time.Time{}, tokenPeer.Garbled()
	}
	return token.Value, token.Expiry, nil
}
