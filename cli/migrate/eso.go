package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve/expr"
)

// esoSpec is that of External Secrets Operator's ExternalSecret, in v1 and v1beta1.
type esoSpec struct {
	SecretStoreRef  storeRef         `json:"secretStoreRef"`
	RefreshPolicy   string           `json:"refreshPolicy"`
	RefreshInterval *metav1.Duration `json:"refreshInterval"`
	Target          struct {
		Name           string       `json:"name"`
		CreationPolicy string       `json:"creationPolicy"`
		DeletionPolicy string       `json:"deletionPolicy"`
		Immutable      bool         `json:"immutable"`
		Template       *esoTemplate `json:"template"`
	} `json:"target"`
	Data []struct {
		SecretKey string    `json:"secretKey"`
		RemoteRef remoteRef `json:"remoteRef"`
		SourceRef sourceRef `json:"sourceRef"`
	} `json:"data"`
	DataFrom []esoExtract `json:"dataFrom"`
}

type esoTemplate struct {
	Type          corev1.SecretType `json:"type"`
	EngineVersion string            `json:"engineVersion"`
	MergePolicy   string            `json:"mergePolicy"`
	Metadata      secretMetadata    `json:"metadata"`
	Data          map[string]string `json:"data"`
}

type esoExtract struct {
	Extract   remoteRef `json:"extract"`
	SourceRef sourceRef `json:"sourceRef"`
	Rewrite   []struct {
		Regexp struct {
			Source string `json:"source"`
			Target string `json:"target"`
		} `json:"regexp"`
		Transform struct {
			Template string `json:"template"`
		} `json:"transform"`
	} `json:"rewrite"`
}

type storeRef struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
}

type sourceRef struct {
	StoreRef storeRef `json:"storeRef"`
}

type remoteRef struct {
	Key                string `json:"key"`
	Property           string `json:"property"`
	Version            string `json:"version"`
	MetadataPolicy     string `json:"metadataPolicy"`
	ConversionStrategy string `json:"conversionStrategy"`
	DecodingStrategy   string `json:"decodingStrategy"`
	NullBytePolicy     string `json:"nullBytePolicy"`
}

// An externalSecret is the work on an ExternalSecret, or on the one inside a ClusterExternalSecret.
type externalSecret struct {
	*conversion
	esoSpec
	written manifest.Node
	// audience is its namespace, or its selector.
	audience v1alpha1.AccessRule
}

func (c *conversion) convertExternalSecret() {
	for _, owner := range c.Get("metadata", "ownerReferences").Items() {
		if name := owner.Get("name").Text(); owner.Get("kind").Text() == "ClusterExternalSecret" && c.clusterExternalSecrets[name] {
			c.note("the ClusterExternalSecret %s stands for the ExternalSecrets that it made, so they are not printed", name)
			return
		}
	}
	var object struct {
		Spec esoSpec `json:"spec"`
	}
	if namespace := c.namespace(); decode(c, &object) {
		s := (&externalSecret{c, object.Spec, c.Get("spec"), inNamespace(namespace)}).secret(c.ownMetadata())
		c.emitSecret(c.metadata(cmp.Or(object.Spec.Target.Name, c.Name), namespace), s)
	}
}

func (c *conversion) convertClusterExternalSecret() {
	var object struct {
		Spec struct {
			Inner      esoSpec                `json:"externalSecretSpec"`
			Name       string                 `json:"externalSecretName"`
			Metadata   secretMetadata         `json:"externalSecretMetadata"`
			Selector   *metav1.LabelSelector  `json:"namespaceSelector"`
			Selectors  []metav1.LabelSelector `json:"namespaceSelectors"`
			Namespaces []string               `json:"namespaces"`
			// This is how often the operator looks for new namespaces.
			RefreshTime json.RawMessage `json:"refreshTime"`
		} `json:"spec"`
	}
	if !decode(c, &object) {
		return
	}
	spec, selectors := object.Spec, object.Spec.Selectors
	if spec.Selector != nil {
		selectors = append(selectors, *spec.Selector)
	}
	if len(spec.Namespaces) > 0 {
		selectors = append(selectors, metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: spec.Namespaces},
		}})
	}
	if len(selectors) != 1 {
		c.fail(c.Key("spec"), "it has %d ways to pick namespaces, and a ClusterSyncedSecret has one selector: give them one label, and select by that", len(selectors))
		return
	}
	e := &externalSecret{c, spec.Inner, c.Get("spec", "externalSecretSpec"), v1alpha1.AccessRule{NamespaceSelector: &selectors[0]}}
	name := cmp.Or(spec.Inner.Target.Name, spec.Name, c.Name)
	c.emitOnce(secretKey{name: name}, "ClusterSyncedSecret", nodeOf(&v1alpha1.ClusterSyncedSecret{
		TypeMeta: typeMeta("ClusterSyncedSecret"), ObjectMeta: c.metadata(name, ""),
		Spec: v1alpha1.ClusterSyncedSecretSpec{SyncedSecretSpec: e.secret(spec.Metadata).SyncedSecretSpec, NamespaceSelector: selectors[0]},
	}))
}

// secret takes the ExternalSecret's own metadata, which the operator copies when there is no template.
func (e *externalSecret) secret(own secretMetadata) *secret {
	e.checkPolicies()
	template := cmp.Or(e.Target.Template, &esoTemplate{Metadata: own})
	s := e.newSecret(template.Type, template.Metadata)
	defer e.nameServiceAccount(s)
	for i, entry := range e.DataFrom {
		s.DataFrom = append(s.DataFrom, e.extract(e.written.Find(fmt.Sprintf("dataFrom[%d]", i)), entry))
	}
	// A key that no template uses is not read, so it is granted only on use.
	read := map[string]func() pipeline{}
	for i, entry := range e.Data {
		read[entry.SecretKey] = func() pipeline {
			return e.entry(e.written.Find(fmt.Sprintf("data[%d]", i)), entry.SourceRef, entry.RemoteRef)
		}
	}
	if len(template.Data) > 0 && template.MergePolicy != "Merge" {
		s.DataFrom, e.grants = nil, nil
	} else {
		if slices.ContainsFunc(e.grants, func(g grant) bool { return g.store.Kind == "onePassword" }) {
			e.note("dataFrom takes both an item's files and its fields, where the operator took one or the other: list the keys under data if the Secret must have no more")
		}
		for key := range read {
			if _, replaced := template.Data[key]; !replaced {
				s.set(key, valueOf(read[key]()))
			}
		}
	}
	if e.Target.Template == nil {
		return s
	}
	at := e.written.Get("target", "template")
	e.allowOnly(at.Key("engineVersion"), template.EngineVersion, "v2")
	e.refuseTemplatesIn(at.Key("metadata"), template.Metadata, "{{")
	e.setTemplates(s, at.Get("data"), template.Data, sprig(func(key string) (pipeline, error) {
		if read[key] != nil {
			return read[key](), nil
		}
		if len(e.DataFrom) != 1 || e.DataFrom[0].Extract.Property != "" || len(e.DataFrom[0].Rewrite) > 0 {
			return "", fmt.Errorf("the manifest does not say which secret holds %.100s: add that key under data", key)
		}
		at := e.written.Key("dataFrom")
		from, secret := e.locate(at, e.DataFrom[0].SourceRef, e.DataFrom[0].Extract)
		return e.field(at, from, secret, key), nil
	}))
	return s
}

func (e *externalSecret) checkPolicies() {
	target := e.written.Get("target")
	e.allowOnly(e.written.Key("refreshPolicy"), e.RefreshPolicy, "Periodic")
	e.allowOnly(target.Key("creationPolicy"), e.Target.CreationPolicy, "Owner", "Orphan", "Merge", "CreateOrMerge")
	if e.RefreshInterval != nil && e.RefreshInterval.Duration <= 0 {
		e.fail(e.written.Key("refreshInterval"), "refreshInterval: it is read once, and keyferry would follow the store: give it an interval, and pin a version if it must not change")
	}
	if e.Target.Immutable {
		e.fail(target.Key("immutable"), "immutable: keyferry keeps a Secret current: remove it, and pin a version if the value must not change")
	}
	if strings.HasSuffix(e.Target.CreationPolicy, "Merge") {
		e.warn(target.Key("creationPolicy"), "creationPolicy: keyferry too leaves other keys alone, but drops the Secret's owner and makes it again if it is deleted: check that its owner allows that")
	}
	if cmp.Or(e.Target.DeletionPolicy, "Retain") != "Retain" {
		e.note("deletionPolicy: keyferry keeps a value that has gone from the store: add ?optional=true where its key should go too")
	}
}

// locate finds the source and the secret that a remoteRef names.
func (e *externalSecret) locate(at manifest.Node, override sourceRef, remote remoteRef) (reader, expr.Reference) {
	for _, field := range []string{"remoteRef", "extract"} {
		if written := at.Get(field); written.Exists() {
			e.allowOnly(written.Key("metadataPolicy"), remote.MetadataPolicy, "None")
			e.allowOnly(written.Key("conversionStrategy"), remote.ConversionStrategy, "Default")
			e.allowOnly(written.Key("nullBytePolicy"), remote.NullBytePolicy, "Ignore")
		}
	}
	found, err := e.store(cmp.Or(override.StoreRef, e.SecretStoreRef))
	var audiences []v1alpha1.AccessRule
	if err == nil {
		audiences, err = found.admit(e.audience)
	}
	if err != nil {
		e.fail(e.written.Key("secretStoreRef"), "%v", err)
		return reader{source: &source{}}, expr.Reference{Path: "unknown"}
	}
	ref := expr.Reference{Path: found.path(e.nameIn(found, at, remote.Key)), Version: remote.Version}
	if found.keepsData {
		ref.Path = e.withoutData(at, ref.Path)
	}
	switch found.store.Kind {
	case "awsSecretsManager":
		ref.Version = strings.TrimPrefix(ref.Version, "uuid/")
	case "onePassword":
		e.checkItemPath(at, ref.Path)
	}
	for i := range audiences {
		audiences[i] = found.identity.narrow(audiences[i])
	}
	interval := cmp.Or(e.RefreshInterval, &metav1.Duration{Duration: time.Hour})
	return reader{found.source, audiences, interval.Duration}, unpinned(ref)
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

// admit narrows an audience to what the store's conditions allow, so that moving gives nobody more.
func (s *store) admit(audience v1alpha1.AccessRule) (narrowed []v1alpha1.AccessRule, err error) {
	if len(s.conditions) == 0 {
		return []v1alpha1.AccessRule{audience}, nil
	}
	for _, condition := range s.conditions {
		switch {
		case audience.Namespaces != nil && condition.names(audience.Namespaces[0]):
			return []v1alpha1.AccessRule{audience}, nil
		case audience.Namespaces != nil:
		case len(condition.NamespaceRegexes) > 0:
			return nil, errors.New("its store admits namespaces by regular expression, which no access rule can: use namespaces or namespaceSelector there")
		case len(condition.Namespaces) > 0:
			narrowed = append(narrowed, v1alpha1.AccessRule{Namespaces: condition.Namespaces, NamespaceSelector: audience.NamespaceSelector})
		}
		if condition.NamespaceSelector != nil {
			narrowed = append(narrowed, v1alpha1.AccessRule{Namespaces: audience.Namespaces, NamespaceSelector: both(condition.NamespaceSelector, audience.NamespaceSelector)})
		}
	}
	if len(narrowed) == 0 {
		return nil, errors.New("its store's conditions do not admit its namespace: add the namespace there, or remove this object")
	}
	return narrowed, nil
}

func (c storeCondition) names(namespace string) bool {
	return slices.Contains(c.Namespaces, namespace) ||
		slices.ContainsFunc(c.NamespaceRegexes, func(pattern *regexp.Regexp) bool { return pattern != nil && pattern.MatchString(namespace) })
}

// both selects what each of two selectors does. The second may be nil.
func both(a, b *metav1.LabelSelector) *metav1.LabelSelector {
	merged := a.DeepCopy()
	if b == nil {
		return merged
	}
	merged.MatchExpressions = append(merged.MatchExpressions, b.MatchExpressions...)
	for _, key := range slices.Sorted(maps.Keys(b.MatchLabels)) {
		merged.MatchExpressions = append(merged.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{b.MatchLabels[key]}})
	}
	return merged
}

func (e *externalSecret) entry(at manifest.Node, override sourceRef, remote remoteRef) (p pipeline) {
	switch from, secret := e.locate(at, override, remote); {
	case from.store.Kind == "onePassword":
		label := strings.TrimPrefix(strings.TrimPrefix(remote.Property, "field/"), "file/")
		p = e.field(at, from, secret, cmp.Or(label, "password"))
	case from.store.Kind == "azure" && strings.Contains(remote.Property, "."):
		e.warn(at, "if the secret has %.100q both as a key and as a path, the operator took the path and keyferry takes the key: check that it has one", remote.Property)
		fallthrough
	default:
		p = e.property(at, from, secret, remote.Property)
	}
	e.allowOnly(at.Find("remoteRef.decodingStrategy"), remote.DecodingStrategy, "None", "Base64", "Base64URL")
	switch remote.DecodingStrategy {
	case "Base64":
		return p.then("b64dec")
	case "Base64URL":
		return p.then("replace", literal("-"), literal("+")).then("replace", literal("_"), literal("/")).then("b64dec")
	default:
		return p
	}
}

func (e *externalSecret) extract(at manifest.Node, entry esoExtract) v1alpha1.Value {
	from, secret := e.locate(at, entry.SourceRef, entry.Extract)
	e.allowOnly(at.Find("extract.decodingStrategy"), entry.Extract.DecodingStrategy, "None")
	if secret.Field = entry.Extract.Property; strings.ContainsAny(secret.Field, `.*?#|\[@!{/`) || secret.Field != "" && from.store.Kind == "onePassword" {
		e.fail(at, "the property %.100q can mean several things here: list its keys under data", secret.Field)
	}
	var options []string
	for _, rewrite := range entry.Rewrite {
		prefix, isPrefix := prefixOf(rewrite.Regexp.Source, rewrite.Regexp.Target)
		switch transform := strings.Join(strings.Fields(rewrite.Transform.Template), ""); {
		case len(entry.Rewrite) == 1 && isPrefix:
			options = append(options, "prefix="+prefix)
		case len(entry.Rewrite) == 1 && (transform == "{{.value|upper}}" || transform == "{{upper.value}}"):
			options = append(options, "case=upper")
		default:
			e.fail(at.Key("rewrite"), "rewrite: keyferry can add a prefix or change to upper case, and no more: list the keys under data")
		}
	}
	e.noteJSON(from)
	return v1alpha1.Value(e.reference(at, from, secret, options...))
}

// prefixOf recognises a replacement that puts fixed text before each key.
func prefixOf(pattern, replacement string) (prefix string, found bool) {
	if pattern == "^" {
		prefix, found = replacement, true
	} else if strings.Trim(pattern, "^$") == "(.*)" || strings.Trim(pattern, "^$") == "(.+)" {
		prefix, found = strings.CutSuffix(strings.Replace(replacement, "${1}", "$1", 1), "$1")
	}
	return prefix, found && prefix != "" && len(validation.IsConfigMapKey(prefix+"x")) == 0
}
