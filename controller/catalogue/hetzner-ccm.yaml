apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: hetzner-ccm}
spec:
  description: Hetzner's cloud controller manager, for load balancers and routes
  version: 1.35.0
  namespace: kube-system
  provides: cloud-controller
  beforeReady: true
  # Its pod waits for a Ready node, and so for the pod network, which is installed beside it.
  timeout: 10m
  kubeletExtraArgs: {cloud-provider: external}
  values:
    # An empty name turns networking off.
    network: ${{ ((cluster.context[6:] if cluster.context is startingwith('admin@') else '') or cluster.name) ~ '-network' }}
    clusterCIDR: ${{ cluster.podCIDRs.v4 or cluster.podCIDR }}
  secrets:
    token: {fromEnv: HCLOUD_TOKEN}
  objects:
    - apiVersion: v1
      kind: Secret
      metadata:
        name: hcloud
        # With the CSI driver.
        annotations: {slipway.dev/shared: "true"}
      stringData:
        token: ${{ secrets.token }}
        network: ${{ values.network or none }}
  chart:
    repository: https://charts.hetzner.cloud
    name: hcloud-cloud-controller-manager
    version: 1.35.0
    values:
      networking:
        enabled: ${{ values.network != '' }}
        clusterCIDR: ${{ values.clusterCIDR }}
      # So that its pod restarts with a new token or network.
      podAnnotations: {slipway.dev/secret: "${{ [secrets.token, values.network] | digest }}"}
  checks:
    - deployment: hcloud-cloud-controller-manager
