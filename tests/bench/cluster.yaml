# The cluster that `by-hand VERSION whole` builds.
apiVersion: slipway.dev/v1
kind: Cluster
metadata: {name: bench}
spec:
  kubernetesVersion: v1.34.3
  install: {mirrors: {kubernetes: 'http://ctl:8080'}}
  network: {policy: false}
  endpoint: {vip: 10.77.0.100}
  controlPlane:
    replicas: 3
    selector: {role: control-plane}
    volumes:
      - {mountPath: /var/lib/containerd, format: xfs, disk: {size: 4Gi}}
  pools:
    - name: workers
      replicas: 2
      selector: {role: worker}
      volumes:
        - {mountPath: /var/lib/containerd, format: xfs, disk: {size: 4Gi}}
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
