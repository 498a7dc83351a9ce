package delivery

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"testing"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/features"
	featurestesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/internal/wake"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/stores"
	"github.com/keyferry/keyferry/resolve/catalog"
	"github.com/keyferry/keyferry/resolve/resolvetest"
)

// reviewingServer has an API server to which a token reads NAMESPACE:ACCOUNT.POD.AUDIENCE.
func reviewingServer() *Server {
	api := &fake.Clientset{}
	api.AddReactor("create", "tokenreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		created, _ := action.(clienttesting.CreateAction)
		review, _ := created.GetObject().(*authenticationv1.TokenReview)
		parts := strings.Split(review.Spec.Token, ".")
		if parts[0] == "down" {
			return true, nil, errors.New("the API server is away")
		}
		review.Status = authenticationv1.TokenReviewStatus{
			Authenticated: parts[2] == review.Spec.Audiences[0], Audiences: parts[2:],
			User: authenticationv1.UserInfo{Username: serviceAccountPrefix + parts[0], Extra: map[string]authenticationv1.ExtraValue{podUIDKey: strings.Fields(parts[1])}},
		}
		return true, review, nil
	})
	resolver := resolvetest.NewResolver(&resolvetest.Store{Traits: stores.Store{Audience: "store"}},
		v1alpha1.AccessRule{Namespaces: []string{"*"}, Paths: []string{"**"}, Identity: v1alpha1.WorkloadIdentity, Role: "r"})
	return &Server{cluster: &kube.Cluster{Clientset: api}, catalog: &catalog.Catalog{Resolver: resolver}, limits: newLimits()}
}

func forward(t *testing.T, s *Server, caller *pod, audience, token string) (c *call, end func()) {
	plain, _ := net.Pipe()
	ctx := fair.ConnContext(t.Context(), tls.Server(&fair.Conn{Conn: plain}, nil))
	c = &call{pod: caller, request: wire.Request{StoreTokens: map[string]string{wire.StoreTokenName(audience): token}}}
	_, giveBack := s.borrowTokens(ctx, c)
	return c, giveBack
}

func apiPod(uid types.UID) *pod {
	return &pod{Meta: kube.Meta{Namespace: "a", Name: "api", UID: uid}, serviceAccount: "api"}
}

// lent is the token that the resolver would get, or the class of its failure.
func lent(s *Server, account string) string {
	token, err := s.loans.token(context.Background(), providers.ServiceAccount{Namespace: "a", Name: account}, "store")
	if err != nil {
		return string(providers.ClassOf(err))
	}
	return string(token)
}

func TestOnlyACallersOwnTokenIsBorrowed(t *testing.T) {
	for token, cause := range map[string]string{
		"":                "older than the rule: create the pod again",
		"garbage":         "not its own",
		"a:api.2.store":   "not its own",
		"a:api..store":    "not its own",
		"a:web.1.store":   "not its own",
		"b:api.1.store":   "not its own",
		"a:api.1.another": "not its own",
		"down.1.store":    "the API server is away",
	} {
		s := reviewingServer()
		c, _ := forward(t, s, apiPod("1"), "store", token)
		assert.ErrorContains(t, c.pod.tokens.check("store"), cause, token)
		assert.Equal(t, "Unavailable", lent(s, "api"), token)
	}
}

func TestATokenIsLentWhileItsCallLastsAndTheLatestIsPreferred(t *testing.T) {
	s, cached := reviewingServer(), apiPod("1")
	first, endFirst := forward(t, s, cached, "store", "a:api.1.store")
	require.NoError(t, first.pod.tokens.check("store"))
	require.Error(t, cached.tokens.check("store"), "the pod's other calls must bring their own")
	_, endSecond := forward(t, s, apiPod("2"), "store", "a:api.2.store")
	_, endBad := forward(t, s, apiPod("3"), "store", "garbage")
	assert.Equal(t, "a:api.2.store", lent(s, "api"))
	assert.Equal(t, "Unavailable", lent(s, "web"))
	endSecond()
	assert.Equal(t, "a:api.1.store", lent(s, "api"))
	endFirst()
	assert.Equal(t, "Unavailable", lent(s, "api"))
	endBad()
	assert.Empty(t, s.loans.byAccount)
}

func TestATokenThatNoSourceTookOnArrivalIsNotTrustedLater(t *testing.T) {
	c, _ := forward(t, reviewingServer(), apiPod("1"), "later", "a:api.1.later")
	assert.ErrorIs(t, c.pod.tokens.check("later"), errNewAudience)
}

func TestWhatIsReadAsAWorkloadIsNotKeptAtHand(t *testing.T) {
	featurestesting.SetFeatureDuringTest(t, features.WatchListClient, false) // The fake client cannot stream a list.
	cluster := serverWith(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "a"}}).cluster
	store := &resolvetest.Store{Traits: stores.Store{Audience: "store"}}
	sources := &catalog.Catalog{Namespaces: kube.Inform(cluster, &corev1.Namespace{}, &corev1.NamespaceList{}), Resolver: resolvetest.NewResolver(store,
		v1alpha1.AccessRule{Namespaces: []string{"*"}, Paths: []string{"own"}, Identity: v1alpha1.WorkloadIdentity, Role: "r"},
		v1alpha1.AccessRule{Namespaces: []string{"*"}, Paths: []string{"**"}})}
	sources.Tokens = func(context.Context, providers.ServiceAccount, string) (providers.Token, error) {
		return "a sibling's", nil
	}
	defer sources.DeleteSource(resolvetest.Source)
	go sources.Namespaces.Run(t.Context())
	require.NoError(t, kube.Await(t.Context(), sources.Namespaces.Synced))

	frozen, err := declaration.Frozen{
		Annotations: map[string]string{declaration.EnvFromKey: "[mem:own, mem:shared]"}, Targets: []declaration.Target{{Name: "app", Shares: true}},
	}.Encode()
	require.NoError(t, err)
	running, read := apiPod("1"), wake.New()
	running.injection = &payload.Injection{Frozen: unique.Make(frozen)}
	(&Pods{catalog: sources}).keepAtHand(running, &standby{watch: sources.NewWatch(read.Send)})
	<-read
	assert.Equal(t, []providers.Request{{Path: "shared"}}, store.Requests())
}
