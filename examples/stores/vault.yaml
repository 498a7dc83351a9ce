# See docs/stores/vault.md.
apiVersion: keyferry.io/v1alpha1
kind: SecretSource
metadata:
  name: vault
spec:
  vault:
    address: https://vault.example.com:8200
    auth:
      kubernetes: {role: keyferry}
  access:
    - namespaces: ["*"]
      paths: ["secret/teams/{namespace}/**"]
    - namespaces: ["*"]
      paths: ["database/creds/{namespace}", "database/static-creds/{namespace}_*", "pki/issue/{namespace}", "pki/cert/ca"]
      allow: [issue]
