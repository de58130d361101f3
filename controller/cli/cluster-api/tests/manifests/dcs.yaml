apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: a}
spec:
  controlPlaneRef: {kind: KubeadmControlPlane, name: a}
  infrastructureRef: {kind: DCSCluster, name: a}
---
apiVersion: v1
kind: Secret
metadata: {name: dcs}
stringData: {endpoint: "https://vrm.example.org:7443", authUser: ops, authKey: hunter2, userType: domain}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: DCSCluster
metadata: {name: a}
spec:
  credentialSecretRef: {name: dcs}
  site: east
  networkType: kube-ovn
  controlPlaneHA: {enabled: true}
  controlPlaneLoadBalancer: {type: internal, host: 10.1.0.5, port: 6443, vrid: 9}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: a}
spec:
  version: v1.34.3
  rolloutStrategy: {rollingUpdate: {maxSurge: 0}}
  machineTemplate:
    infrastructureRef: {kind: DCSMachineTemplate, name: a}
  kubeadmConfigSpec:
    format: ignition
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: DCSMachineTemplate
metadata: {name: a}
spec:
  template:
    spec:
      vmTemplateName: flatcar
      ipHostPoolRef: {name: a}
      vmConfig:
        dvSwitchName: main
        portGroupName: nodes
        dcsMachineCpuSpec: {quantity: 4}
        dcsMachineMemorySpec: {quantity: 8192}
        dcsMachineDiskSpec:
          - {systemVolume: true, quantity: 0, datastoreName: fast}
          - {path: /var/lib/etcd, format: xfs, quantity: 10, datastoreName: fast}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: DCSIpHostnamePool
metadata: {name: a}
spec:
  pool:
    - hostname: cp-1
      ip: 10.1.0.11
      mask: "24"
      gateway: 10.1.0.1
      dns: 10.1.0.2;10.1.0.3
      persistentDisk: [{slot: 0, path: /var/cpaas, quantityGB: 40, datastoreName: slow}]
