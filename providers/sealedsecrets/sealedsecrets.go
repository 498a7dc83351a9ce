// Package sealedsecrets opens the SealedSecrets in a caller's own namespace.
package sealedsecrets

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
	"github.com/keyferry/keyferry/providers/kubernetes"
)

const (
	kinds = "SealedSecrets"
	// maxFields bounds the work that one object can cause, as each field takes an RSA decryption.
	maxFields = 256

	clusterWide   = "sealedsecrets.bitnami.com/cluster-wide"
	namespaceWide = "sealedsecrets.bitnami.com/namespace-wide"
)

type provider struct {
	cluster       *kube.Cluster
	keysNamespace string
	keys          *memo.Cache[*keyring]
	// decrypting keeps each namespace to one core.
	decrypting *fair.Semaphores
}

// A sealedSecret is the part of one that keyferry reads.
type sealedSecret struct {
	Metadata struct {
		Name        string            `json:"name"`
		Generation  int64             `json:"generation"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	// Spec is decoded apart, since a wrong shape there is the tenant's mistake and no outage.
	Spec json.RawMessage `json:"spec"`
}

func pathIn(namespace string) string {
	return "/apis/" + kube.SealedSecret.GroupVersion().String() + "/namespaces/" + namespace + "/sealedsecrets"
}

// New returns a provider whose paths are names in each request's namespace.
func New(settings *v1alpha1.SealedSecretsStore, cluster *kube.Cluster) providers.Provider {
	p := &provider{cluster: cluster, keysNamespace: settings.KeysNamespace, decrypting: fair.NewSemaphores(1, fair.Unbounded)}
	p.keys = memo.New(p.loadKeys)
	return p
}

// Read takes nothing from spec.template: it is not authenticated, and whether it renders can tell a value bit by bit.
func (p *provider) Read(ctx context.Context, request providers.Request) (providers.Secret, error) {
	if request.Version != "" {
		return providers.Secret{}, providers.NoVersions()
	}
	if err := kubernetes.CheckName(request.Path); err != nil {
		return providers.Secret{}, err
	}
	var sealed sealedSecret
	switch err := p.cluster.GetJSON(ctx, pathIn(request.Namespace)+"/"+request.Path, &sealed); {
	case kube.IsMissing(err):
		return providers.Secret{}, providers.Errorf(providers.NotFound, "there is no SealedSecret %q in the namespace %q: apply it there", request.Path, request.Namespace)
	case err != nil, sealed.Metadata.Name != request.Path:
		return providers.Secret{}, kube.ReadFailure(kinds, err)
	}
	ciphertexts, err := ciphertextsOf(sealed)
	if err != nil {
		return providers.Secret{}, err
	}
	fields, err := p.open(ctx, request.Namespace, ciphertexts, label(request, sealed.Metadata.Annotations))
	if err != nil {
		return providers.Secret{}, orLate(ctx, err)
	}
	return providers.Secret{Fields: fields, Version: strconv.FormatInt(sealed.Metadata.Generation, 10)}.WithinLimit(request.Path)
}

func (p *provider) open(ctx context.Context, namespace string, ciphertexts map[string][]byte, label string) (fields map[string]providers.Bytes, err error) {
	with := func(keys *keyring) error {
		return p.decrypting.Do(ctx, namespace, func() (err error) {
			fields, err = keys.open(ctx, ciphertexts, label)
			return err
		})
	}
	held, err := p.keys.Get(ctx, "")
	if err != nil {
		return nil, err
	}
	unopened := with(held)
	if unopened == nil || ctx.Err() != nil {
		return fields, unopened
	}
	// What no key opens may have been sealed with one that is newer than the keyring.
	fresh, err := p.keys.Fresh(ctx, "")
	switch {
	case err != nil:
		return nil, err
	case fresh.equal(held):
		return nil, unopened
	}
	err = with(fresh)
	return fields, err
}

// label is what the ciphertext must have been bound to. Its names come from the caller, never from the object.
// Anyone can edit the annotations, but a wider scope than was sealed only gives a label that opens nothing.
func label(request providers.Request, annotations map[string]string) string {
	switch {
	case annotations[clusterWide] == "true":
		return ""
	case annotations[namespaceWide] == "true":
		return request.Namespace
	}
	return request.Namespace + "/" + request.Path
}

func ciphertextsOf(sealed sealedSecret) (map[string][]byte, error) {
	var spec struct {
		EncryptedData map[string]string `json:"encryptedData"`
	}
	err := utiljson.Unmarshal(sealed.Spec, &spec)
	name, encoded := sealed.Metadata.Name, spec.EncryptedData
	switch {
	case err != nil, encoded == nil:
		return nil, providers.Errorf(providers.Invalid, "the SealedSecret %q has no map of text at spec.encryptedData: seal it again with kubeseal", name)
	case len(encoded) > maxFields:
		return nil, providers.Errorf(providers.Invalid, "the SealedSecret %q has more than the limit of %d keys: split it", name, maxFields)
	}
	ciphertexts := make(map[string][]byte, len(encoded))
	for _, field := range slices.Sorted(maps.Keys(encoded)) {
		if ciphertexts[field], err = base64.StdEncoding.DecodeString(encoded[field]); err != nil {
			return nil, providers.Errorf(providers.Invalid, "%q in the SealedSecret %q is not base64: paste kubeseal's output whole", field, name)
		}
	}
	return ciphertexts, nil
}

func (p *provider) List(ctx context.Context, request providers.Request) ([]string, error) {
	if request.Path != "" {
		return nil, providers.NoFolders(request.Path)
	}
	return providers.ListPages("", func(token string) ([]string, string, error) {
		return p.page(ctx, request.Namespace, token, kubernetes.PageSize)
	})
}

func (p *provider) page(ctx context.Context, namespace, token string, limit int64) (names []string, next string, err error) {
	if names, next, err = p.cluster.ListNames(ctx, pathIn(namespace), metav1.ListOptions{Limit: limit, Continue: token}); err != nil {
		return nil, "", kube.ReadFailure(kinds, err)
	}
	return names, next, nil
}

func (p *provider) Check(ctx context.Context) error {
	if _, err := p.keys.Fresh(ctx, ""); err != nil {
		return orLate(ctx, err)
	}
	_, _, err := p.page(ctx, p.keysNamespace, "", 1)
	return err
}

// Close has nothing to release: the connection is the program's.
func (*provider) Close() {}

// orLate gives a class to the error of a context that has ended.
func orLate(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return providers.Errorf(providers.Unavailable, "the sealing keys were not read and tried in time: check the API server's health and keyferry's CPU")
	}
	return err
}
