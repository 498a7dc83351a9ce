package webhook

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers/stores"
)

// withWorkloadSources adds sources that read "own/**" as the workload and "shared" as keyferry. Their names start with their audiences.
func withWorkloadSources() (*Admission, *testCluster) {
	a, cluster := newAdmission()
	cluster.surroundings.Audience = cluster.Audience
	for _, name := range []string{"a1", "a2", "b1"} {
		cluster.Stores = func(v1alpha1.StoreSettings) (stores.Store, error) { return stores.Store{Audience: name[:1]}, nil }
		cluster.SetSource(name, v1alpha1.SecretSourceSpec{Access: []v1alpha1.AccessRule{
			{Namespaces: []string{"*"}, Paths: []string{"own/**"}, Identity: v1alpha1.WorkloadIdentity, Role: "{namespace}", Roles: []string{"team-*"}},
			{Namespaces: []string{"*"}, Paths: []string{"shared"}},
		}})
	}
	return a, cluster
}

func podThatImports(t *testing.T, references string) []byte {
	return fromYAML(t, fmt.Sprintf(`{metadata: {annotations: {keyferry.io/env-from: "[%s]"}}, spec: {containers: [{name: app, image: busybox, command: [sh]}]}}`, references))
}

func tokensOf(t *testing.T, pod []byte) (tokens []string) {
	for _, v := range decodePod(t, pod).Spec.Volumes {
		if v.Name == identityName {
			for _, source := range v.Projected.Sources {
				tokens = append(tokens, source.ServiceAccountToken.Audience+" "+source.ServiceAccountToken.Path)
			}
		}
	}
	return tokens
}

func TestAPodGetsOneTokenForEachAudienceOfItsSources(t *testing.T) {
	a, _ := withWorkloadSources()
	pod := inject(t, a, podThatImports(t, "b1:shared, a1:own/x, mem:team/x, a2:own/x, b1:not/allowed"))
	assert.Equal(t, []string{wire.Audience + " token", "a stores/ca978112ca1bbdca", "b stores/3e23e8160039594a"}, tokensOf(t, pod), "pods keep these names for life")
	for _, m := range decodePod(t, pod).Spec.Containers[0].VolumeMounts {
		assert.NotEqual(t, identityName, m.Name)
	}

	without, _ := newAdmission()
	other := podThatImports(t, "mem:team/x")
	assert.Equal(t, string(ask(t, without.Pods(), other, nil).Patch), string(ask(t, a.Pods(), other, nil).Patch))
}

func TestAPodThatLacksATokenWhichItNeedsIsRefused(t *testing.T) {
	a, cluster := withWorkloadSources()
	behind, _ := newAdmission()
	early := inject(t, behind, podThatImports(t, "a1:own/x"))
	for _, cluster.namespaceNew = range []bool{false, true} {
		answer := ask(t, a.PodAccess(), early, nil)
		require.False(t, answer.Allowed)
		assert.Regexp(t, `a1:own/x: .* no token for the audience "a".*create the pod again`, answer.Result.Message)
		assert.True(t, ask(t, a.PodAccess(), inject(t, behind, podThatImports(t, "a1:shared")), nil).Allowed, "it needs none")
	}

	mended := inject(t, a, early)
	assert.True(t, ask(t, a.PodAccess(), mended, nil).Allowed, "a second invocation, or a copy, gains the token")
	assert.Len(t, decodePod(t, mended).Spec.InitContainers, 1)
	assert.Empty(t, ask(t, behind.Pods(), mended, nil).Patch, "a replica that is behind takes none away")

	cluster.namespaceNew = false
	workload := ask(t, a.Workloads(), fmt.Appendf(nil, `{"spec": {"template": %s}}`, podThatImports(t, "a1:own/x")), nil)
	assert.True(t, workload.Allowed)
	assert.Empty(t, workload.Warnings, "a template has no tokens yet")
}

func TestEachRoleOfOnePathIsJudged(t *testing.T) {
	a, _ := withWorkloadSources()
	answer := ask(t, a.PodAccess(), inject(t, a, podThatImports(t, "'a1:own/x?role=team-a', 'a1:own/x?role=root'")), nil)
	require.False(t, answer.Allowed)
	assert.Contains(t, answer.Result.Message, "entry 2: a1:own/x?role=root: ")
}
