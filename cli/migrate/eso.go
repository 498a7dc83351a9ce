package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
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
	DataFrom []esoDataFrom `json:"dataFrom"`
}

type esoTemplate struct {
	Type          corev1.SecretType `json:"type"`
	EngineVersion string            `json:"engineVersion"`
	MergePolicy   string            `json:"mergePolicy"`
	Metadata      secretMetadata    `json:"metadata"`
	Data          map[string]string `json:"data"`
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
	// What no template uses is not read, so each is granted only on use.
	data := map[string]func() pipeline{}
	for i, entry := range e.Data {
		data[entry.SecretKey] = func() pipeline {
			return e.entry(e.written.Find(fmt.Sprintf("data[%d]", i)), entry.SourceRef, entry.RemoteRef)
		}
	}
	if len(template.Data) == 0 || template.MergePolicy == "Merge" {
		for i, entry := range e.DataFrom {
			s.DataFrom = append(s.DataFrom, e.imports(e.dataFromAt(i), entry)...)
		}
		for key := range data {
			if _, replaced := template.Data[key]; !replaced {
				s.set(key, valueOf(data[key]()))
			}
		}
	}
	if e.Target.Template != nil {
		at := e.written.Get("target", "template")
		e.allowOnly(at.Key("engineVersion"), template.EngineVersion, "v2")
		e.refuseTemplatesIn(at.Key("metadata"), template.Metadata, "{{")
		e.setTemplates(s, at.Get("data"), template.Data, textDialect(func(key string) (field, error) {
			if data[key] != nil {
				return required(data[key]()), nil
			}
			return e.imported(key)
		}, func() (pipeline, error) { return e.allKeys(data) }))
	}
	e.nameServiceAccount(s)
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
