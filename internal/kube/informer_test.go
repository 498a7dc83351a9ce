package kube

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// withoutCRD is an API server that lacks the kind, and is away for its first calls.
type withoutCRD struct {
	client.WithWatch
	away atomic.Int32
}

func (c *withoutCRD) List(context.Context, client.ObjectList, ...client.ListOption) error {
	if c.away.Add(-1) >= 0 {
		return errors.New("connection refused")
	}
	return apierrors.NewNotFound(schema.GroupResource{}, "")
}

func (c *withoutCRD) Watch(ctx context.Context, _ client.ObjectList, _ ...client.ListOption) (watch.Interface, error) {
	return nil, c.List(ctx, nil)
}

// A term of leadership that begins as the API server comes back must not wait for a kind that will never be listed.
func TestFollowReturnsOnceAnOptionalKindProvesAbsent(t *testing.T) {
	api := &withoutCRD{}
	api.away.Store(2)
	example, list := Unstructured(ArgoRollout)
	informer := Inform(&Cluster{WithWatch: api}, example, list).Optional()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	go informer.Run(ctx)

	informer.Follow(ctx, func(Change[*unstructured.Unstructured]) {})
	require.NoError(t, ctx.Err())
}
