//go:build integration

package stores_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/internal/wake"
	"github.com/keyferry/keyferry/providers/azure/azuretest"
	"github.com/keyferry/keyferry/providers/gcp/gcptest"
	"github.com/keyferry/keyferry/providers/kubernetes/kubetest"
	"github.com/keyferry/keyferry/providers/onepassword/onepasswordtest"
	"github.com/keyferry/keyferry/providers/providertest"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/catalog"
	"github.com/keyferry/keyferry/resolve/expr"
)

var payments = resolve.Caller{Namespace: "payments"}

func object(t *testing.T, manifest string) *unstructured.Unstructured {
	t.Helper()
	parsed := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(manifest), parsed))
	return parsed
}

func eventually(t *testing.T, check func(t *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, kubetest.Patience, 20*time.Millisecond)
}

// A cluster is a real API server with keyferry's CRDs, and the catalog that follows it.
type cluster struct {
	*kubetest.APIServer
	catalog *catalog.Catalog
}

func TestSources(t *testing.T) {
	api := kubetest.Start(t)
	crds, err := os.ReadFile("../../charts/keyferry/files/crds.yaml")
	require.NoError(t, err)
	for crd := range strings.SplitSeq(strings.TrimPrefix(string(crds), "---\n"), "\n---\n") {
		api.Put(t, object(t, crd))
	}
	api.Grant(t, kubetest.OwnNamespace)
	meta := metav1.ObjectMeta{Name: "keyferry"}
	api.Put(t, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"", "keyferry.io"}, Resources: []string{"namespaces", "secretsources"}, Verbs: []string{"list", "watch"}},
	}})
	api.Put(t, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: kubetest.User}},
	})
	eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, api.Admin.List(t.Context(), &v1alpha1.SecretSourceList{}))
		assert.NoError(c, api.Cluster.List(t.Context(), &v1alpha1.SecretSourceList{}))
	})
	c := cluster{api, catalog.New(t.Context(), api.Cluster, "", &health.Watchdog{})}
	go c.catalog.Run(t.Context())

	t.Run("the examples are valid, and allow the references in the manual", c.testExamples)
	t.Run("the schema refuses mistakes", c.testSchema)
	t.Run("a cloud's settings decide the audience of workloads' tokens", c.testAudiences)
	t.Run("rotated credentials and a changed source take effect", c.testRotation)
	t.Run("a Kubernetes Secret's change is seen without polling", c.testWatch)
}

func (c cluster) testExamples(t *testing.T) {
	files, err := filepath.Glob("../../examples/stores/*.yaml")
	require.NoError(t, err)
	manual, err := os.ReadFile("../../docs/stores/README.md")
	require.NoError(t, err)
	require.Len(t, files, 8)
	resolver := &resolve.Resolver{Stores: c.catalog.Stores}
	for _, file := range files {
		manifest, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, c.Admin.Create(t.Context(), object(t, string(manifest)), client.DryRunAll), file)
		var source v1alpha1.SecretSource
		require.NoError(t, yaml.UnmarshalStrict(manifest, &source))
		summary := resolver.SetSource(source.Name, source.Spec)
		require.NoError(t, summary.Err, file)

		_, row, listed := strings.Cut(string(manual), "| `"+summary.Store+"` | `")
		require.True(t, listed, summary.Store)
		text, _, _ := strings.Cut(row, "`")
		require.NoError(t, resolver.Authorize(payments, reference(t, text)))
	}
}

func (c cluster) testSchema(t *testing.T) {
	for spec, cause := range map[string]string{
		`{}`: "exactly one store",
		`{gcp: {project: p}, kubernetes: {namespace: shared}}`:                               "exactly one store",
		`{awsSecretsManager: {region: Ireland}}`:                                             "region",
		`{gcp: {project: p, endpoint: "http://plain"}}`:                                      "https://host",
		`{azure: {address: "https://v.vault.azure.net", auth: {secretRef: {name: az}}}}`:     "tenantID and clientID",
		`{azure: {address: "https://v.vault.azure.net", auth: {none: true}}}`:                "set tenantID",
		`{awsParameterStore: {region: eu-west-1, auth: {none: true, secretRef: {name: a}}}}`: "remove secretRef",
		`{gcp: {project: p, auth: {none: true}}}`:                                            "needs workloadIdentityProvider",
		`{gcp: {project: p, workloadIdentityProvider: "https://kubernetes.default.svc"}}`:    "projects/NUMBER",
		`{onePassword: {address: "http://connect:8080"}}`:                                    "auth",
		`{kubernetes: {namespace: a/b}}`:                                                     "namespace",
	} {
		manifest := fmt.Sprintf(`{apiVersion: keyferry.io/v1alpha1, kind: SecretSource, metadata: {name: wrong}, spec: %s}`, spec)
		require.ErrorContains(t, c.Admin.Create(t.Context(), object(t, manifest)), cause)
	}
}

func (c cluster) testAudiences(t *testing.T) {
	for store, audience := range map[string]string{
		`awsSecretsManager: {region: eu-west-1, auth: {none: true}}`:                                "sts.amazonaws.com",
		`awsParameterStore: {region: eu-west-1}`:                                                    "sts.amazonaws.com",
		`gcp: {project: p, auth: {none: true}, workloadIdentityProvider: ` + gcptest.Provider + `}`: gcptest.ProviderAudience,
		`gcp: {project: p, workloadIdentityProvider: ` + gcptest.Cluster + `}`:                      gcptest.ClusterAudience,
		`azure: {address: "https://v.vault.azure.net", auth: {none: true, tenantID: t}}`:            azuretest.Audience,
		`gcp: {project: p}`:                             "",
		`azure: {address: "https://v.vault.azure.net"}`: "",
	} {
		manifest := fmt.Sprintf(`{apiVersion: keyferry.io/v1alpha1, kind: SecretSource, metadata: {name: own}, spec: {%s, access: [{namespaces: ["*"], paths: ["**"], identity: workload, roles: ["*"]}]}}`, store)
		require.NoError(t, c.Admin.Create(t.Context(), object(t, manifest), client.DryRunAll), store)
		var source v1alpha1.SecretSource
		require.NoError(t, yaml.UnmarshalStrict([]byte(manifest), &source))
		resolver := &resolve.Resolver{Stores: c.catalog.Stores}
		err := resolver.SetSource("own", source.Spec).Err
		require.Equal(t, audience == "", err != nil, "%s: %v", store, err)
		require.Equal(t, audience, resolver.Audience("own"))
		if source.Spec.GCP != nil && audience != "" {
			require.NoError(t, resolver.Authorize(resolve.Caller{Namespace: "payments", ServiceAccount: "api"}, reference(t, "own:db")), "Google needs no role")
		}
	}
}

func (c cluster) putSource(t *testing.T, name string, settings v1alpha1.StoreSettings) {
	t.Helper()
	c.Put(t, &v1alpha1.SecretSource{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.SecretSourceSpec{
		StoreSettings: settings, Access: []v1alpha1.AccessRule{{Namespaces: []string{"*"}, Paths: []string{"**"}}},
	}})
}

func (c cluster) putSecret(t *testing.T, namespace, name string, data map[string]string) {
	t.Helper()
	c.Put(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, StringData: data})
}

func reference(t *testing.T, text string) expr.Reference {
	t.Helper()
	ref, err := expr.ParseReference(text)
	require.NoError(t, err)
	return ref
}

// follow returns a wait for a reference's field to have a value. It is woken by the resolver alone, and forces no read.
func (c cluster) follow(t *testing.T, text string) (await func(value string)) {
	t.Helper()
	ref, changed := reference(t, text), wake.New()
	watch := c.catalog.NewWatch(changed.Send)
	t.Cleanup(watch.Close)
	return func(value string) {
		t.Helper()
		for timeout := time.After(kubetest.Patience); ; {
			if snapshot := watch.Load(resolve.Need{Caller: payments, References: []expr.Reference{ref}}); snapshot != nil {
				if fields, _ := snapshot.Import(ref); string(fields["password"]) == value {
					return
				}
			}
			select {
			case <-changed:
			case <-timeout:
				require.Fail(t, "the value did not arrive", "%s: %q", text, value)
			}
		}
	}
}

func (c cluster) testRotation(t *testing.T) {
	cloud, vault, connect := gcptest.Start(t, providertest.Loopback, ""), azuretest.Start(t, providertest.Loopback), onepasswordtest.Start(t, providertest.Loopback)
	cloud.Put("db", []byte(`{"password": "gcp"}`))
	vault.Put("db", []byte(`{"password": "azure"}`))
	connect.AddVault("payments", onepasswordtest.Item{Title: "db", Fields: []onepasswordtest.Field{{Label: "password", Value: "op"}}})
	for name, store := range map[string]struct {
		settings    v1alpha1.StoreSettings
		credentials map[string]string
		path        string
	}{
		"gcp":   {v1alpha1.StoreSettings{GCP: cloud.Settings("gcp")}, cloud.Credentials(), "db"},
		"azure": {v1alpha1.StoreSettings{Azure: vault.Settings("azure")}, vault.Credentials(), "db"},
		"op":    {v1alpha1.StoreSettings{OnePassword: connect.Settings("op")}, connect.Credentials(), "payments/db"},
	} {
		awaitCheck := func(want string) {
			eventually(t, func(collect *assert.CollectT) {
				assert.Regexp(collect, want, fmt.Sprint(c.catalog.Check(t.Context(), name)))
			})
		}
		c.putSource(t, name, store.settings)
		awaitCheck("credentials are missing")
		wrong := map[string]string{}
		for key := range store.credentials {
			wrong[key] = "wrong"
		}
		c.putSecret(t, kubetest.OwnNamespace, name, wrong)
		awaitCheck("refused keyferry|not a service account's JSON key")
		await := c.follow(t, name+":"+store.path)
		c.putSecret(t, kubetest.OwnNamespace, name, store.credentials)
		await(name)
		awaitCheck("<nil>")
	}
	await := c.follow(t, "gcp:db")
	await("gcp")
	c.putSource(t, "gcp", v1alpha1.StoreSettings{Azure: vault.Settings("azure")})
	await("azure")
}

func (c cluster) testWatch(t *testing.T) {
	c.Grant(t, "shared")
	c.putSource(t, "shared", v1alpha1.StoreSettings{Kubernetes: &v1alpha1.KubernetesStore{Namespace: "shared"}})
	await := c.follow(t, "shared:db")
	for _, value := range []string{"first", "second"} {
		c.putSecret(t, "shared", "db", map[string]string{"password": value})
		await(value)
	}
}
