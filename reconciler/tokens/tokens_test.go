package tokens

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
)

// Go's race detector crashes when two threads fire the timers of one synctest bubble.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1)
	m.Run()
}

var app = providers.ServiceAccount{Namespace: "a", Name: "app"}

// newRequester has an API server that takes a second to give numbered tokens, or the failure.
func newRequester(failure error) (*Requester, *fake.Clientset) {
	api, count := &fake.Clientset{}, 0
	api.AddReactor("create", "serviceaccounts/token", func(action clienttesting.Action) (bool, apiruntime.Object, error) {
		time.Sleep(time.Second)
		created, _ := action.(clienttesting.CreateActionImpl)
		request, _ := created.Object.(*authenticationv1.TokenRequest)
		count++
		request.Status.Token = fmt.Sprintf("%d: %s/%s %s %ds", count, created.Namespace, created.Name, request.Spec.Audiences, *request.Spec.ExpirationSeconds)
		return true, request, failure
	})
	return New(&kube.Cluster{Clientset: api, Namespace: "keyferry"}), api
}

func TestATokenIsRequestedOnceKeptAndForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, api := newRequester(nil)
		get := func(account providers.ServiceAccount, audience string) string {
			token, err := r.Token(t.Context(), account, audience)
			assert.NoError(t, err)
			return string(token)
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := r.Token(impatient, app, "vault")
		assert.Equal(t, providers.Unavailable, providers.ClassOf(err))
		var asking sync.WaitGroup
		for range 10 {
			asking.Go(func() { assert.Equal(t, "1: a/app [vault] 600s", get(app, "vault")) })
		}
		asking.Wait()

		time.Sleep(399 * time.Second)
		assert.Equal(t, "1: a/app [vault] 600s", get(app, "vault"))
		time.Sleep(2 * time.Second)
		assert.Equal(t, "2: a/app [vault] 600s", get(app, "vault"))
		assert.Equal(t, "3: a/app [aws] 600s", get(app, "aws"))
		assert.Equal(t, "4: b/app [vault] 600s", get(providers.ServiceAccount{Namespace: "b", Name: "app"}, "vault"))

		time.Sleep(life)
		assert.Len(t, api.Actions(), 4)
		for key := range r.kept.Range {
			t.Errorf("%s is still kept", key)
		}
	})
}

func TestFailuresSayWhatToDo(t *testing.T) {
	accounts := corev1.Resource("serviceaccounts")
	for _, c := range []struct {
		failure error
		class   providers.Class
		text    string
	}{
		{apierrors.NewNotFound(accounts, "app"), providers.Denied, `there is no ServiceAccount "app" in the namespace "a": create it`},
		{apierrors.NewForbidden(accounts, "app", errors.New("no")), providers.Denied, `ServiceAccount a/app: .*resourceNames \[app\].*reconciler.requestTokens`},
		{errors.New("no route"), providers.Unavailable, "no route"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, api := newRequester(c.failure)
			for range 4 {
				time.Sleep(keepFailure * 2 / 3)
				_, err := r.Token(t.Context(), app, "vault")
				require.Error(t, err)
				assert.Regexp(t, c.text, err.Error())
				assert.Equal(t, c.class, providers.ClassOf(err))
				assert.Equal(t, apierrors.IsForbidden(c.failure), errors.Is(err, resolve.ErrMayNotRequestTokens))
			}
			assert.Len(t, api.Actions(), 2, "a failure is kept for a moment")
		})
	}
}

func TestSomeTokensAreNeverRequested(t *testing.T) {
	r, api := newRequester(nil)
	_, err := r.Token(t.Context(), providers.ServiceAccount{Namespace: "keyferry", Name: "keyferry-webhook"}, "vault")
	assert.ErrorContains(t, err, "its own namespace")
	assert.ErrorIs(t, err, resolve.ErrMayNotRequestTokens, "a pod there can still start")
	_, err = r.Token(t.Context(), app, "")
	assert.ErrorContains(t, err, "takes no ServiceAccount token")
	_, err = r.Token(t.Context(), providers.ServiceAccount{Namespace: "a", Name: "a..b"}, "vault")
	assert.ErrorContains(t, err, "correct serviceAccountName")
	assert.Empty(t, api.Actions())
}
