# Every value, set to something other than its default.
image: {repository: "example.com:5000/keyferry", tag: "v1@sha256:abc", pullPolicy: Always}
imagePullSecrets: [{name: registry}]
agent:
  image: {repository: example.com/agent, tag: v2, pullPolicy: Never}
  pullSecrets: [one, two]
  resources: {limits: {memory: 32Mi}}
crds: {install: false}
readSecretsIn: [shared, home, "123"]
imageLookup:
  registries: [example.com, "*.example.org"]
  mirrors: {docker.io: [mirror.example.com/hub]}
  cloudAccess: [{namespaces: ["*"], repositories: ["example.com/{namespace}/**"]}]
vault: {audience: bank}
certificates: {lifetime: 720h}
certManager: {enabled: true, issuerRef: {kind: ClusterIssuer, name: internal}}
rollouts: {maxConcurrent: 1000000, settle: 0s, timeout: 1h30m, healthyFor: 1m, backoff: 5m, window: "Mon-Fri,Sun 22:00-04:00 Europe/Berlin", fieldManager: flux}
webhook:
  replicas: 3
  resources: {requests: {cpu: 1}, limits: {memory: 2Gi}}
  autoscaling: {enabled: true, maxReplicas: 9, targetCPU: 2}
  hostNetwork: true
  ports: {admission: 10260, delivery: 10261, health: 10262}
  clientCA: "-----BEGIN CERTIFICATE-----\r\nclient\r\n"
  timeoutSeconds: 5
reconciler: {replicas: 1, resources: {limits: {memory: 3Gi}}, stallLimit: 5m, requestTokens: false}
serviceAccount: {annotations: {eks.amazonaws.com/role-arn: role}}
podAnnotations: {note: "true"}
podLabels: {azure.workload.identity/use: "true"}
priorityClassName: system-cluster-critical
nodeSelector: {pool: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}}
topologySpreadConstraints: [{topologyKey: room, maxSkew: 2, whenUnsatisfiable: DoNotSchedule}]
extraEnv: [{name: AWS_REGION, value: eu-west-1}]
extraCAs: "# ours\n-----BEGIN CERTIFICATE-----\nextra\n"
proxy: {https: "http://proxy.example.com:3128", noProxy: .example.com}
networkPolicy:
  enabled: true
  apiServerCIDRs: [10.0.0.0/28, "fd00::/64"]
  metricsFrom: [{namespaceSelector: {matchLabels: {team: monitoring}}}]
  defaultDenyNamespaces: [payments, payments]
monitoring:
  serviceMonitor: {enabled: true, interval: 1m, labels: {release: prometheus}}
  alerts:
    enabled: true
    labels: {role: alerts}
    disabled: [KeyferrySyncFailing]
    overrides: {KeyferryPodsStale: {for: 24h, labels: {team: platform}}}
  dashboard: {enabled: true, labels: {folder: platform}}
