package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve/expr"
)

// kesSpec is that of kubernetes-external-secrets' ExternalSecret.
type kesSpec struct {
	BackendType     string            `json:"backendType"`
	Type            corev1.SecretType `json:"type"`
	Region          string            `json:"region"`
	RoleARN         string            `json:"roleArn"`
	ProjectID       string            `json:"projectId"`
	KeyVaultName    string            `json:"keyVaultName"`
	VaultRole       string            `json:"vaultRole"`
	VaultMountPoint string            `json:"vaultMountPoint"`
	KVVersion       int               `json:"kvVersion"`
	ControllerID    json.RawMessage   `json:"controllerId"`
	Template        struct {
		Type     corev1.SecretType `json:"type"`
		Metadata secretMetadata    `json:"metadata"`
	} `json:"template"`
	DataFrom            []string `json:"dataFrom"`
	DataFromWithOptions []kesKey `json:"dataFromWithOptions"`
	Data                []struct {
		kesKey   `json:",inline"`
		Name     string `json:"name"`
		Property string `json:"property"`
		IsBinary bool   `json:"isBinary"`
	} `json:"data"`
}

type kesKey struct {
	Key          string             `json:"key"`
	VersionStage string             `json:"versionStage"`
	VersionID    string             `json:"versionId"`
	Version      intstr.IntOrString `json:"version"`
}

func (c *conversion) convertKES() {
	var object struct {
		Spec kesSpec `json:"spec"`
	}
	namespace := c.namespace()
	if !decode(c, &object) {
		return
	}
	spec := &object.Spec
	from := c.kesReader(spec, inNamespace(namespace))
	if c.failed() {
		return
	}
	c.refuseTemplatesIn(c.Find("spec.template"), spec.Template.Metadata, "<%")
	s := c.newSecret(cmp.Or(spec.Template.Type, spec.Type), spec.Template.Metadata)
	c.noteJSON(from)
	addAll := func(at manifest.Node, key kesKey) {
		s.DataFrom = append(s.DataFrom, v1alpha1.Value(c.reference(at, from, c.kesSecret(at, spec, key))))
	}
	for _, key := range spec.DataFrom {
		addAll(c.Find("spec.dataFrom"), kesKey{Key: key})
	}
	for _, key := range spec.DataFromWithOptions {
		addAll(c.Find("spec.dataFromWithOptions"), key)
	}
	for i, entry := range spec.Data {
		at := c.Find(fmt.Sprintf("spec.data[%d]", i))
		p := c.property(at, from, c.kesSecret(at, spec, entry.kesKey), entry.Property)
		if entry.IsBinary && entry.Property == "" && spec.BackendType == "secretsManager" {
			c.fail(at, "isBinary: it decodes a secret stored as text but not one stored as binary, and the manifest does not say which: remove it, and add b64dec if it is text")
		} else if entry.IsBinary {
			p = p.then("b64dec")
		}
		s.set(entry.Name, valueOf(p))
	}
	c.emitSecret(c.metadata(c.Name, namespace), s)
}

func (c *conversion) kesReader(spec *kesSpec, audience v1alpha1.AccessRule) reader {
	region, project := cmp.Or(spec.Region, c.AWSRegion), cmp.Or(spec.ProjectID, c.GCPProject)
	var found *source
	switch backend := spec.BackendType; {
	case backend == "vault":
		return c.vaultReader(vaultLogin{
			mount: spec.VaultMountPoint, role: spec.VaultRole, withoutRole: "the operator took its DEFAULT_VAULT_ROLE setting: add vaultRole",
		}, audience)
	case backend == "secretsManager" && region == "":
		found = c.onlySource("awsSecretsManager", "its region", "--aws-region")
	case backend == "secretsManager":
		found = c.source("aws-"+region, v1alpha1.StoreSettings{AWSSecretsManager: &v1alpha1.AWSStore{Region: region}})
	case backend == "systemManager" && region == "":
		found = c.onlySource("awsParameterStore", "its region", "--aws-region")
	case backend == "systemManager":
		found = c.source("ssm-"+region, v1alpha1.StoreSettings{AWSParameterStore: &v1alpha1.AWSStore{Region: region}})
	case backend == "gcpSecretsManager" && project == "":
		found = c.onlySource("gcp", "its project", "--gcp-project")
	case backend == "gcpSecretsManager":
		found = c.source("gcp-"+project, v1alpha1.StoreSettings{GCP: &v1alpha1.GCPStore{Project: project}})
	case backend == "azureKeyVault" && spec.KeyVaultName != "":
		address := v1alpha1.HTTPSURL("https://" + spec.KeyVaultName + ".vault.azure.net")
		found = c.source("azure-"+spec.KeyVaultName, v1alpha1.StoreSettings{Azure: &v1alpha1.AzureStore{Address: address}})
	default:
		c.fail(c.Find("spec.backendType"), "backendType: keyferry reads secretsManager, systemManager, vault, gcpSecretsManager, "+
			"and azureKeyVault with a keyVaultName: leave this object with its operator")
		return reader{}
	}
	if !found.given {
		c.note("the SecretSource %s reads as keyferry's own ServiceAccounts: give them the access that kubernetes-external-secrets had", found.Name)
	}
	if spec.BackendType == "secretsManager" || spec.BackendType == "systemManager" {
		audience.Role = spec.RoleARN
	}
	return found.readBy(audience)
}

// kesSecret heeds only the options that the backend did.
func (c *conversion) kesSecret(at manifest.Node, s *kesSpec, key kesKey) expr.Reference {
	ref := expr.Reference{Path: key.Key}
	switch s.BackendType {
	case "secretsManager":
		ref.Version = cmp.Or(key.VersionID, key.VersionStage)
	case "systemManager":
		ref.Path = parameterName(key.Key)
	case "gcpSecretsManager":
		if key.Version != (intstr.IntOrString{}) {
			ref.Version = key.Version.String()
		}
	case "vault":
		if ref.Path = strings.TrimPrefix(ref.Path, "/"); s.KVVersion != 1 {
			ref.Path = c.withoutData(at, ref.Path)
		}
	}
	return unpinned(ref)
}
