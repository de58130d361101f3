apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: cloudnative-pg}
spec:
  description: An operator for PostgreSQL
  version: 1.30.0
  namespace: cnpg-system
  after: [storage-class, metrics-server, coredns, registry]
  manifests:
    - url: https://raw.githubusercontent.com/cloudnative-pg/cloudnative-pg/v1.30.0/releases/cnpg-1.30.0.yaml
      sha256: f8bede43fe4ee0d478c2355b204a36876b2ae4faac60f2a9452280b293da3b88
  presentIf: &checks
    - deployment: cnpg-controller-manager
  checks: *checks
