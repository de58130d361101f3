# A cluster in one availability zone, ready for more. As it stands, it runs on the lab after `lab hypervisor`.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: zoned
spec:
  kubernetesVersion: v1.34.3
  network: {podCIDR: 10.78.0.0/16, serviceCIDR: 172.21.0.0/20, policy: false}
  infrastructure:
    exec: {program: lab}
  zones:
    - {name: a, nodeCIDR: 10.77.0.0/24, podCIDR: 10.78.0.0/20}
  canary: {echoURL: "http://198.51.100.1:7001/", image: "registry.k8s.io/busybox:lab"}

  controlPlane:
    zones: [a]
    machines:
      template: {image: debian, flavors: [small]}

  pools:
    - name: workers
      replicas: 1
      zones: [a] # of the workers
      machines:
        template: {image: debian, flavors: [small, huge]}

  # Real VMs need nothing below. Lab hosts share this machine's kernel and disk, and have only the lab's images.
  kubeadm:
    ignorePreflightErrors: [SystemVerification]
    clusterConfiguration:
      etcd:
        local: {imageTag: 3.5.16-0}
    kubeletConfiguration:
      imageGCHighThresholdPercent: 100
      evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
    kubeProxyConfiguration:
      mode: nftables
      conntrack: {maxPerCore: 0}
