package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve/expr"
)

// A remote is a secret that an ExternalSecret names.
type remote struct {
	*conversion
	at   manifest.Node
	from reader
	// refs has several if the operator searched 1Password's vaults for it, in their order.
	refs []expr.Reference
}

func (e *externalSecret) locate(at manifest.Node, override sourceRef, named remoteRef) remote {
	for _, field := range []string{"remoteRef", "extract", "find"} {
		if written := at.Get(field); written.Exists() {
			e.allowOnly(written.Key("metadataPolicy"), named.MetadataPolicy, "None")
			e.allowOnly(written.Key("conversionStrategy"), named.ConversionStrategy, "Default", "Unicode")
			e.allowOnly(written.Key("nullBytePolicy"), named.NullBytePolicy, "Ignore")
		}
	}
	found, err := e.store(cmp.Or(override.StoreRef, e.SecretStoreRef))
	var audiences []v1alpha1.AccessRule
	if err == nil {
		audiences, err = found.admit(e.audience)
	}
	if err != nil {
		e.fail(e.written.Key("secretStoreRef"), "%v", err)
		return remote{e.conversion, at, reader{source: &source{}}, []expr.Reference{{Path: "unknown"}}}
	}
	for i := range audiences {
		audiences[i] = found.identity.narrow(audiences[i])
	}
	interval := cmp.Or(e.RefreshInterval, &metav1.Duration{Duration: time.Hour})
	r := remote{conversion: e.conversion, at: at, from: reader{found.source, audiences, interval.Duration}}
	ref := expr.Reference{Path: found.path(e.nameIn(found, at, named.Key)), Version: named.Version}
	if found.keepsData {
		ref.Path = e.withoutData(at, ref.Path)
	}
	if found.store.Kind == "awsSecretsManager" {
		ref.Version = strings.TrimPrefix(ref.Version, "uuid/")
	}
	for _, vault := range found.vaults {
		e.checkItemPath(at, vault+"/"+ref.Path)
		r.refs = append(r.refs, expr.Reference{Path: vault + "/" + ref.Path, Version: ref.Version})
	}
	if r.refs == nil {
		r.refs = []expr.Reference{unpinned(ref)}
	}
	return r
}

// unpinned drops the names that stores have for the current version.
func unpinned(ref expr.Reference) expr.Reference {
	if ref.Version == "latest" || ref.Version == "AWSCURRENT" {
		ref.Version = ""
	}
	return ref
}

func (e *externalSecret) store(ref storeRef) (*store, error) {
	key, kind := storeKey{name: ref.Name}, cmp.Or(ref.Kind, "SecretStore")
	if kind != "ClusterSecretStore" {
		if e.audience.Namespaces == nil {
			return nil, errors.New("each namespace has a SecretStore of its own, and a reference names one source: use a ClusterSecretStore")
		}
		key.namespace = e.audience.Namespaces[0]
	}
	found, known := e.stores[key]
	switch {
	case !known:
		return nil, fmt.Errorf("the %s %.100q, which its paths depend on, is not among these manifests: add it with -f", kind, ref.Name)
	case found == nil:
		return nil, fmt.Errorf("the %s %q could not be carried over: see to that first", kind, ref.Name)
	}
	return found, nil
}

func (r remote) isItem() bool { return r.from.store.Kind == "onePassword" }

func (r remote) object() pipeline {
	if len(r.refs) == 1 {
		return r.whole(r.at, r.from, r.refs[0])
	}
	var items []pipeline
	for _, ref := range r.refs {
		items = append(items, r.whole(r.at, r.from, ref, "optional=true"))
	}
	return call("or", append(items, call("fail", literal("no vault has the item")))...)
}

func (r remote) key(name string) field {
	if len(r.refs) == 1 {
		return r.field(r.at, r.from, r.refs[0], name)
	}
	return keyIn(r.object(), name)
}

func labelOf(property string) string {
	return strings.TrimPrefix(strings.TrimPrefix(property, "field/"), "file/")
}

// entry reads one of those under data.
func (e *externalSecret) entry(at manifest.Node, override sourceRef, named remoteRef) (p pipeline) {
	switch r := e.locate(at, override, named); {
	case r.isItem():
		p = r.key(cmp.Or(labelOf(named.Property), "password")).plain
	case r.from.store.Kind == "azure" && strings.Contains(named.Property, "."):
		e.warn(at, "if the secret has %.100q both as a key and as a path, the operator took the path and keyferry takes the key: check that it has one", named.Property)
		fallthrough
	default:
		p = e.property(at, r.from, r.refs[0], named.Property)
	}
	e.allowOnly(at.Find("remoteRef.decodingStrategy"), named.DecodingStrategy, "None", "Base64", "Base64URL")
	switch named.DecodingStrategy {
	case "Base64":
		return p.then("b64dec")
	case "Base64URL":
		return p.then("replace", literal("-"), literal("+")).then("replace", literal("_"), literal("/")).then("b64dec")
	default:
		return p
	}
}
