# See docs/stores/aws-parameter-store.md.
apiVersion: keyferry.io/v1alpha1
kind: SecretSource
metadata:
  name: ssm
spec:
  awsParameterStore:
    region: eu-west-1
  access:
    - namespaces: ["*"]
      paths: ["/teams/{namespace}/**"]
    # With this rule, AWS sees the pod's own ServiceAccount, and a reference picks its role with ?role=.
    # - {namespaces: ["*"], paths: ["/**"], identity: workload, roles: ["*"]}
