apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: metrics-server}
spec:
  description: CPU and memory use, for kubectl top and autoscalers
  version: v0.8.1
  namespace: kube-system
  after: [storage-class]
  values:
    # For a registered cluster whose kubelets sign their own certificates, as kubeadm's do by default.
    insecureKubelets: false
  manifests:
    - url: https://github.com/kubernetes-sigs/metrics-server/releases/download/v0.8.1/components.yaml
  patches:
    - kind: Deployment
      name: metrics-server
      when: ${{ values.insecureKubelets }}
      operations:
        - {op: add, path: /spec/template/spec/containers/0/args/-, value: --kubelet-insecure-tls}
  presentIf:
    - &top
      get: {path: /apis/metrics.k8s.io/v1beta1/nodes, contains: '"usage"'}
  checks:
    - deployment: metrics-server
    - *top
