package check

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/reconciler/recipe"
	"github.com/keyferry/keyferry/resolve"
)

// isOurs takes in a misspelt group too, but not another project's kind of the same name.
func (in *inspection) isOurs() bool {
	return strings.Contains(strings.ToLower(in.APIVersion), "keyferry") || !strings.Contains(in.Group(), ".") && schemas()[in.Kind] != nil
}

// fitsSchema reports what the API server would refuse.
func (in *inspection) fitsSchema() bool {
	before, root := len(in.findings), schemas()[in.Kind]
	if slices.Contains(reportKinds, in.Kind) {
		in.warn(in.Key("kind"), "only keyferry writes this kind: leave it out of your manifests")
		return false
	}
	if root == nil {
		in.fail(in.Key("kind"), "keyferry has no such kind: write SecretSource, SyncedSecret or ClusterSyncedSecret")
		return false
	}
	if in.APIVersion != v1alpha1.GroupVersion.String() {
		in.fail(in.Key("apiVersion"), "apiVersion: the API server does not serve this kind there: write "+v1alpha1.GroupVersion.String())
	}
	if len(validation.IsDNS1123Subdomain(strings.TrimSuffix(in.Name, "-"))) > 0 {
		in.fail(in.Get("metadata").Key("name"), "metadata.name: it is missing or not a valid name: write lower-case letters, digits, - and dots")
	}
	unknown, err := manifest.Decode(in.Get("metadata"), &metav1.ObjectMeta{})
	if err != nil {
		in.fail(in.Key("metadata"), "metadata: "+err.Error())
	}
	for _, field := range unknown {
		in.fail(in.Get("metadata").Key(field), fmt.Sprintf("metadata.%.100s: there is no such field: check its spelling and indentation", field))
	}
	root.validate(in.Node, in.Node, "", in.fail)
	return len(in.findings) == before
}

func decodeSpec[T any](in *inspection, spec *T) bool {
	if !in.fitsSchema() {
		return false
	}
	_, err := manifest.Decode(in.Get("spec"), spec)
	if err != nil {
		in.fail(in.Key("spec"), "spec: "+err.Error())
	}
	return err == nil
}

func (in *inspection) learnSource() {
	if !in.isOurs() {
		return
	}
	source := &givenSource{in.File, in.Line, sha256.Sum256(in.Get("spec").JSON())}
	if other := in.world.sources[in.Name]; other != nil && other.spec != source.spec {
		in.warn(in.Node, fmt.Sprintf("it replaces the one at %s:%d: check one cluster's manifests at a time", other.file, other.line))
	}
	in.world.sources[in.Name], in.world.broken[in.Name] = source, true
	var spec v1alpha1.SecretSourceSpec
	if !decodeSpec(in, &spec) {
		return
	}
	if err := in.world.addSource(in.Name, spec); err != nil {
		in.fail(itemNamed(in.Get("spec", "access"), "access rule ", err.Error()), err.Error())
		return
	}
	delete(in.world.broken, in.Name)
}

func (in *inspection) inspectSyncedSecret() {
	var spec v1alpha1.ClusterSyncedSecretSpec
	if !decodeSpec(in, &spec) {
		return
	}
	written := in.Get("spec")
	for key, value := range written.Get("data").Entries() {
		in.checkComment(value, "data: "+key.Value)
	}
	for i, item := range written.Get("dataFrom").Items() {
		in.checkComment(item, fmt.Sprint("dataFrom: entry ", i+1))
	}
	locate := func(message string) manifest.Node {
		field, rest, _ := strings.Cut(message, ": ")
		if entry := entryNamed(written.Get(field), rest); entry.Exists() {
			return entry
		}
		return written.Key(field)
	}
	parsed, err := recipe.Parse(&spec.SyncedSecretSpec)
	if err != nil {
		in.fail(locate(err.Error()), err.Error())
		return
	}
	namespaces := []string{in.namespace()}
	if in.Kind == "ClusterSyncedSecret" {
		if namespaces, err = in.world.selected(&spec.NamespaceSelector); err != nil {
			in.fail(written.Key("namespaceSelector"), "namespaceSelector: "+err.Error())
		}
	}
	in.checkAccess(namespaces, resolve.Caller{ServiceAccount: spec.ServiceAccountName, NotAPod: true}, parsed.Uses(), locate)
}

// checkComment catches "vault:db #password", whose field no server ever sees.
func (in *inspection) checkComment(value manifest.Node, place string) {
	if err := declaration.CheckComment(value.Node); err != nil {
		in.fail(value, place+": "+err.Error())
	}
}

// entryNamed finds the key or item that a message starts with, as in "NAME: ..." or "entry 2: ...".
func entryNamed(collection manifest.Node, message string) manifest.Node {
	if collection.IsList() {
		return itemNamed(collection, "entry ", message)
	}
	name, _, _ := strings.Cut(message, ": ")
	return collection.Key(name)
}

func itemNamed(list manifest.Node, prefix, message string) manifest.Node {
	if n := numberAfter(prefix, message); n > 0 && list.IsList() && n <= len(list.Content) {
		return manifest.Node{Node: list.Content[n-1]}
	}
	return manifest.Node{}
}

func numberAfter(prefix, message string) int {
	number, _, _ := strings.Cut(strings.TrimPrefix(message, prefix), ":")
	n, _ := strconv.Atoi(number)
	return n
}
