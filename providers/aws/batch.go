package aws

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
)

const (
	// batchSize is the most names that GetParameters takes.
	batchSize = 10
	// gatherTime lets reads that start together share a call even when there is no queue.
	gatherTime = 5 * time.Millisecond
	// refusalKept outlasts the wait between two reads. With the pace of calls, it bounds the names that are remembered.
	refusalKept = 15 * time.Minute
)

type awaitTurn func(ctx context.Context, lane string) error

type getParameters func(ctx context.Context, reader string, names []string) (*ssm.GetParametersOutput, error)

// A batcher gathers one reader's concurrent reads into one call. A batch stays open
// while it waits for its turn, so the longer the queue, the fuller the calls.
// A reader is a memo.KeyOf, which may hold a token.
type batcher struct {
	awaitTurn awaitTurn
	call      getParameters

	mu   sync.Mutex
	open map[group]*batch
	// refused has each refusedName, which goes alone since it would fail a whole batch,
	// and each group of one tenant that asked for such a name.
	refused *cache.Expiring
}

// A group is the reads that may share a call. Its tenant is empty unless it has
// had a name refused: that tenant's next new name could fail the others' reads too.
type group struct{ reader, tenant string }

// lane is where a group waits for its turn. A namespace's workloads share one, since a tenant can have any number of them.
func (g group) lane() string {
	as := memo.Identity(g.reader)
	return cmp.Or(g.tenant, as.ServiceAccount.Namespace, as.Role)
}

type refusedName struct{ reader, name string }

type batch struct {
	names  []string
	done   chan struct{}
	output *ssm.GetParametersOutput
	err    error
}

func newBatcher(turn awaitTurn, call getParameters) *batcher {
	return &batcher{awaitTurn: turn, call: call, open: map[group]*batch{}, refused: cache.NewExpiring()}
}

// get returns the reply to a call that named name and was sent after get began.
func (b *batcher) get(ctx context.Context, reader, name string) (*ssm.GetParametersOutput, error) {
	joined := b.join(ctx, reader, name)
	if joined == nil {
		return b.getAlone(ctx, reader, name)
	}
	select {
	case <-joined.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if mayBeOneName(joined.err) && len(joined.names) > 1 {
		return b.getAlone(ctx, reader, name)
	}
	return joined.output, joined.err
}

func (b *batcher) getAlone(ctx context.Context, reader, name string) (*ssm.GetParametersOutput, error) {
	if err := b.awaitTurn(ctx, providers.Tenant(ctx)); err != nil {
		return nil, err
	}
	output, err := b.call(ctx, reader, []string{name})
	if err == nil {
		b.refused.Delete(refusedName{reader, name})
	} else if mayBeOneName(err) {
		b.refused.Set(refusedName{reader, name}, nil, refusalKept)
		b.refused.Set(group{reader, providers.Tenant(ctx)}, nil, refusalKept)
	}
	return output, err
}

// join returns nil for a name that must go alone.
func (b *batcher) join(ctx context.Context, reader, name string) *batch {
	if _, alone := b.refused.Get(refusedName{reader, name}); alone {
		return nil
	}
	with := group{reader, providers.Tenant(ctx)}
	if _, apart := b.refused.Get(with); !apart {
		with.tenant = ""
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	open := b.open[with]
	if open == nil || len(open.names) == batchSize {
		open = &batch{done: make(chan struct{})}
		b.open[with] = open
		go b.send(context.WithoutCancel(ctx), with, open)
	}
	if !slices.Contains(open.names, name) {
		open.names = append(open.names, name)
	}
	return open
}

func (b *batcher) send(ctx context.Context, with group, sent *batch) {
	defer close(sent.done)
	ctx, cancel := context.WithTimeout(ctx, memo.Timeout)
	defer cancel()
	time.Sleep(gatherTime)
	sent.err = b.awaitTurn(ctx, with.lane())

	b.mu.Lock()
	if b.open[with] == sent {
		delete(b.open, with)
	}
	b.mu.Unlock()
	if sent.err == nil {
		sent.output, sent.err = b.call(ctx, with.reader, sent.names)
	}
}

// mayBeOneName reports whether a single name could have caused a call's failure.
func mayBeOneName(err error) bool {
	return isDenial(err) || errorCode(err) == "ValidationException" || errorCode(err) == "InvalidKeyId"
}
