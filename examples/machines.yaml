# A cluster whose VMs a driver makes. As it stands, it runs on the lab after `lab hypervisor`.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: made
spec:
  kubernetesVersion: v1.34.3
  endpoint: {host: 10.77.0.100}
  infrastructure:
    exec: {program: lab, settings: {balancer: 10.77.0.100}}

  controlPlane:
    replicas: 1
    machines:
      template: {image: debian, flavors: [small]}
      maxSurge: 1
      slots:
        - {hostname: cp-1, nics: [{network: nodes, address: 10.77.0.21, prefixLength: 24}]}
        - {hostname: cp-2, nics: [{network: nodes, address: 10.77.0.22, prefixLength: 24}]}

  pools:
    - name: workers
      replicas: 2
      machines:
        template:
          image: debian
          flavors: [small]
          disks: [{mountPath: /var/lib/containerd, format: xfs, size: 20Gi, storage: SSD}]
        maxSurge: 0
        slots:
          - hostname: w-1
            nics: [{network: nodes, address: 10.77.0.31, prefixLength: 24}]
            persistentDisks: [{mountPath: /srv/data, format: xfs, size: 40Gi, storage: SSD}]
          - hostname: w-2
            nics: [{network: nodes, address: 10.77.0.32, prefixLength: 24}]

  # Real VMs need nothing below. Lab hosts share this machine's kernel and disk, and have only the lab's images.
  network: {policy: false}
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
