package usage

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestEveryWayToUseASecret(t *testing.T) {
	var spec corev1.PodSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(`
imagePullSecrets: [{name: pull}]
volumes:
  - {name: whole, secret: {secretName: whole}}
  - {name: unmounted, secret: {secretName: unmounted}}
  - {name: identity, projected: {sources: [{secret: {name: pull}}]}}
  - {name: items, projected: {sources: [{secret: {name: items, items: [{key: a, path: dir/a}, {key: b, path: dirty}]}}]}}
initContainers:
  - env: [{name: A, valueFrom: {secretKeyRef: {name: env, key: a}}}]
    volumeMounts: [{name: identity, mountPath: /run/keyferry/identity}]
containers:
  - env:
      - {name: A, valueFrom: {secretKeyRef: {name: env, key: a}}}
      - {name: B, valueFrom: {secretKeyRef: {name: env, key: b, optional: true}}}
    envFrom: [{secretRef: {name: all}}, {configMapRef: {name: settings}}]
    volumeMounts:
      - {name: whole}
      - {name: whole, subPath: key}
      - {name: whole, subPathExpr: $(A)}
      - {name: items, subPath: dir}
`), &spec))
	assert.Equal(t, []Use{
		{"env", "a", Variable, false, false}, {"env", "b", Variable, true, true}, {"all", "", Variable, true, false},
		{"whole", "", Volume, true, false}, {"whole", "key", SubPath, true, false}, {"whole", "", SubPath, true, false}, {"items", "a", SubPath, false, false},
	}, Of(&spec))
}

func TestOnlyVariablesAndFilesAskForInjection(t *testing.T) {
	assert.True(t, AsksForInjection(map[string]string{"keyferry.io/files.app": "a: vault:a"}))
	assert.True(t, AsksForInjection(map[string]string{"keyferry.io/env-from": "a mistake"}))
	assert.False(t, AsksForInjection(map[string]string{"keyferry.io/env": "# nothing yet", "keyferry.io/on-change": "restart"}))
}
