---
# Source: keyferry/templates/reconciler.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keyferry-reconciler
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: keyferry
      app.kubernetes.io/component: reconciler

---
# Source: keyferry/templates/webhook.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keyferry-webhook
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: keyferry
      app.kubernetes.io/component: webhook
---
# Source: keyferry/templates/reconciler.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: keyferry-reconciler
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
---
# Source: keyferry/templates/webhook.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: keyferry-webhook
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keyferry-webhook
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
rules:
  - {apiGroups: [keyferry.io], resources: [secretsources], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [bitnami.com], resources: [sealedsecrets], verbs: [get, list]}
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
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keyferry-reconciler
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
rules:
  - {apiGroups: [keyferry.io], resources: [secretsources], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [bitnami.com], resources: [sealedsecrets], verbs: [get, list]}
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
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch, patch]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [keyferry]
    verbs: [list, watch, patch]
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [keyferry, keyferry-checks], verbs: [list, watch, patch]}
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keyferry-view
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [keyferry.io], resources: [syncedsecrets, clustersyncedsecrets, secretsources, workloadstatuses, rotations], verbs: [get, list, watch]}
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keyferry-heartbeat
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
rules:
  - {apiGroups: [keyferry.io], resources: [heartbeats], verbs: [get]}
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keyferry-edit
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [keyferry.io], resources: [syncedsecrets], verbs: [create, update, patch, delete, deletecollection]}

---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keyferry-webhook
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keyferry-webhook}
subjects:
  - kind: ServiceAccount
    name: keyferry-webhook
    namespace: "keyferry"
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keyferry-reconciler
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keyferry-reconciler}
subjects:
  - kind: ServiceAccount
    name: keyferry-reconciler
    namespace: "keyferry"
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keyferry-heartbeat
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keyferry-heartbeat}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keyferry-webhook
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [keyferry.io], resources: [issuerecords], verbs: [get, list, watch, create, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [keyferry-vault-logins], verbs: [get, create, update]}
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keyferry-reconciler
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [keyferry-reconciler, keyferry-vault-logins], verbs: [get, update]}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [keyferry.io], resources: [issuerecords], verbs: [get, list, watch, create, update, delete]}
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keyferry-webhook
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keyferry-webhook}
subjects:
  - kind: ServiceAccount
    name: keyferry-webhook
    namespace: "keyferry"
---
# Source: keyferry/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keyferry-reconciler
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keyferry-reconciler}
subjects:
  - kind: ServiceAccount
    name: keyferry-reconciler
    namespace: "keyferry"
---
# Source: keyferry/templates/webhook.yaml
apiVersion: v1
kind: Service
metadata:
  name: keyferry-webhook
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
spec:
  selector:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/component: webhook
  ports:
    - {name: admission, port: 443, targetPort: admission}
    - {name: delivery, port: 9444, targetPort: delivery}

---
# Source: keyferry/templates/reconciler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: keyferry-reconciler
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
    app.kubernetes.io/component: reconciler
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: keyferry
      app.kubernetes.io/component: reconciler
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: keyferry
        app.kubernetes.io/instance: keyferry
        app.kubernetes.io/version: "dev"
        app.kubernetes.io/component: reconciler
      annotations:
        checksum/cas: "e3b0c44298fc1c14"
    spec:
      serviceAccountName: keyferry-reconciler
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: reconciler
                  app.kubernetes.io/name: keyferry
              topologyKey: topology.kubernetes.io/zone
            weight: 100
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: reconciler
              app.kubernetes.io/name: keyferry
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reconciler
          image: "keyferry:dev"
          imagePullPolicy: IfNotPresent
          args:
            - reconciler
            - --namespace=$(POD_NAMESPACE)
            - --pod-name=$(POD_NAME)
            - --pod-uid=$(POD_UID)
            - --health-address=:8080
            - --cert-manager=false
            - --certificate-lifetime=8760h
            - --stall-limit=2m
            - --rollouts-backoff=30s
            - --rollouts-field-manager=keyferry
            - --rollouts-healthy-for=10s
            - --rollouts-max-concurrent=10
            - --rollouts-settle=2s
            - --rollouts-timeout=10m
            - --rollouts-window=
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
          ports:
            - {name: health, containerPort: 8080}
          # It waits for as long as it takes: a restart would bring nothing sooner.
          startupProbe:
            httpGet: {path: /startupz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 1000000
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: vault-token, mountPath: /var/run/secrets/keyferry, readOnly: true}
      volumes:
        - name: vault-token
          projected:
            sources:
              - serviceAccountToken:
                  path: vault-token
                  expirationSeconds: 3600
                  audience: "vault"
---
# Source: keyferry/templates/webhook.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: keyferry-webhook
  namespace: "keyferry"
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
    app.kubernetes.io/component: webhook
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: keyferry
      app.kubernetes.io/component: webhook
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: keyferry
        app.kubernetes.io/instance: keyferry
        app.kubernetes.io/version: "dev"
        app.kubernetes.io/component: webhook
      annotations:
        checksum/cas: "e3b0c44298fc1c14"
    spec:
      serviceAccountName: keyferry-webhook
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: webhook
                  app.kubernetes.io/name: keyferry
              topologyKey: topology.kubernetes.io/zone
            weight: 100
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: webhook
              app.kubernetes.io/name: keyferry
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: "keyferry:dev"
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - --namespace=$(POD_NAMESPACE)
            - --pod-name=$(POD_NAME)
            - --pod-uid=$(POD_UID)
            - --health-address=:8080
            - --cert-manager=false
            - --mirrors={}
            - --cloud-access=[{"namespaces":["*"],"repositories":["**"]}]
            - --admission-port=9443
            - --delivery-port=9444
            - --agent-image=$(AGENT_IMAGE)
            - --agent-pull-policy=IfNotPresent
            - --agent-pull-secrets=
            - --agent-resources={}
            - --registries=docker.io,ghcr.io,quay.io,registry.k8s.io,registry.gitlab.com,mcr.microsoft.com,public.ecr.aws,gcr.io,*.gcr.io,*-docker.pkg.dev,*.azurecr.io,*.azurecr.cn,*.azurecr.us,*.dkr.ecr.[a-z][a-z]-*-[0-9].amazonaws.com,*.dkr.ecr-fips.[a-z][a-z]-*-[0-9].amazonaws.com,*.dkr.ecr.cn-*-[0-9].amazonaws.com.cn,*.dkr-ecr.[a-z][a-z]-*-[0-9].on.aws
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - name: AGENT_IMAGE
              value: keyferry-agent:dev
          ports:
            - {name: admission, containerPort: 9443}
            - {name: delivery, containerPort: 9444}
            - {name: health, containerPort: 8080}
          # It waits for as long as it takes: a restart would bring nothing sooner.
          startupProbe:
            httpGet: {path: /startupz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 1000000
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: vault-token, mountPath: /var/run/secrets/keyferry, readOnly: true}
      volumes:
        - name: vault-token
          projected:
            sources:
              - serviceAccountToken:
                  path: vault-token
                  expirationSeconds: 3600
                  audience: "vault"
              # With this, a new replica asks the others for their last good values.
              - serviceAccountToken: {path: delivery-token, expirationSeconds: 3600, audience: keyferry.io/delivery}
---
# Source: keyferry/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: keyferry
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
  annotations:
    # Otherwise AKS exempts some namespaces, whose pods would start without their secrets.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: pods.keyferry.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: "keyferry", name: keyferry-webhook, path: /mutate-pods, port: 443}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: asks-for-secrets
        expression: >-
          has(object.metadata.annotations) &&
          object.metadata.annotations.exists(k, k.startsWith('keyferry.io/') &&
          !(k in ['keyferry.io/on-change', 'keyferry.io/watch', 'keyferry.io/trial', 'keyferry.io/window']))
    # A pod that skipped admission would start without its secrets.
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 10
---
# Source: keyferry/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: keyferry-checks
  labels:
    app.kubernetes.io/name: keyferry
    app.kubernetes.io/instance: keyferry
    app.kubernetes.io/version: "dev"
  annotations:
    # Otherwise AKS exempts some namespaces, whose pods would start without their secrets.
    admissions.enforcer/disabled: "true"
# The paths are secret, and with failurePolicy Fail the API server would show one to a tenant whenever a call failed.
webhooks:
  - name: workloads.keyferry.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: "keyferry", name: keyferry-webhook, port: 443}
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets, replicasets]}
      - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs]}
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [replicationcontrollers]}
      - {operations: [CREATE, UPDATE], apiGroups: [argoproj.io], apiVersions: [v1alpha1], resources: [rollouts]}
    matchConditions:
      - name: mentions-keyferry
        expression: >-
          [object.?metadata.?annotations, object.?spec.?template.?metadata.?annotations,
          object.?spec.?jobTemplate.?metadata.?annotations, object.?spec.?jobTemplate.?spec.?template.?metadata.?annotations
          ].exists(a, a.hasValue() && a.value().exists(k, k.startsWith('keyferry.io/')))
      - name: not-made-from-a-checked-workload
        expression: >-
          !has(object.metadata.ownerReferences) ||
          !object.metadata.ownerReferences.exists(o, o.kind in ['Deployment', 'CronJob', 'Rollout'])
    # This only gives the answer sooner, so its absence blocks nothing.
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
  - name: pods.keyferry.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: "keyferry", name: keyferry-webhook, port: 443}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: asks-for-secrets
        expression: >-
          has(object.metadata.annotations) &&
          object.metadata.annotations.exists(k, k.startsWith('keyferry.io/') &&
          !(k in ['keyferry.io/on-change', 'keyferry.io/watch', 'keyferry.io/trial', 'keyferry.io/window']))
    # Delivery checks access again.
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
