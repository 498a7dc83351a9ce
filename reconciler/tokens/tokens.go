// Package tokens asks the API server for ServiceAccounts' tokens, so that the reconciler can read as a workload does.
package tokens

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
)

// life is the shortest that the API server allows.
const life = 10 * time.Minute

// keepFailure has all of a ServiceAccount's secrets share one refusal.
const keepFailure = 2 * time.Second

type answer struct {
	token providers.Token
	err   error
}

// A Requester keeps each token for two thirds of its life, and asks for another only when one is needed.
type Requester struct {
	cluster    *kube.Cluster
	requesting singleflight.Group
	kept       sync.Map // Of a key to an answer.
}

// New returns a requester that holds no token.
func New(cluster *kube.Cluster) *Requester { return &Requester{cluster: cluster} }

// Token is the resolver's Tokens.
func (r *Requester) Token(ctx context.Context, account providers.ServiceAccount, audience string) (providers.Token, error) {
	if err := r.check(account, audience); err != nil {
		return "", err
	}
	key := account.String() + " " + audience
	done := r.requesting.DoChan(key, func() (any, error) {
		if kept, found := r.kept.Load(key); found && !resolve.IsForNewLogin(ctx) {
			return kept, nil
		}
		token, err := r.request(context.WithoutCancel(ctx), account, audience) // Others may be waiting for it too.
		keep := life / 3 * 2
		if err != nil {
			keep = keepFailure
		}
		r.kept.Store(key, answer{token, err})
		time.AfterFunc(keep, func() { r.kept.Delete(key) })
		return answer{token, err}, nil
	})
	select {
	case result := <-done:
		got, _ := result.Val.(answer)
		return got.token, got.err
	case <-ctx.Done():
		return "", providers.Errorf(providers.Unavailable, "the API server gave no token for the ServiceAccount %s in time", account)
	}
}

func (r *Requester) check(account providers.ServiceAccount, audience string) error {
	switch {
	case account.Namespace == r.cluster.Namespace:
		return fmt.Errorf("%w %s, which is in its own namespace: move this to another one", resolve.ErrMayNotRequestTokens, account)
	case len(validation.IsDNS1123Subdomain(account.Name)) > 0:
		return providers.Errorf(providers.Invalid, "no ServiceAccount can be named %.100q: correct serviceAccountName", account.Name)
	case audience == "": // That would ask for the API server's own.
		return providers.Errorf(providers.Invalid, "this store takes no ServiceAccount token: ask an administrator to correct the SecretSource")
	}
	return nil
}

func (r *Requester) request(ctx context.Context, account providers.ServiceAccount, audience string) (providers.Token, error) {
	ctx, cancel := kube.WithTimeout(ctx)
	defer cancel()
	granted, err := r.cluster.Clientset.CoreV1().ServiceAccounts(account.Namespace).CreateToken(ctx, account.Name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}, ExpirationSeconds: new(int64(life.Seconds()))},
	}, metav1.CreateOptions{})
	switch {
	case err == nil:
		return providers.Token(granted.Status.Token), nil
	case apierrors.IsNotFound(err): // As NotFound, it would be forgiven by optional=true.
		return "", providers.Errorf(providers.Denied, "there is no ServiceAccount %q in the namespace %q: create it, or correct serviceAccountName", account.Name, account.Namespace)
	case apierrors.IsForbidden(err):
		return "", fmt.Errorf("%w %s: bind keyferry-reconciler to a Role in that namespace that allows create on serviceaccounts/token with resourceNames [%s], "+
			"or ask an administrator to set the chart's reconciler.requestTokens to true", resolve.ErrMayNotRequestTokens, account, account.Name)
	default:
		return "", providers.Errorf(providers.Unavailable, "keyferry cannot get a token for the ServiceAccount %s from the API server: %v", account, err)
	}
}
