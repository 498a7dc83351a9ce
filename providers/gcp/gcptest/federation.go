package gcptest

import (
	"net/http"

	"github.com/keyferry/keyferry/providers/providertest"
)

// The two that take ServiceAccount tokens, as a source names them, and the audience that each wants in one.
const (
	Provider         = "projects/123456789/locations/global/workloadIdentityPools/clusters/providers/main"
	ProviderAudience = "//iam.googleapis.com/" + Provider
	Cluster          = "projects/example/locations/europe-west1/clusters/main"
	ClusterAudience  = "example.svc.id.goog"
)

// exchange is the Security Token Service's v1/token. What it grants is held by the token's subject.
func (c *Cloud) exchange(w http.ResponseWriter, r *http.Request) {
	audience, known := map[string]string{
		ProviderAudience: ProviderAudience,
		"identitynamespace:" + ClusterAudience + ":https://container.googleapis.com/v1/" + Cluster: ClusterAudience,
	}[r.PostFormValue("audience")]
	refuse := func(code string) {
		providertest.Reply(http.StatusBadRequest, `{"error":"`+code+`","error_description":"`+providertest.Canary+`"}`)(w, r)
	}
	switch subject := providertest.Subject(r.PostFormValue("subject_token"), audience); {
	case r.Header.Get("Authorization") != "",
		r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:token-exchange",
		r.PostFormValue("subject_token_type") != "urn:ietf:params:oauth:token-type:jwt",
		r.PostFormValue("requested_token_type") != "urn:ietf:params:oauth:token-type:access_token",
		r.PostFormValue("scope") != "https://www.googleapis.com/auth/cloud-platform":
		refuse("invalid_request")
	case !known:
		refuse("invalid_target")
	case subject == "":
		refuse("invalid_grant")
	default:
		c.Grant(subject)(w, r)
	}
}
