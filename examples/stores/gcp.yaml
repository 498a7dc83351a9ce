# See docs/stores/gcp.md.
apiVersion: keyferry.io/v1alpha1
kind: SecretSource
metadata:
  name: gcp
spec:
  gcp:
    project: example-project
    # location: europe-west1 # for regional secrets
  access:
    - namespaces: ["*"]
      paths: ["{namespace}_*"]
      # role: "{namespace}@example-project.iam.gserviceaccount.com"
    # With this rule and workloadIdentityProvider, Google sees the pod's own ServiceAccount.
    # - {namespaces: ["*"], paths: ["*"], identity: workload}
