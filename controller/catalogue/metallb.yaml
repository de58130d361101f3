apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: metallb}
spec:
  description: Addresses for Services of type LoadBalancer, announced by ARP and NDP
  version: v0.16.2
  namespace: metallb-system
  provides: load-balancer
  values:
    # Ranges or networks on the nodes' subnet that nothing else hands out, such as 192.0.2.200-192.0.2.220.
    addresses: []
  requires:
    - that: ${{ values.addresses | length > 0 }}
      otherwise: "it needs free addresses on the nodes' subnet, as in `addresses: [192.0.2.200-192.0.2.220]`"
    # It would answer for that address in the place of its owner.
    - that: ${{ not values.addresses | holdsAny(cluster.nodes | map(attribute='address') | list + [cluster.vip]) }}
      otherwise: its addresses include that of a node, or the endpoint's
  manifests:
    - url: https://raw.githubusercontent.com/metallb/metallb/v0.16.2/config/manifests/metallb-native.yaml
      sha256: e5f7c268f114c446dc60aaad71b7cabf861f637743e033e354d7d48592807c6d
  patches:
    # kubeadm keeps control planes out of load balancers, which would leave a cluster without workers with none.
    - kind: DaemonSet
      name: speaker
      when: ${{ cluster.nodes | rejectattr('controlPlane') | list == [] }}
      operations:
        - {op: add, path: /spec/template/spec/containers/0/args/-, value: --ignore-exclude-lb}
  objects:
    - apiVersion: metallb.io/v1beta1
      kind: IPAddressPool
      metadata: {name: default}
      spec: {addresses: "${{ values.addresses }}", avoidBuggyIPs: true}
    - apiVersion: metallb.io/v1beta1
      kind: L2Advertisement
      metadata: {name: default}
      spec: {ipAddressPools: [default]}
  checks:
    - deployment: controller
    - daemonSet: speaker
