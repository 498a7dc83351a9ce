# docs/operations.md explains these. Push the images with `make push`, and name them here.
image:
  repository: keyferry
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: [] # such as {name: registry}

agent:
  image:
    repository: keyferry-agent
    tag: ""
    pullPolicy: IfNotPresent
  # Names added to each injected pod. Each namespace needs its own copy of these Secrets.
  pullSecrets: []
  # Empty means worked out from each pod, so that its quota and QoS class stay as they are.
  resources: {}

crds:
  install: true # false where they are applied apart

# Namespaces that kubernetes and sealedSecrets sources name, so that the webhook may read Secrets there.
readSecretsIn: []

imageLookup:
  # Where an image's command may be looked up. A * stays within one label of a name.
  registries:
    - docker.io
    - ghcr.io
    - quay.io
    - registry.k8s.io
    - registry.gitlab.com
    - mcr.microsoft.com
    - public.ecr.aws
    - gcr.io
    - "*.gcr.io"
    - "*-docker.pkg.dev"
    - "*.azurecr.io"
    - "*.azurecr.cn"
    - "*.azurecr.us"
    - "*.dkr.ecr.[a-z][a-z]-*-[0-9].amazonaws.com"
    - "*.dkr.ecr-fips.[a-z][a-z]-*-[0-9].amazonaws.com"
    - "*.dkr.ecr.cn-*-[0-9].amazonaws.com.cn"
    - "*.dkr-ecr.[a-z][a-z]-*-[0-9].on.aws"
  # What to ask before a registry, such as {docker.io: [mirror.example.com/hub]}.
  mirrors: {}
  # Who may have which repositories read with keyferry's cloud identity. docs/images.md explains how to narrow it.
  cloudAccess:
    - {namespaces: ["*"], repositories: ["**"]}

vault:
  audience: vault # of the token that keyferry logs in with; empty means the API server's own

certificates:
  lifetime: 8760h # of serving certificates, which are renewed at two thirds

certManager:
  enabled: false # let cert-manager issue admission's certificate
  issuerRef: {} # your own issuer, such as {kind: ClusterIssuer, name: internal}; empty makes a CA for keyferry

rollouts:
  maxConcurrent: 10 # restarts in flight, across the cluster
  settle: 2s # changes that land within this cause one restart
  timeout: 10m # a restart that takes longer has failed, and gives up its slot
  healthyFor: 10s # how long the first workload must stay healthy before the others follow
  backoff: 30s # the least time between a workload's second and third restart; it doubles while a value flaps
  window: "" # restart healthy workloads only then, such as "Mon-Fri 22:00-04:00 Europe/Berlin"
  fieldManager: keyferry

webhook:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  autoscaling:
    enabled: false
    maxReplicas: 6
    targetCPU: 500m
  # For control planes that cannot reach pods, as on EKS with a custom CNI.
  hostNetwork: false
  ports: {admission: 9443, delivery: 9444, health: 8080}
  clientCA: "" # PEM; admission then takes only clients with a certificate from it
  timeoutSeconds: 10

reconciler:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  stallLimit: 2m # how long one piece of work may run before liveness fails
  requestTokens: true # lets it read as a ServiceAccount under identity: workload; see docs/identity.md

# These apply to both Deployments.
serviceAccount:
  annotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # empty spreads each Deployment over nodes and zones where it can
extraEnv: []
extraCAs: "" # PEM, trusted for stores and registries
proxy:
  https: ""
  noProxy: "" # the API server and the cluster's Services are added

networkPolicy:
  enabled: false # limit who can reach keyferry's pods
  apiServerCIDRs: [] # who may call admission; empty means anyone
  metricsFrom: [] # NetworkPolicy peers that may scrape; empty means anyone
  # Namespaces that deny egress by default, and so need a rule for injected pods to reach delivery.
  defaultDenyNamespaces: []

# docs/monitoring.md explains these. The first two need Prometheus Operator's CRDs.
monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {} # those that your Prometheus selects by, such as {release: prometheus}
  alerts:
    enabled: false
    labels: {}
    disabled: [] # names of alerts
    overrides: {} # fields by alert, such as {KeyferryPodsStale: {for: 24h}}
  dashboard:
    enabled: false # a ConfigMap for Grafana's sidecar
    labels: {grafana_dashboard: "1"}
