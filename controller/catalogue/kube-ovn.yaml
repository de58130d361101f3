apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: kube-ovn}
spec:
  description: A pod network with OVN, subnets and VPCs
  version: v1.16.2
  namespace: kube-system
  provides: pod-network
  beforeReady: true
  timeout: 10m
  values:
    # Between the nodes and the pods. It must overlap no other network.
    joinCIDR: 100.64.0.0/16
  requires:
    - that: ${{ not cluster.hasBridge }}
      otherwise: "the cluster has Slipway's own pod network; apply `network.plugin: none`"
  chart:
    repository: oci://ghcr.io/kubeovn/charts
    name: kube-ovn-v2
    version: v1.16.2
    values:
      clusterDomain: ${{ cluster.dnsDomain }}
      masterNodes: ${{ cluster.nodes | selectattr('controlPlane') | map(attribute='address') | list }}
      masterNodesLabels:
        kube-ovn/role: null
        node-role.kubernetes.io/control-plane: ""
      networking:
        stack: ${{ 'IPv6' if not cluster.podCIDRs.v4 else 'Dual' if cluster.podCIDRs.v6 else 'IPv4' }}
        pods:
          cidr: {v4: "${{ cluster.podCIDRs.v4 }}", v6: "${{ cluster.podCIDRs.v6 }}"}
          gateways: {v4: "${{ cluster.podCIDRs.v4 | firstHost }}", v6: "${{ cluster.podCIDRs.v6 | firstHost }}"}
        services:
          cidr: {v4: "${{ cluster.serviceCIDRs.v4 }}", v6: "${{ cluster.serviceCIDRs.v6 }}"}
        join:
          cidr: {v4: "${{ values.joinCIDR | word }}"}
  checks:
    - deployment: ovn-central
    - daemonSet: ovs-ovn
    - deployment: kube-ovn-controller
    - daemonSet: kube-ovn-cni
