// Package leases has each value issued once for its holder, whichever process asks and however often.
// Its IssueRecords are written before the store is asked, so that no crash leaves a value that nobody knows of.
package leases

import (
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/audit"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/digest"
)

// A namespace gets ordersAtOnce at each source, so that its slow database holds up no other.
const ordersAtOnce, ordersWaiting = 16, 4096

// A Ledger is the IssueRecords, and their cache.
type Ledger struct {
	*kube.Informer[*v1alpha1.IssueRecord]
	cluster     *kube.Cluster
	resolver    *resolve.Resolver
	key         func() digest.Key
	audit       *audit.Log
	turns       *fair.Semaphores
	inNamespace func(namespace string) []*v1alpha1.IssueRecord
}

// NewLedger returns one that fills once it runs.
func NewLedger(cluster *kube.Cluster, resolver *resolve.Resolver, key func() digest.Key, log *audit.Log) *Ledger {
	l := &Ledger{
		Informer: kube.Inform(cluster, &v1alpha1.IssueRecord{}, &v1alpha1.IssueRecordList{}, client.InNamespace(cluster.Namespace)),
		cluster:  cluster, resolver: resolver, key: key, audit: log, turns: fair.NewSemaphores(ordersAtOnce, ordersWaiting),
	}
	l.inNamespace = l.Index(func(record *v1alpha1.IssueRecord) []string { return []string{record.Holder.Namespace} })
	return l
}

func (l *Ledger) empty(holder v1alpha1.Holder) *v1alpha1.IssueRecord {
	name := strings.ToLower(holder.Kind) + "-" + string(holder.UID)
	if holder.Kind == v1alpha1.SecretHolder {
		name += "-" + v1alpha1.HashName(holder.Name)
	}
	return &v1alpha1.IssueRecord{ObjectMeta: metav1.ObjectMeta{Namespace: l.cluster.Namespace, Name: name}, Holder: holder}
}

// Cached returns a holder's record, which is empty if it has none. It must not be changed.
func (l *Ledger) Cached(holder v1alpha1.Holder) *v1alpha1.IssueRecord {
	record := l.empty(holder)
	if cached := l.Get(record.Namespace, record.Name); cached != nil {
		return cached
	}
	return record
}

// Covering is Cached, but asks the API server if that lacks any of these values, or is behind their issue.
func (l *Ledger) Covering(ctx context.Context, holder v1alpha1.Holder, ids []string) (*v1alpha1.IssueRecord, error) {
	cached := l.Cached(holder)
	if slices.ContainsFunc(ids, func(id string) bool {
		value := Find(cached, id)
		return value == nil || value.State == v1alpha1.Issuing
	}) {
		return l.fetch(ctx, holder)
	}
	return cached, nil
}

func (l *Ledger) fetch(ctx context.Context, holder v1alpha1.Holder) (*v1alpha1.IssueRecord, error) {
	ctx, cancel := kube.WithTimeout(ctx)
	defer cancel()
	record := l.empty(holder)
	if err := l.cluster.Get(ctx, client.ObjectKeyFromObject(record), record); client.IgnoreNotFound(err) != nil {
		return nil, providers.Errorf(providers.Unavailable, "keyferry cannot get its IssueRecord: %v", err)
	}
	return record, nil
}

// edit stores what change makes of a record, and starts again if another process has written it meanwhile.
func (l *Ledger) edit(ctx context.Context, record *v1alpha1.IssueRecord, change func(*v1alpha1.IssueRecord) error) error {
	ctx, cancel := kube.WithTimeout(ctx)
	defer cancel()
	for {
		err := change(record)
		switch {
		case err != nil:
			return err
		case record.ResourceVersion == "":
			err = l.cluster.Create(ctx, record)
		default:
			err = l.cluster.Update(ctx, record)
		}
		if err == nil {
			return nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && (record.ResourceVersion == "" || !apierrors.IsNotFound(err)) {
			return providers.Errorf(providers.Unavailable, "keyferry cannot write its IssueRecord: %v", err)
		}
		fresh, err := l.fetch(ctx, record.Holder)
		if err != nil {
			return err
		}
		*record = *fresh
	}
}

// count is how many values a namespace has from a source, as far as the cache knows.
// Those that are due are left out, so that a namespace at its limit can still replace its pods.
func (l *Ledger) count(namespace, source string) (count int) {
	now := time.Now()
	for _, record := range l.inNamespace(namespace) {
		for _, value := range record.Values {
			if SourceOf(value) == source && (value.State == v1alpha1.Issuing || value.State == v1alpha1.NotRevoked || !HasCome(ScheduleOf(&value).Due, now)) {
				count++
			}
		}
	}
	return count
}
