# The cluster that `make demo` builds in the lab: one control plane and two workers.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: demo
spec:
  kubernetesVersion: v1.34.3
  network:
    policy: false # The lab has the image of its engine only on request.
    podCIDR: 10.244.0.0/16
    serviceCIDR: 10.96.0.0/12

  controlPlane:
    replicas: 1
    selector: {role: control-plane}
    volumes:
      - {mountPath: /var/lib/etcd, format: ext4, disk: {size: 1Gi}}

  pools:
    - name: workers
      replicas: 2
      selector: {role: worker}
      volumes:
        - {mountPath: /var/lib/containerd, format: xfs, disk: {size: 4Gi}}
      labels:
        node-role.kubernetes.io/worker: ""
      ignition: {fromFile: hello.ign}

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
