package delivery

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/providers"
)

const (
	serviceAccountPrefix = "system:serviceaccount:"
	podNameKey           = "authentication.kubernetes.io/pod-name"
	podUIDKey            = "authentication.kubernetes.io/pod-uid"
)

var errBadToken = providers.Errorf(providers.Denied,
	"the token is not that of a live pod, for the audience %s: only keyferry's agent can call this", wire.Audience)

var errNotAReplica = providers.Errorf(providers.Denied, "only keyferry's own replicas can call this")

// review returns the user that the API server says the request's token belongs to. It reads none of the body.
func (s *Server) review(r *http.Request, line *audit.Line) (*authenticationv1.UserInfo, error) {
	token, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !found {
		return nil, errBadToken
	}
	user, err := s.userOf(r.Context(), token, wire.Audience)
	if err == nil {
		line.Actor = user.Username
	}
	return user, err
}

// checkOwner says why a token is not the caller's own, for the audience.
func (s *Server) checkOwner(ctx context.Context, caller *pod, token, audience string) error {
	user, err := s.userOf(ctx, token, audience)
	if err != nil && !errors.Is(err, errBadToken) {
		return err
	}
	if err != nil || user.Username != serviceAccountPrefix+caller.Namespace+":"+caller.serviceAccount ||
		!slices.Equal(user.Extra[podUIDKey], []string{string(caller.UID)}) {
		return errForeignToken
	}
	return nil
}

// userOf returns errBadToken unless the API server knows the token, for that audience.
func (s *Server) userOf(ctx context.Context, token, audience string) (*authenticationv1.UserInfo, error) {
	if len(token) > maxHeaderSize || strings.Count(token, ".") != 2 {
		return nil, errBadToken
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	// One address cannot take every slot, whatever it sends.
	leaveAddress, err := s.limits.reviewsPerAddress.take(ctx, fair.ConnOf(ctx).Address())
	if err != nil {
		return nil, err
	}
	defer leaveAddress()
	leave, err := s.limits.reviews.take(ctx, "")
	if err != nil {
		return nil, err
	}
	defer leave()

	review, err := s.cluster.Clientset.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{audience}},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, providers.Errorf(providers.Unavailable, "keyferry cannot have the token reviewed by the API server: %v", err)
	}
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, audience) {
		return nil, errBadToken
	}
	return &review.Status.User, nil
}

// authenticate returns the pod that the request's token belongs to.
func (s *Server) authenticate(r *http.Request, line *audit.Line) (*pod, error) {
	user, err := s.review(r, line)
	if err != nil {
		return nil, err
	}
	account, isAccount := strings.CutPrefix(user.Username, serviceAccountPrefix)
	namespace, serviceAccount, _ := strings.Cut(account, ":")
	if !isAccount || len(user.Extra[podNameKey]) != 1 || len(user.Extra[podUIDKey]) != 1 {
		return nil, errBadToken
	}
	line.Kind, line.Namespace, line.Name, line.UID = "Pod", namespace, user.Extra[podNameKey][0], user.Extra[podUIDKey][0]

	ctx, cancel := context.WithTimeout(r.Context(), transferTimeout)
	defer cancel()
	caller, err := s.find(ctx, namespace, line.Name, types.UID(line.UID))
	if err != nil {
		return nil, err
	}
	if caller == nil || caller.serviceAccount != serviceAccount || caller.injection == nil {
		return nil, errBadToken
	}
	return caller, nil
}
