package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"go.yaml.in/yaml/v3"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/webhook"
)

func isOurKey(key string) bool { return strings.HasPrefix(key, declaration.Prefix) }

// isNearMiss finds a key such as keyferry.com/env, which admission never sees.
func isNearMiss(key string) bool {
	prefix, _, _ := strings.Cut(key, "/")
	return !isOurKey(key) && strings.HasPrefix(strings.ToLower(strings.TrimSpace(prefix)), "keyferry")
}

func mentionsKeyferry(repeat manifest.Repeat) bool {
	found := isOurKey(repeat.Key.Value)
	repeat.Lost.Walk(func(_ []string, key, _ manifest.Node) { found = found || isOurKey(key.Value) })
	return found
}

// inspectAnnotations looks everywhere, since an annotation in the wrong place fails no apply: its pod just starts without secrets.
func (in *inspection) inspectAnnotations() {
	template, before := in.Template(), len(in.findings)
	var asking []manifest.Node
	in.Walk(func(path []string, key, value manifest.Node) {
		isAnnotations := strings.HasSuffix(strings.ToLower(key.Value), "annotations")
		if isAnnotations && in.inspectKeys(value) {
			asking = append(asking, value)
		}
		if template.Exists() && isOurKey(key.Value) && !isAnnotationsOfWorkload(path) {
			in.usesKeyferry = true
			in.fail(key, fmt.Sprintf("%.100s: nothing reads it here: move it to the pod template's metadata.annotations", key.Value))
		}
	})
	switch {
	case len(asking) == 0 || len(in.findings) > before:
	case template.Get("spec", "containers").Exists():
		in.inspectWorkload(template)
	default:
		for _, annotations := range asking {
			in.inspectAlone(annotations, template)
		}
	}
}

func isAnnotationsOfWorkload(path []string) bool {
	return slices.Contains([]string{
		"metadata.annotations", "template.metadata.annotations", "spec.template.metadata.annotations",
		"spec.jobTemplate.metadata.annotations", "spec.jobTemplate.spec.template.metadata.annotations",
	}, strings.Join(path, "."))
}

// inspectKeys reports what only the source text shows, and whether any annotation is keyferry's.
func (in *inspection) inspectKeys(annotations manifest.Node) (asks bool) {
	for key, value := range annotations.Entries() {
		switch {
		case isNearMiss(key.Value):
			in.warn(key, fmt.Sprintf("%.100s: keyferry will not see it: start it with %s", key.Value, declaration.Prefix))
			continue
		case !isOurKey(key.Value):
			continue
		case value.IsMap() || value.IsList():
			in.fail(key, fmt.Sprintf("%.100s: an annotation is text: put | after its colon", key.Value))
		case !value.IsText():
			in.fail(key, fmt.Sprintf("%.100s: %s", key.Value, notText))
		case strings.HasPrefix(key.Value, declaration.EnvKey) || strings.HasPrefix(key.Value+".", declaration.FilesKey+"."):
			in.checkComment(value, key.Value)
		}
		asks, in.usesKeyferry = true, true
	}
	return asks
}

// inspectAlone is for annotations with no pod in sight: on other kinds, in a patch, or in a chart's values.
func (in *inspection) inspectAlone(annotations, template manifest.Node) {
	if annotations != in.Get("metadata", "annotations") || template.Exists() && annotations.Key(v1alpha1.ReleaseAnnotation).Node == nil {
		texts := annotations.Texts()
		delete(texts, v1alpha1.AdoptAnnotation) // These may be meant for a Secret.
		if _, err := declaration.Parse(texts); err != nil {
			in.fail(locate(annotations, err.Error()), err.Error())
		}
		return
	}
	for key, value := range annotations.Entries() {
		switch {
		case !isOurKey(key.Value), key.Value == v1alpha1.RefreshAnnotation && in.isOurs():
		case key.Value == v1alpha1.ReleaseAnnotation:
		case in.mayHavePolicy(key.Value):
			if _, err := declaration.ParsePolicy(map[string]string{key.Value: value.Text()}); err != nil {
				in.fail(key, err.Error())
			}
		case key.Value == v1alpha1.AdoptAnnotation && in.Kind == "Secret":
			if value.Value != "true" {
				in.warn(key, key.Value+`: only "true" lets keyferry take the Secret over: write that, or remove it`)
			}
		case key.Value == v1alpha1.AdoptAnnotation:
			in.fail(key, key.Value+": only the Secret itself can allow this: annotate it instead")
		default:
			in.warn(key, fmt.Sprintf("%.100s: keyferry does not read it on a %s: move it to a pod template's annotations, or remove it", key.Value, in.Kind))
		}
	}
}

// mayHavePolicy reports whether a policy annotation belongs on an object with no pod in sight.
func (in *inspection) mayHavePolicy(key string) bool {
	switch {
	case in.Kind == "Namespace":
		return key == declaration.WindowKey
	case in.isOurs():
		return false
	case in.Kind == "Secret" || in.Kind == "ConfigMap":
		return key == declaration.OnChangeKey // Some charts give every object the same annotations.
	default:
		return declaration.IsPolicyKey(key) // It may be a workload whose template is elsewhere.
	}
}

func (in *inspection) inspectWorkload(template manifest.Node) {
	var workload webhook.Workload
	var err error
	if in.Kind == "Pod" || in.Kind == "PodTemplate" {
		_, err = manifest.Decode(template, &workload.Spec.Template)
	} else {
		_, err = manifest.Decode(in.Node, &workload)
	}
	if err != nil {
		in.fail(in.Node, err.Error())
		return
	}
	place := func(message string) manifest.Node {
		inTemplate, onWorkload := locate(template.Get("metadata", "annotations"), message), locate(in.Get("metadata", "annotations"), message)
		_, ownMistakes := declaration.ParsePolicy(in.Get("metadata", "annotations").Texts())
		if strings.Contains(message, "move it to the pod template") || ownMistakes != nil && strings.Contains(ownMistakes.Error(), message) {
			inTemplate = manifest.Node{}
		}
		return cmp.Or(inTemplate, onWorkload, locate(in.Get("spec", "jobTemplate", "metadata", "annotations"), message))
	}
	declared, err := in.injector.CheckWorkload(&workload, in.world.namespace(in.namespace()).annotations)
	if err != nil {
		in.fail(place(err.Error()), strings.Replace(err.Error(), "imageLookup.registries", "imageLookup.registries (and give it here with --registries)", 1))
	}
	if declared == nil {
		return
	}
	pod := workload.Template()
	caller := resolve.Caller{ServiceAccount: cmp.Or(pod.Spec.ServiceAccountName, template.Get("spec", "serviceAccount").Text(), "default")}
	in.checkAccess([]string{in.namespace()}, caller, declared.Uses(), place)
	if in.Show && err == nil && !declared.IsEmpty() {
		if err := in.show(template, pod, declared); err != nil {
			in.fail(template, err.Error())
		}
	}
}

func (in *inspection) show(template manifest.Node, pod *webhook.Pod, declared *declaration.Declaration) error {
	operations, err := in.injector.Inject(pod, declared, in.world.surroundings(in.namespace()))
	if err != nil {
		return err
	}
	patch, err := jsonpatch.DecodePatch(operations.JSON())
	if err != nil {
		return err
	}
	whole := manifest.NewMap()
	whole.Set("apiVersion", manifest.NewText("v1"))
	whole.Set("kind", manifest.NewText("Pod"))
	metadata := whole.Ensure("metadata")
	metadata.Set("name", manifest.NewText(in.Name))
	metadata.Set("namespace", manifest.NewText(in.namespace()))
	metadata.Set("labels", template.Get("metadata", "labels"))
	metadata.Set("annotations", template.Get("metadata", "annotations"))
	whole.Set("spec", template.Get("spec"))
	patched, err := patch.Apply(whole.JSON())
	if err != nil {
		return err
	}
	objects, _ := manifest.Parse("", string(patched))
	in.pods = append(in.pods, objects...)
	return nil
}

// locate finds the annotation that a message starts with, and in a block of text the line that it goes on to name.
func locate(annotations manifest.Node, message string) manifest.Node {
	name, rest, _ := strings.Cut(message, ": ")
	value := annotations.Get(name)
	if !value.Exists() || value.Style != yaml.LiteralStyle {
		return annotations.Key(name)
	}
	line := numberAfter("line ", strings.TrimPrefix(rest, "this is not valid YAML ("))
	var inner yaml.Node
	if line == 0 && yaml.Unmarshal([]byte(value.Value), &inner) == nil && len(inner.Content) > 0 {
		if entry := entryNamed(manifest.Node{Node: inner.Content[0]}, rest); entry.Node != nil {
			line = entry.Line
		}
	}
	return manifest.Node{Node: &yaml.Node{Line: value.Line + line}}
}
