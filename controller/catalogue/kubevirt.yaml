apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: kubevirt}
spec:
  description: Virtual machines as Kubernetes objects
  version: v1.8.4
  namespace: kubevirt
  after: [storage-class, metrics-server, coredns, registry]
  timeout: 10m
  removalDeletes: its CRDs, and with them every virtual machine
  values:
    emulation: false
  requires:
    # The control plane runs no virtual machines, unless it is all that there is.
    - that: ${{ values.emulation or (cluster.nodes | rejectattr('controlPlane') | list or cluster.nodes) | rejectattr('kvmFault') | list }}
      otherwise: |
        no node can run virtual machines
        ${% for node in (cluster.nodes | rejectattr('controlPlane') | list or cluster.nodes)[:20] %}  ${{ node.name }}: ${{ node.kvmFault }}
        ${% endfor %}help: fix that, or give the value emulation=true, which is slow
  manifests:
    - url: https://github.com/kubevirt/kubevirt/releases/download/v1.8.4/kubevirt-operator.yaml
      sha256: d1d8264eec5b802c122bec6c54d8c3b11e119ee2a5c75602aaa8b53ea3857eda
  objects:
    - apiVersion: kubevirt.io/v1
      kind: KubeVirt
      metadata: {name: kubevirt}
      spec:
        configuration:
          developerConfiguration:
            useEmulation: ${{ values.emulation }}
  images:
    - quay.io/kubevirt/virt-api:v1.8.4
    - quay.io/kubevirt/virt-controller:v1.8.4
    - quay.io/kubevirt/virt-handler:v1.8.4
    - quay.io/kubevirt/virt-launcher:v1.8.4
  presentIf:
    - &available
      get: {path: /apis/kubevirt.io/v1/namespaces/kubevirt/kubevirts/kubevirt, condition: Available}
  checks:
    - deployment: virt-operator
    - deployment: virt-api
    - deployment: virt-controller
    - daemonSet: virt-handler
    - *available
