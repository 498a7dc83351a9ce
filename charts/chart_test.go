//go:build integration

package charts

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"
)

const (
	webhook    = "Deployment/home/keyferry-webhook"
	reconciler = "Deployment/home/keyferry-reconciler"
	mutating   = "MutatingWebhookConfiguration//keyferry"
	validating = "ValidatingWebhookConfiguration//keyferry-checks"
	pod        = ".spec.template.spec"
	container  = pod + ".containers[0]"
)

// run returns what a program printed, or an error that holds what it said.
func run(stdin, program string, args ...string) (string, error) {
	var stderr strings.Builder
	command := exec.Command(program, args...)
	command.Stdin, command.Stderr = strings.NewReader(stdin), &stderr
	out, err := command.Output()
	if err != nil {
		err = errors.Join(err, errors.New(stderr.String()))
	}
	return string(out), err
}

func template(helm, values string) (string, error) {
	// Go keeps a test's result until a file changes that the test itself has looked at.
	if err := filepath.WalkDir("keyferry", func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
		return "", err
	}
	return run(values, helm, "template", "ferry", "keyferry", "--namespace=home", "--kube-version=1.30.0", "--values=-")
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// objects are named KIND/NAMESPACE/NAME.
type objects map[string]*unstructured.Unstructured

// parse also checks that the objects of Kubernetes' own kinds have no unknown or repeated field.
func parse(t *testing.T, manifests string) objects {
	t.Helper()
	all, strict := objects{}, serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.UnmarshalStrict([]byte(document), &object.Object))
		if object.Object == nil {
			continue
		}
		if _, _, err := strict.Decode([]byte(document), nil, nil); !runtime.IsNotRegisteredError(err) {
			require.NoError(t, err, document)
		}
		name := object.GetKind() + "/" + object.GetNamespace() + "/" + object.GetName()
		require.NotContains(t, all, name)
		all[name] = object
	}
	return all
}

func render(t *testing.T, values string) objects {
	t.Helper()
	manifests, err := template("helm", values)
	require.NoError(t, err)
	return parse(t, manifests)
}

// at is what a JSONPath finds, as kubectl would print it.
func (o objects) at(t *testing.T, name, path string) string {
	t.Helper()
	require.Contains(t, slices.Sorted(maps.Keys(o)), name)
	parser, text := jsonpath.New("").AllowMissingKeys(true), &strings.Builder{}
	require.NoError(t, parser.Parse("{"+path+"}"))
	require.NoError(t, parser.Execute(text, o[name].Object))
	return text.String()
}

func TestDefaults(t *testing.T) {
	t.Parallel()
	all := render(t, "")
	for name, object := range all {
		assert.NotRegexp(t, "^(Secret|ConfigMap|ResourceQuota|NetworkPolicy|HorizontalPodAutoscaler|Certificate|ServiceMonitor|PrometheusRule)/", name)
		assert.Contains(t, []string{"", "home"}, object.GetNamespace(), name)
	}
	for _, name := range []string{webhook, reconciler} {
		assert.Equal(t, "2", all.at(t, name, ".spec.replicas"))
		assert.Equal(t, "0", all.at(t, name, ".spec.strategy.rollingUpdate.maxUnavailable"))
		assert.Equal(t, "kubernetes.io/hostname", all.at(t, name, pod+".topologySpreadConstraints[*].topologyKey"))
		assert.Equal(t, "topology.kubernetes.io/zone", all.at(t, name, pod+".affinity.podAntiAffinity..topologyKey"))
	}
	assert.Empty(t, all.at(t, mutating, "..caBundle"))
	assert.Empty(t, all.at(t, validating, "..path"))
	assert.Equal(t, "Ignore Ignore", all.at(t, validating, "..failurePolicy"), "with Fail, an error would show the path")
	assert.JSONEq(t, `[
		{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]},
		{"apiGroups": ["keyferry.io"], "resources": ["issuerecords"], "verbs": ["get", "list", "watch", "create", "update"]},
		{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["keyferry-vault-logins"], "verbs": ["get", "create", "update"]}]`,
		all.at(t, "Role/home/keyferry-webhook", ".rules"))
	assert.NotContains(t, all.at(t, "ClusterRole//keyferry-webhook", ".rules[*].resources[*]")+" ", " secrets ")
}

// With --reuse-values, Helm gives the chart only the values that the earlier release had.
func TestValuesThatTheLastReleaseLackedHaveTheirDefaults(t *testing.T) {
	t.Parallel()
	args := func(values string) string { return render(t, values).at(t, webhook, container+".args") }
	assert.Equal(t, args(""), args("imageLookup: {mirrors: null, cloudAccess: null}"))
	assert.Contains(t, args("imageLookup: {cloudAccess: []}"), "--cloud-access=[]")
}

func TestOnlyTheReconcilerMayRequestTokensAndAValueTakesThatAway(t *testing.T) {
	t.Parallel()
	holders := func(values string) (names []string) {
		all := render(t, values)
		for name := range all {
			if strings.Contains(all.at(t, name, ".rules[*].resources[*]"), "serviceaccounts") {
				names = append(names, name)
			}
		}
		return names
	}
	assert.Equal(t, []string{"ClusterRole//keyferry-reconciler"}, holders(""))
	assert.Equal(t, holders(""), holders("reconciler: {requestTokens: null}"), "as under --reuse-values")
	assert.Empty(t, holders("reconciler: {requestTokens: false}"))
}

func TestAKSIsToldToExemptNoNamespace(t *testing.T) {
	t.Parallel()
	for _, values := range []string{"", "certManager: {enabled: true}"} {
		all := render(t, values)
		for _, name := range []string{mutating, validating} {
			assert.Equal(t, "true", all.at(t, name, `.metadata.annotations.admissions\.enforcer/disabled`))
		}
	}
}

func TestACriticalPriorityClassComesWithTheQuotaThatGKENeeds(t *testing.T) {
	t.Parallel()
	const quota = "ResourceQuota/home/keyferry-critical-pods"
	for _, class := range []string{"system-cluster-critical", "system-node-critical"} {
		assert.JSONEq(t, `{"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["`+class+`"]}]}}`,
			render(t, "priorityClassName: "+class).at(t, quota, ".spec"))
	}
	assert.NotContains(t, render(t, "priorityClassName: own"), quota)
}

func TestWithNoWebhookTheReconcilerDoesNotWaitForAdmission(t *testing.T) {
	t.Parallel()
	assert.Contains(t, render(t, "webhook: {replicas: 0}").at(t, reconciler, container+".args"), "--await-admission=false")
	assert.NotContains(t, render(t, "").at(t, reconciler, container+".args"), "--await-admission")
}

func TestEveryValueHasItsEffect(t *testing.T) {
	t.Parallel()
	all := render(t, read(t, "testdata/everything.yaml"))
	var expected map[string]map[string]string
	require.NoError(t, yaml.UnmarshalStrict([]byte(read(t, "testdata/everything-rendered.yaml")), &expected))
	paths := strings.NewReplacer("POD", pod, "CONTAINER", container)
	for names, fields := range expected {
		for name := range strings.FieldsSeq(names) {
			for path, want := range fields {
				assert.Regexp(t, "(^| )"+regexp.QuoteMeta(want)+"( |$)", all.at(t, name, paths.Replace(path)), "%s %s", name, path)
			}
		}
	}
	for name := range all {
		assert.NotRegexp(t, "^(CustomResourceDefinition|Issuer)/", name)
	}
	assert.NotContains(t, all.at(t, "PrometheusRule/home/keyferry", "..alert"), "KeyferrySyncFailing")
	assert.JSONEq(t, read(t, "keyferry/files/dashboard.json"), all.at(t, "ConfigMap/home/keyferry-dashboard", `.data.keyferry\.json`))
}

func TestATenantsEgressRuleLeadsOnlyToTheWebhook(t *testing.T) {
	t.Parallel()
	assert.JSONEq(t, `{"ports": [{"port": 9444}], "to": [{
		"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "home"}},
		"podSelector": {"matchLabels": {"app.kubernetes.io/name": "keyferry", "app.kubernetes.io/component": "webhook"}}}]}`,
		render(t, "networkPolicy: {defaultDenyNamespaces: [a]}").at(t, "NetworkPolicy/a/keyferry-delivery", ".spec.egress[0]"))
}

// leaves lists the paths of the values that values.yaml sets. A map that users fill is one value.
func leaves(t *testing.T) (paths []string) {
	t.Helper()
	type schema struct {
		Properties  map[string]json.RawMessage
		Definitions map[string]json.RawMessage
		Ref         string `json:"$ref"`
	}
	var root schema
	text := read(t, "keyferry/values.schema.json")
	require.NoError(t, json.Unmarshal([]byte(text), &root))
	var walk func(path string, raw json.RawMessage)
	walk = func(path string, raw json.RawMessage) {
		var node schema
		require.NoError(t, json.Unmarshal(raw, &node))
		switch {
		case node.Ref == "#/definitions/image":
			walk(path, root.Definitions["image"])
		case node.Properties == nil || strings.HasSuffix(path, "issuerRef"):
			paths = append(paths, path)
		default:
			for key, child := range node.Properties {
				walk(strings.TrimPrefix(path+"."+key, "."), child)
			}
		}
	}
	walk("", json.RawMessage(text))
	return slices.DeleteFunc(paths, func(path string) bool { return path == "global" })
}

func TestEveryValueIsTestedAndDocumented(t *testing.T) {
	t.Parallel()
	var everything unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "testdata/everything.yaml")), &everything.Object))
	manual := read(t, "../docs/operations.md")
	for _, path := range leaves(t) {
		_, found, err := unstructured.NestedFieldNoCopy(everything.Object, strings.Split(path, ".")...)
		assert.True(t, found && err == nil, "testdata/everything.yaml lacks %s", path)
		assert.Contains(t, manual, "`"+path+"`", "docs/operations.md lacks %s", path)
	}
}

func TestRenderingIsTheSameEachTimeAndByEitherHelm(t *testing.T) {
	t.Parallel()
	for _, values := range []string{"certManager: {enabled: true}", read(t, "testdata/everything.yaml")} {
		first, err := template("helm", values)
		require.NoError(t, err)
		again, err := template("helm", values)
		require.NoError(t, err)
		assert.Equal(t, first, again)
		older, err := template("helm3", values)
		require.NoError(t, err)
		assert.Equal(t, parse(t, first), parse(t, older))
	}
}

func TestTheCRDsAreTheSameByAnyRouteAndOutliveAnUninstall(t *testing.T) {
	t.Parallel()
	kustomized, err := run("", "kubectl", "kustomize", "../deploy/self-issued")
	require.NoError(t, err)
	crds, byHelm, byKustomize := parse(t, read(t, "keyferry/files/crds.yaml")), render(t, ""), parse(t, kustomized)
	require.Len(t, crds, 8)
	var kept []string
	for name, crd := range crds {
		assert.Equal(t, crd, byHelm[name])
		assert.Equal(t, crd, byKustomize[name])
		assert.Empty(t, crds.at(t, name, ".spec.conversion"))
		if crd.GetAnnotations()["helm.sh/resource-policy"] == "keep" {
			kept = append(kept, crd.GetName())
		}
	}
	assert.ElementsMatch(t, []string{"secretsources.keyferry.io", "syncedsecrets.keyferry.io", "clustersyncedsecrets.keyferry.io", "issuerecords.keyferry.io"}, kept,
		"those that people write, and the one without which no lease could be renewed")
}

func TestAnOverlayCanRenameBothImagesAndTheNamespace(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS("../deploy")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(`
resources: [deploy/self-issued]
namespace: home
images:
  - {name: keyferry, newName: example.com/keyferry, newTag: v1}
  - {name: keyferry-agent, newName: example.com/agent, newTag: v2}`), 0o600))
	manifests, err := run("", "kubectl", "kustomize", dir)
	require.NoError(t, err)
	all := parse(t, manifests)
	assert.Equal(t, "example.com/keyferry:v1", all.at(t, reconciler, container+".image"))
	assert.Equal(t, "example.com/agent:v2", all.at(t, webhook, container+`.env[?(@.name=="AGENT_IMAGE")].value`))
	assert.NotContains(t, manifests, "namespace: keyferry")
}
