# See docs/stores/aws-secrets-manager.md.
apiVersion: keyferry.io/v1alpha1
kind: SecretSource
metadata:
  name: aws
spec:
  awsSecretsManager:
    region: eu-west-1
    # auth:
    #   secretRef: {name: aws} # in place of IRSA or EKS Pod Identity
  access:
    - namespaces: ["*"]
      paths: ["teams/{namespace}/**"]
      # role: arn:aws:iam::123456789012:role/keyferry-{namespace}
    # With this rule, AWS sees the pod's own ServiceAccount, and a reference picks its role with ?role=.
    # - {namespaces: ["*"], paths: ["**"], identity: workload, roles: ["*"]}
