package delivery

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/delivery/payload"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
)

// confirmWithin is how soon a sidecar must confirm files that it notifies the program of.
// That of 0.1.0 confirms them even when it gives up, which it does after two minutes.
const confirmWithin = 100 * time.Second

// A sidecar is what is on record of one, and the digest of the files that it is believed to have.
type sidecar struct {
	cluster *kube.Cluster
	receipt *v1alpha1.Receipt
	digest  string
}

func (s *Server) findSidecar(ctx context.Context, c *call, notifies bool) (*sidecar, error) {
	receipt := &v1alpha1.Receipt{Pod: c.pod.Name, ObjectMeta: metav1.ObjectMeta{
		Namespace: c.pod.Namespace, Name: string(c.pod.UID),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: c.pod.Name, UID: c.pod.UID}},
	}}
	ctx, cancel := kube.WithTimeout(ctx)
	defer cancel()
	if err := s.cluster.Get(ctx, client.ObjectKeyFromObject(receipt), receipt); client.IgnoreNotFound(err) != nil {
		return nil, providers.Errorf(providers.Unavailable, "keyferry cannot get the pod's Receipt: %v", err)
	}
	found := &sidecar{s.cluster, receipt, c.request.FilesDigest}
	if notifies && found.digest == digestIn(receipt.Sent) && time.Since(receipt.Time.Time) > confirmWithin || len(found.digest) > maxDigestLength {
		found.digest = ""
	}
	return found, nil
}

// maxDigestLength has room for the IDs of resolve.MaxIssued values.
const maxDigestLength = 320

func digestIn(receipt string) string {
	parsed, _ := payload.ParseReceipt(receipt)
	return parsed.Digest
}

// confirm records what the sidecar says that it has. present is empty while the present files cannot be had.
func (s *sidecar) confirm(ctx context.Context, present payload.Receipt) error {
	files, _ := payload.ParseReceipt(s.receipt.Files)
	switch {
	case s.digest == "" && s.receipt.Sent != "":
		return nil
	case s.digest == digestIn(s.receipt.Sent) && s.digest != "":
		return s.record(ctx, s.receipt.Sent, "")
	case s.digest == files.Digest && len(files.Entries) > 0:
		return s.record(ctx, s.receipt.Files, "")
	case s.digest == present.Digest && s.digest != "":
		return s.record(ctx, present.String(), "")
	default:
		return s.record(ctx, payload.Receipt{KeyID: "-", Digest: cmp.Or(s.digest, "-")}.String(), "")
	}
}

// record fails if another call of the same sidecar has written meanwhile.
func (s *sidecar) record(ctx context.Context, files, sent string) (err error) {
	if s.receipt.Files == files && s.receipt.Sent == "" && sent == "" {
		return nil
	}
	next := s.receipt.DeepCopy()
	next.Files, next.Sent, next.Time = files, sent, metav1.NowMicro()
	ctx, cancel := kube.WithTimeout(ctx)
	defer cancel()
	if next.ResourceVersion == "" {
		err = s.cluster.Create(ctx, next)
	} else {
		err = s.cluster.Update(ctx, next)
	}
	if err != nil {
		return providers.Errorf(providers.Unavailable, "keyferry cannot write the pod's Receipt: %v", err)
	}
	s.receipt = next
	return nil
}
