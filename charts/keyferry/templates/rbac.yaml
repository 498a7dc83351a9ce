{{- /* docs/security.md gives the reason for each rule. */}}
{{- /* The replicas of release 0.1.0 watch a validating configuration called keyferry until an upgrade ends. */}}
{{- define "keyferry.sharedRules" }}
  - {apiGroups: [keyferry.io], resources: [secretsources], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [bitnami.com], resources: [sealedsecrets], verbs: [get, list]}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "keyferry.metadata" (list $ "keyferry-webhook") }}
rules:
  {{- include "keyferry.sharedRules" . }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [keyferry.io], resources: [receipts], verbs: [get, create, update]}
  - {apiGroups: [keyferry.io], resources: [heartbeats], verbs: [get]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [keyferry, keyferry-checks]
    verbs: [list, watch]
{{- include "keyferry.binding" (list $ "webhook" "keyferry-webhook") }}
{{- range $namespace := prepend .Values.readSecretsIn .Release.Namespace | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "keyferry.metadata" (list $ "keyferry-webhook" $namespace) }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  {{- if eq $namespace $.Release.Namespace }}
  - {apiGroups: [keyferry.io], resources: [issuerecords], verbs: [get, list, watch, create, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [keyferry-vault-logins], verbs: [get, create, update]}
  {{- end }}
  {{- if and $.Values.certManager.enabled (eq $namespace $.Release.Namespace) }}
  - {apiGroups: [cert-manager.io], resources: [certificates], resourceNames: [keyferry-admission], verbs: [list, watch]}
  {{- end }}
{{- include "keyferry.binding" (list $ "webhook" "keyferry-webhook" $namespace) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "keyferry.metadata" (list $ "keyferry-reconciler") }}
rules:
  {{- include "keyferry.sharedRules" . }}
  - {apiGroups: [keyferry.io], resources: [syncedsecrets, clustersyncedsecrets], verbs: [get, list, watch]}
  - {apiGroups: [keyferry.io], resources: [syncedsecrets/status, clustersyncedsecrets/status], verbs: [update]}
  - {apiGroups: [keyferry.io], resources: [secretsources/status], verbs: [patch]}
  - {apiGroups: [keyferry.io], resources: [rotations, workloadstatuses], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [keyferry.io], resources: [heartbeats], verbs: [create, patch]}
  - {apiGroups: [keyferry.io], resources: [receipts], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  {{- if dig "requestTokens" true .Values.reconciler }}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  {{- end }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch, patch]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [keyferry]
    verbs: [list, watch{{ if not .Values.certManager.enabled }}, patch{{ end }}]
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [keyferry, keyferry-checks], verbs: [list, watch, patch]}
{{- include "keyferry.binding" (list $ "reconciler" "keyferry-reconciler") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "keyferry.metadata" (list $ "keyferry-reconciler" .Release.Namespace) }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [keyferry-reconciler, keyferry-vault-logins], verbs: [get, update]}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [keyferry.io], resources: [issuerecords], verbs: [get, list, watch, create, update, delete]}
{{- include "keyferry.binding" (list $ "reconciler" "keyferry-reconciler" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "keyferry.metadata" (list $ "keyferry-view") }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [keyferry.io], resources: [syncedsecrets, clustersyncedsecrets, secretsources, workloadstatuses, rotations], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "keyferry.metadata" (list $ "keyferry-heartbeat") }}
rules:
  - {apiGroups: [keyferry.io], resources: [heartbeats], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "keyferry.metadata" (list $ "keyferry-heartbeat") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keyferry-heartbeat}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "keyferry.metadata" (list $ "keyferry-edit") }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [keyferry.io], resources: [syncedsecrets], verbs: [create, update, patch, delete, deletecollection]}
