package migrate

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/resolve/expr"
)

type sealedSecret struct {
	Spec struct {
		EncryptedData map[string]json.RawMessage `json:"encryptedData"`
		Template      struct {
			Type      corev1.SecretType `json:"type"`
			Immutable bool              `json:"immutable"`
			Data      map[string]string `json:"data"`
			Metadata  struct {
				secretMetadata `json:",inline"`
				// kubeseal writes these, and the controller uses the SealedSecret's own.
				Name              string          `json:"name"`
				Namespace         string          `json:"namespace"`
				CreationTimestamp json.RawMessage `json:"creationTimestamp"`
			} `json:"metadata"`
		} `json:"template"`
	} `json:"spec"`
}

func (c *conversion) convertSealedSecret() {
	var sealed sealedSecret
	namespace := c.namespace()
	if !decode(c, &sealed) {
		return
	}
	encrypted, template := sealed.Spec.EncryptedData, sealed.Spec.Template
	if template.Immutable {
		c.fail(c.Find("spec.template.immutable"), "immutable: keyferry keeps a Secret current: remove it")
	}
	settings := v1alpha1.StoreSettings{SealedSecrets: &v1alpha1.SealedSecretsStore{KeysNamespace: c.SealingKeysNamespace}}
	from, ref := c.source("sealed", settings).readBy(inNamespace(namespace)), expr.Reference{Path: c.Name}
	c.note("keep each SealedSecret, its CRD and the sealing keys, which keyferry reads; add %s, or the right --sealing-keys-namespace, to the chart's readSecretsIn", c.SealingKeysNamespace)

	s := c.newSecret(template.Type, template.Metadata.secretMetadata)
	s.DataFrom = []v1alpha1.Value{v1alpha1.Value(c.reference(c.Node, from, ref))}
	written := c.Get("spec", "template", "data")
	for key := range template.Data {
		if encrypted[key] != nil {
			c.fail(written.Key(key), "%.100s: it is under encryptedData too, and the controller's versions differ on which wins: rename one", key)
		}
	}
	c.setTemplates(s, written, template.Data, textDialect(func(key string) (field, error) {
		if encrypted[key] == nil {
			return field{}, fmt.Errorf("encryptedData has no key %.100s: correct the template", key)
		}
		return required(c.field(c.Node, from, ref, key).plain), nil
	}, func() (pipeline, error) { return c.whole(c.Node, from, ref), nil }))
	c.emitSecret(c.metadata(c.Name, namespace), s)
}
