package migrate

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	onePasswordPrefix = "operator.1password.io/"
	onePasswordIDSize = 26
)

func (c *conversion) convertOnePasswordItem() {
	var item struct {
		Type corev1.SecretType `json:"type"`
		Spec struct {
			ItemPath string `json:"itemPath"`
		} `json:"spec"`
	}
	if namespace := c.namespace(); decode(c, &item) {
		c.convertItem(c.Find("spec.itemPath"), item.Spec.ItemPath, c.metadata(c.Name, namespace), c.newSecret(item.Type, secretMetadata{Labels: c.ownMetadata().Labels}))
	}
}

// convertOnePasswordAnnotations makes the Secret that a workload asks the operator for.
func (c *conversion) convertOnePasswordAnnotations() {
	for _, annotations := range c.annotations() {
		if at := annotations.Key(onePasswordPrefix + "item-path"); at.Exists() {
			metadata := metav1.ObjectMeta{Name: annotations.Get(onePasswordPrefix + "item-name").Text(), Namespace: c.namespace()}
			c.note("remove the %s annotations from workloads once their Secrets are taken over", onePasswordPrefix)
			c.convertItem(at, annotations.Get(at.Value).Text(), metadata, c.newSecret("", secretMetadata{}))
			return
		}
	}
}

func (c *conversion) convertItem(at manifest.Node, itemPath string, metadata metav1.ObjectMeta, s *secret) {
	parts := strings.Split(itemPath, "/")
	if len(parts) != 4 || parts[0] != "vaults" || parts[2] != "items" {
		c.fail(at, "this is not an item's path: write vaults/VAULT/items/ITEM")
		return
	}
	path := parts[1] + "/" + parts[3]
	c.checkItemPath(at, path)
	c.warn(at, "the operator respells labels that cannot be keys, adds URLs and skips empty fields, and keyferry does none of that: list the keys under data if the item has any such")
	var found *source
	if c.OnePasswordAddress == "" {
		found = c.onlySource("onePassword", "the Connect server's address", "--onepassword-address")
	} else {
		const credentials = "onepassword-credentials"
		found = c.source("onepassword", v1alpha1.StoreSettings{OnePassword: &v1alpha1.OnePasswordStore{
			Address: v1alpha1.URL(c.OnePasswordAddress), Auth: v1alpha1.OnePasswordAuth{SecretRef: v1alpha1.SecretRef{Name: credentials}},
		}})
		c.note("copy the Connect token to the key OP_CONNECT_TOKEN of a Secret %s in keyferry's namespace", credentials)
	}
	s.DataFrom = []v1alpha1.Value{v1alpha1.Value(c.reference(at, found.readBy(inNamespace(metadata.Namespace)), expr.Reference{Path: path}))}
	c.emitSecret(metadata, s)
}

func (c *conversion) checkItemPath(at manifest.Node, path string) {
	titles := strings.Split(path, "/")
	for _, title := range titles {
		isID := len(title) == onePasswordIDSize && strings.Trim(title, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
		if isID || len(titles) != 2 {
			c.fail(at, "keyferry finds a vault and an item by titles that hold no /, and not by ID: write such titles")
		}
	}
}
