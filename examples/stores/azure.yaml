# See docs/stores/azure.md.
apiVersion: keyferry.io/v1alpha1
kind: SecretSource
metadata:
  name: azure
spec:
  azure:
    address: https://example.vault.azure.net
  access:
    # No name in Key Vault can bound {namespace}, so each team has a rule.
    - namespaces: [payments]
      paths: ["payments--*"]
    # With this rule and auth.tenantID, Azure sees the pod's own ServiceAccount, and a reference picks its client ID with ?role=.
    # - {namespaces: ["*"], paths: ["*"], identity: workload, roles: ["*"]}
