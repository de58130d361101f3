apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: cilium}
spec:
  description: A pod network with eBPF and NetworkPolicy
  version: 1.19.6
  namespace: kube-system
  provides: pod-network
  beforeReady: true
  timeout: 10m
  requires:
    - that: ${{ not cluster.hasBridge }}
      otherwise: "the cluster has Slipway's own pod network; apply `network.plugin: none`"
  chart:
    repository: https://helm.cilium.io
    name: cilium
    version: 1.19.6
    sha256: 21c43cf53841f9ab0375047d95aa4c64051ea52bbd2c679416e6408f5f1c9179
    values:
      ipam: {mode: kubernetes}
      ipv4: {enabled: "${{ cluster.podCIDRs.v4 is not none }}"}
      ipv6: {enabled: "${{ cluster.podCIDRs.v6 is not none }}"}
      # Two cannot share a node.
      operator: {replicas: "${{ 2 if cluster.nodes | length > 1 else 1 }}"}
  checks:
    - daemonSet: cilium
    - deployment: cilium-operator
