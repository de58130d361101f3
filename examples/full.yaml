# Most of what a manifest can say. docs/manifest.md has every field.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: prod
spec:
  kubernetesVersion: v1.34.3
  endpoint: {host: api.prod.example, port: 6443}
  network:
    podCIDR: 10.244.0.0/16
    serviceCIDR: 10.96.0.0/12
    nodeCIDRs: [192.0.2.0/24]
    dns: {servers: [192.0.2.53], search: [prod.example]}

  proxy: {httpsProxy: "http://proxy.example:3128", noProxy: [.prod.example]}
  ntp: {servers: [ntp.prod.example]}
  containerd:
    registries:
      - {host: docker.io, mirrors: [{url: "https://cache.prod.example"}]}

  kubeadm:
    clusterConfiguration:
      imageRepository: registry.example/k8s
      apiServer:
        extraArgs:
          audit-policy-file: /etc/kubernetes/audit/policy.yaml
          audit-log-path: "-"
          profiling: false
        extraVolumes:
          - {name: audit, hostPath: /etc/kubernetes/audit, mountPath: /etc/kubernetes/audit, readOnly: true}
    kubeletConfiguration:
      protectKernelDefaults: true

  etcdSnapshots: {every: 6h, keep: 28}

  controlPlane:
    selector: {role: control-plane}
    volumes:
      - {mountPath: /var/lib/etcd, format: xfs, disk: {size: 10Gi}}
    files:
      - {path: /etc/kubernetes/audit/policy.yaml, fromFile: audit-policy.yaml, permissions: "0600"}
    patches:
      - target: etcd
        content: |
          metadata:
            annotations: {example.org/owner: platform}

  pools:
    - name: workers
      replicas: 3
      selector: {role: worker}
      volumes: &disks
        - {mountPath: /var/lib/containerd, format: xfs, disk: {size: 100Gi}}
      maxUnavailable: 25%
      sysctls: {vm.max_map_count: 262144}
      ignition: {fromFile: hello.ign}
      postKubeadmCommands:
        - chmod 600 /var/lib/kubelet/config.yaml

    - name: vms
      replicas: 2
      selector: {role: hypervisor}
      require: [virtualization]
      volumes: *disks
      kernelModules: [vhost_net]
      labels: {example.org/kvm: "true"}
      annotations: {example.org/owner: The virtualization team}
      taints:
        - {key: example.org/kvm, value: "true", effect: NoSchedule}
      kubeletConfiguration: {maxPods: 60}
      kubeletExtraArgs: {v: 2}

  nodes:
    - name: hypervisor-1
      interfaces: [{nic: eth1, addresses: [198.51.100.11/24], mtu: 9000}]
      volumes:
        - {mountPath: /srv/images, format: xfs, disk: {serial: 7f3a}, mkfsOptions: [-L, images], mountOptions: [noatime]}

  addons:
    - name: metrics-server
    - name: prometheus
      values: {retention: 30d, size: 100Gi}
