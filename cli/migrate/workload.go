package migrate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
)

// A workload is the work on an object that has a pod template.
type workload struct {
	*conversion
	template manifest.Node
	changed  bool
	// variables is what bank-vaults did when one changed, if the workload used it.
	variables declaration.OnChange
}

// annotations are the object's own, and then its pod template's.
func (c *conversion) annotations() []manifest.Node {
	return slices.Compact([]manifest.Node{c.Get("metadata", "annotations"), c.Template().Get("metadata", "annotations")})
}

// onChange is empty if there is none. The workload's wins over its template's.
func (w *workload) onChange() declaration.OnChange {
	for _, annotations := range w.annotations() {
		if policy, err := declaration.ParseOnChange(annotations.Get(declaration.OnChangeKey).Text()); err == nil {
			return policy
		}
	}
	return ""
}

func (c *conversion) convertWorkload() {
	w := &workload{conversion: c, template: c.Template()}
	if !w.template.Exists() {
		w.convertReloader() // It can only say why not.
		return
	}
	before := w.template.Get("metadata", "annotations").Texts()
	w.convertBankVaults()
	w.convertVaultAgent()
	for key, text := range declaration.Own(before) {
		if w.template.Get("metadata", "annotations", key).Text() != text {
			c.fail(w.template.Get("metadata", "annotations").Key(key), "%s: migrate would replace it: remove it, and merge it into the result", key)
		}
	}
	w.convertReloader()
	w.settleVariables()
	if !w.changed {
		return
	}
	// What `kubectl get` adds would stop the result from being applied.
	c.Delete("status")
	c.Get("metadata").Delete("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
	c.Get("metadata", "annotations").Delete(corev1.LastAppliedConfigAnnotation)
	c.emit(c.Node, c.Kind, c.Name)
}

// settings are one injector's annotations. Each is taken once, and what is left is reported.
type settings struct {
	*workload
	prefixes []string
	left     map[string]string
	keys     map[string]manifest.Node
}

// settings takes a later prefix's annotation over an earlier one's.
func (w *workload) settings(prefixes ...string) *settings {
	s := &settings{w, prefixes, map[string]string{}, map[string]manifest.Node{}}
	for _, prefix := range prefixes {
		for key, value := range w.template.Get("metadata", "annotations").Entries() {
			if name, found := strings.CutPrefix(key.Value, prefix); found {
				s.left[name], s.keys[name] = value.Text(), key
			}
		}
	}
	return s
}

func (s *settings) take(name string) string {
	text := s.left[name]
	delete(s.left, name)
	return strings.TrimSpace(text)
}

func (s *settings) isOn(name string) bool { return isTrue(s.take(name)) }

// finish removes the annotations. Those that start with one of ownSettings only tune the injector's containers.
func (s *settings) finish(ownSettings, tlsSettings []string) {
	for _, name := range slices.Sorted(maps.Keys(s.left)) {
		startsName := func(start string) bool { return strings.HasPrefix(name, start) }
		switch {
		case slices.ContainsFunc(ownSettings, startsName):
			s.note("%s tunes a container that is no longer there, so it is removed", s.keys[name].Value)
		case slices.ContainsFunc(tlsSettings, startsName):
			s.warn(s.keys[name], "%s: keyferry always verifies Vault, by what the source trusts: paste the CA into its caBundle", s.keys[name].Value)
		default:
			s.fail(s.keys[name], "%.150s: keyferry has nothing like it: remove it if you can do without, or leave this workload with its injector", s.keys[name].Value)
		}
	}
	for name := range s.keys {
		for _, prefix := range s.prefixes {
			s.template.Get("metadata", "annotations").Delete(prefix + name)
		}
	}
	s.changed = true
}

// audience is the workload's pods, and no others.
func (w *workload) audience() v1alpha1.AccessRule {
	audience, spec := inNamespace(w.namespace()), w.template.Get("spec")
	audience.ServiceAccounts = []string{cmp.Or(spec.Get("serviceAccountName").Text(), spec.Get("serviceAccount").Text(), "default")}
	return audience
}

func (w *workload) containers() []manifest.Node {
	return slices.Concat(w.template.Get("spec", "initContainers").Items(), w.template.Get("spec", "containers").Items())
}

func (w *workload) annotate(key, text string) {
	w.template.Ensure("metadata", "annotations").Set(key, manifest.NewText(text))
}

// annotateYAML writes a map or list that is not empty.
func (w *workload) annotateYAML(key string, content manifest.Node) {
	if len(content.Content) > 0 {
		w.annotate(key, content.YAML())
	}
}
