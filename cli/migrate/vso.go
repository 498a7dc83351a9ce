package migrate

import (
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/resolve/expr"
)

// vsoSpec is that of Vault Secrets Operator's VaultStaticSecret and VaultDynamicSecret.
type vsoSpec struct {
	Auth           string            `json:"vaultAuthRef"`
	Namespace      string            `json:"namespace"`
	Mount          string            `json:"mount"`
	Path           string            `json:"path"`
	Version        int               `json:"version"`
	Params         map[string]string `json:"params"`
	RefreshAfter   metav1.Duration   `json:"refreshAfter"`
	RestartTargets []json.RawMessage `json:"rolloutRestartTargets"`
	Destination    struct {
		secretMetadata `json:",inline"`
		Name           string            `json:"name"`
		Create         bool              `json:"create"`
		Overwrite      bool              `json:"overwrite"`
		Type           corev1.SecretType `json:"type"`
		Transformation vsoTransformation `json:"transformation"`
	} `json:"destination"`
	// keyferry learns these from Vault, or decides them itself.
	Type             string          `json:"type"`
	Method           string          `json:"requestHTTPMethod"`
	HMAC             bool            `json:"hmacSecretData"`
	SyncConfig       json.RawMessage `json:"syncConfig"`
	RenewalPercent   int             `json:"renewalPercent"`
	Revoke           bool            `json:"revoke"`
	AllowStaticCreds bool            `json:"allowStaticCreds"`
}

type vsoTransformation struct {
	Includes   []string `json:"includes"`
	Excludes   []string `json:"excludes"`
	ExcludeRaw bool     `json:"excludeRaw"`
	Templates  map[string]struct {
		Name string `json:"name"`
		Text string `json:"text"`
	} `json:"templates"`
}

func (c *conversion) convertVSOSecret() {
	var object struct {
		Spec vsoSpec `json:"spec"`
	}
	namespace := c.namespace()
	if !decode(c, &object) {
		return
	}
	spec, to, at := &object.Spec, &object.Spec.Destination, c.Key("spec")
	from := c.vsoReader(at, spec.Auth, spec.Namespace, namespace)
	if c.failed() {
		return
	}
	from.interval = spec.RefreshAfter.Duration
	ref := expr.Reference{Path: strings.Trim(spec.Mount, "/") + "/" + strings.Trim(spec.Path, "/")}
	if c.Kind == "VaultDynamicSecret" {
		from, ref = c.issue(at, from, ref.Path, parametersOf(spec.Params))
	} else if spec.Version > 0 {
		ref.Version = strconv.Itoa(spec.Version)
	}
	c.noteJSON(from)
	if !to.Transformation.ExcludeRaw {
		c.warn(c.Find("spec.destination"), "keyferry writes no key _raw, and leaves an old one as it is: check that nothing reads it, and remove it from the Secret")
	}
	if len(spec.RestartTargets) > 0 {
		c.warn(c.Find("spec.rolloutRestartTargets"), "rolloutRestartTargets: keyferry restarts by default only a Deployment that cannot see the change: "+
			"give each of these %s: restart", declaration.OnChangeKey)
	}
	if !to.Create {
		c.warn(c.Find("spec.destination"), "the operator did not make this Secret, and keyferry drops its owner and makes it again if it is deleted: check that its owner allows that")
	}
	s := c.newSecret(to.Type, to.secretMetadata)
	c.transform(s, from, ref, to.Transformation)
	c.nameServiceAccount(s)
	c.emitSecret(c.metadata(to.Name, namespace), s)
}

func parametersOf(texts map[string]string) url.Values {
	parameters := url.Values{}
	for name, text := range texts {
		parameters.Set(name, text)
	}
	return parameters
}

func (c *conversion) transform(s *secret, from reader, ref expr.Reference, t vsoTransformation) {
	at := c.Find("spec.destination.transformation")
	if !slices.Contains(t.Excludes, ".*") {
		// The operator's patterns match any part of a name, and keyferry's the whole.
		var options []string
		if len(t.Includes) > 0 {
			options = append(options, "only=.*("+strings.Join(t.Includes, "|")+").*")
		}
		if len(t.Excludes) > 0 {
			options = append(options, "except=.*("+strings.Join(t.Excludes, "|")+").*")
		}
		c.checkIssuedField(at, from, ref, "")
		s.DataFrom = []v1alpha1.Value{v1alpha1.Value(c.reference(at, from, ref, options...))}
	}
	texts := map[string]string{}
	for key, template := range t.Templates {
		texts[key] = template.Text
	}
	c.setTemplates(s, c.Get("spec", "destination", "transformation", "templates"), texts, dialect{functions: sprigFunctions, lookup: func(_, keys []string) (field, error) {
		if len(keys) == 0 || len(keys) > 2 || keys[0] != "Secrets" {
			return field{}, errors.New("keyferry has a secret's fields, and no metadata: read only .Secrets and its fields")
		}
		return c.printedField(at, from, ref, strings.Join(keys[1:], "")), nil
	}})
}
