// Package migrate writes the keyferry form of other tools' manifests. It calls nothing, and never guesses.
//
// An error leaves its object out, since applying it could change a value. A warning marks an object
// that is written but will not behave quite the same. A note is a step for the user to take.
package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/cli/check"
	"github.com/keyferry/keyferry/cli/manifest"
)

// Options are what the other tools keep in their own settings rather than in manifests.
type Options struct {
	check.Options
	VaultAddress, VaultRole string
	AWSRegion, GCPProject   string
	OnePasswordAddress      string
	SealingKeysNamespace    string
}

// A Result is new sources, other new objects and changed workloads, and what there is to say about them.
type Result struct {
	Sources, Objects *manifest.Objects
	Findings         *manifest.FindingSet
}

type migration struct {
	Options
	sources sources
	// stores are External Secrets Operator's. One that could not be carried over is nil.
	stores map[storeKey]*store
	// synced says who makes each Secret. A ClusterSyncedSecret's has no namespace.
	synced map[secretKey]*manifest.Object
	// namesakes has a maker of a Secret of each name, in whatever namespace.
	namesakes              map[string]*manifest.Object
	clusterExternalSecrets map[string]bool
	// objects are the Secrets and ConfigMaps that the manifests hold or make, by namespace.
	objects map[string]objectAnnotations
	// accounts are the ServiceAccounts among the manifests.
	accounts map[secretKey]cloudAccount
	// credentials name the Secret in keyferry's namespace that each of the stores' credentials is copied to.
	credentials    map[keySelector]string
	vsoConnections vsoSettings[vsoConnection]
	vsoAuths       vsoSettings[vsoAuth]
	// said holds the notes that need saying only once.
	said map[string]bool
	Result
}

type secretKey struct{ namespace, name string }

// A conversion is the work on one object. Nothing of it takes effect if it fails.
type conversion struct {
	*migration
	*manifest.Object
	findings manifest.Findings
	grants   []grant
	stub     *manifest.Object
}

// origin stands for the object in what outlasts the conversion, which must not keep its content in memory.
func (c *conversion) origin() *manifest.Object {
	if c.stub == nil {
		c.stub = c.Stub()
	}
	return c.stub
}

// Run adds to what reading the objects found.
func Run(objects *manifest.Objects, findings *manifest.FindingSet, options Options) (Result, error) {
	m := &migration{
		Options: options, Result: Result{&manifest.Objects{}, &manifest.Objects{}, findings},
		stores: map[storeKey]*store{}, synced: map[secretKey]*manifest.Object{}, said: map[string]bool{},
		namesakes: map[string]*manifest.Object{}, clusterExternalSecrets: map[string]bool{}, objects: map[string]objectAnnotations{},
		accounts: map[secretKey]cloudAccount{}, credentials: map[keySelector]string{},
		vsoConnections: vsoSettings[vsoConnection]{}, vsoAuths: vsoSettings[vsoAuth]{},
	}
	if err := m.nameTemplates(objects.Templates); err != nil {
		return Result{}, err
	}
	// Each stage depends on those before it, wherever their objects stand.
	for _, stage := range []func(*conversion){(*conversion).learn, (*conversion).convertStore, (*conversion).convertSecret, (*conversion).convertWorkload} {
		err := objects.Each(func(object *manifest.Object) {
			c := &conversion{migration: m, Object: object}
			stage(c)
			m.report(c.findings)
		})
		if err != nil {
			return Result{}, err
		}
	}
	if !m.writeSources() {
		return Result{&manifest.Objects{}, &manifest.Objects{}, findings}, nil
	}
	return m.Result, nil
}

// report drops the notes and warnings of an object that is left out.
func (m *migration) report(findings manifest.Findings) {
	failed := findings.Count(manifest.Error) > 0
	for _, finding := range findings {
		isNote := finding.Severity == manifest.Note
		if finding.Severity == manifest.Error || !failed && (!isNote || !m.said[finding.Message]) {
			if m.Findings.Add(finding); isNote {
				m.said[finding.Message] = true
			}
		}
	}
}

// learn takes in what is keyferry's already, and what makes other objects.
func (c *conversion) learn() {
	switch c.Group() + "/" + c.Kind {
	case "keyferry.io/SecretSource":
		c.learnSource()
	case "keyferry.io/SyncedSecret":
		c.claim(secretKey{cmp.Or(c.Namespace, c.DefaultNamespace), c.Name}, c.Node)
	case "keyferry.io/ClusterSyncedSecret":
		c.claim(secretKey{name: c.Name}, c.Node)
	case "/Secret", "/ConfigMap":
		c.learnObject(cmp.Or(c.Namespace, c.DefaultNamespace), declaration.Object{Kind: strings.ToLower(c.Kind), Name: c.Name}, c.Get("metadata", "annotations"))
	case vsoGroup + "/VaultConnection":
		c.learnVSOConnection()
	case vsoGroup + "/VaultAuth":
		c.vsoAuths.learn(c)
	case "/ServiceAccount":
		c.learnAccount()
	case esoGroup + "/ClusterExternalSecret":
		c.clusterExternalSecrets[c.Name] = true
	}
}

func (c *conversion) convertSecret() {
	switch kind := c.Group() + "/" + c.Kind; {
	case kind == esoGroup+"/ExternalSecret":
		c.convertExternalSecret()
	case kind == esoGroup+"/ClusterExternalSecret":
		c.convertClusterExternalSecret()
	case kind == "kubernetes-client.io/ExternalSecret":
		c.convertKES()
	case kind == "onepassword.com/OnePasswordItem":
		c.convertOnePasswordItem()
	case kind == "bitnami.com/SealedSecret":
		c.convertSealedSecret()
	case kind == vsoGroup+"/VaultStaticSecret" || kind == vsoGroup+"/VaultDynamicSecret":
		c.convertVSOSecret()
	case kind == "/Secret" || kind == "/ConfigMap":
		c.refuseBankVaultsData()
	case c.Template().Exists():
		c.convertOnePasswordAnnotations()
	case c.isStore() || kind == vsoGroup+"/VaultConnection" || kind == vsoGroup+"/VaultAuth":
	case c.isOfASecretTool():
		c.fail(c.Node, "migrate does not know this kind: check its apiVersion and spelling, or keep its operator")
	}
}

func (c *conversion) isOfASecretTool() bool {
	groups := []string{"kubernetes-client.io", "onepassword.com", "bitnami.com", vsoGroup, "secrets-store.csi.x-k8s.io"}
	kinds := []string{"ExternalSecret", "ClusterExternalSecret", "SecretStore", "ClusterSecretStore", "OnePasswordItem", "SealedSecret"}
	return strings.HasSuffix(c.Group(), esoGroup) || slices.Contains(groups, c.Group()) || slices.Contains(kinds, c.Kind)
}

func (c *conversion) say(severity manifest.Severity, at manifest.Node, format string, args ...any) {
	c.findings = append(c.findings, c.Finding(severity, at, fmt.Sprintf(format, args...)))
}

func (c *conversion) fail(at manifest.Node, format string, args ...any) {
	c.say(manifest.Error, at, format, args...)
}

func (c *conversion) warn(at manifest.Node, format string, args ...any) {
	c.say(manifest.Warning, at, format, args...)
}

func (c *conversion) note(format string, args ...any) { c.say(manifest.Note, c.Node, format, args...) }

func (c *conversion) failed() bool { return c.findings.Count(manifest.Error) > 0 }

// namespace is needed for access rules, so it is never assumed.
func (c *conversion) namespace() string {
	namespace := cmp.Or(c.Namespace, c.DefaultNamespace)
	if namespace == "" {
		c.fail(c.Node, "it names no namespace, which its access rule needs: give it with -n")
	}
	return namespace
}

// decode fills a struct that has only the fields which migrate understands, so that no other can be lost unseen.
func decode[T any](c *conversion, into *T) bool {
	rest := manifest.NewMap()
	for key, value := range c.Entries() {
		if key.Value != "apiVersion" && key.Value != "kind" && key.Value != "metadata" && key.Value != "status" {
			rest.Set(key.Value, value)
		}
	}
	unknown, err := manifest.Decode(rest, into)
	if err != nil {
		c.fail(c.Node, "%v", err)
	}
	for _, path := range unknown {
		c.fail(c.Find(path), "%.200s: keyferry has nothing like it: remove it if you can do without, or leave this object with its operator", path)
	}
	return !c.failed()
}

// emit adds an object to the result if the conversion has gone well and the object passes check.
func (c *conversion) emit(node manifest.Node, kind, name string) bool {
	if !c.failed() {
		c.verify(node, kind, name)
	}
	if c.failed() {
		return false
	}
	for _, grant := range c.grants {
		grant.apply(c.origin())
	}
	c.Objects.Add(&manifest.Object{Node: node})
	return true
}

func (c *conversion) verify(node manifest.Node, kind, name string) {
	object := &manifest.Object{Node: node, APIVersion: node.Get("apiVersion").Text(), Kind: kind, Name: name}
	for _, finding := range check.Alone(object, c.Options.Options) {
		if finding.Severity == manifest.Error {
			c.fail(c.Node, "keyferry would refuse the result: %s", finding.Message)
		}
	}
}

// nodeOf takes one of keyferry's own objects.
func nodeOf[T any](object *T) manifest.Node {
	text, err := json.Marshal(object)
	utilruntime.Must(err)
	parsed, _ := manifest.Parse("", string(text))
	node := parsed[0].Node
	node.Content = slices.Concat(node.Content[2:4], node.Content[:2], node.Content[4:]) // People put apiVersion before kind.
	return node
}
