# Three control planes and two workers on Huawei Cloud Stack, as Cluster API objects. See docs/manifest.md.
#   HCS_ACCESS_KEY=... HCS_SECRET_KEY=... slipway validate -f cluster-api.yaml
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME:=shop}
spec:
  clusterNetwork:
    pods: {cidrBlocks: [10.32.0.0/16]}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: control}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: HCSCluster, name: cloud}
---
apiVersion: v1
kind: Secret
metadata: {name: hcs}
stringData:
  accessKey: ${HCS_ACCESS_KEY}
  secretKey: ${HCS_SECRET_KEY}
  projectID: 0a1b2c3d4e5f60718293a4b5c6d7e8f9
  region: region-1
  externalGlobalDomain: hcs.example.org
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCSCluster
metadata: {name: cloud}
spec:
  identityRef: {name: hcs}
  networkType: kube-ovn
  network:
    vpc: {name: shop}
    subnets: [{name: front}, {name: back}]
    securityGroup: {name: kubernetes}
  controlPlaneLoadBalancer:
    vipAddress: 172.20.0.5
    vipSubnetName: front
    elbVirsubnetL4Ips: [{subnetName: front, ips: [172.20.0.6, 172.20.0.7]}]
    elbVirsubnetL7Ips: [{subnetName: front, ips: [172.20.0.8, 172.20.0.9]}]
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: control}
spec:
  replicas: 3
  version: ${KUBERNETES_VERSION:=v1.34.3}
  rollout:
    strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: HCSMachineTemplate, name: control}
  kubeadmConfigSpec:
    clusterConfiguration:
      apiServer:
        extraArgs: [{name: profiling, value: "false"}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCSMachineTemplate
metadata: {name: control}
spec:
  template:
    spec:
      imageName: debian-13
      flavorName: s6.xlarge.2
      configPoolRef: {name: control-hosts}
      rootVolume: {type: SSD, size: 40}
      dataVolumes:
        - {mountPath: /var/lib/etcd, format: ext4, type: SSD, size: 10}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCSMachineConfigPool
metadata: {name: control-hosts}
spec:
  configs:
    - {hostname: cp-1, networks: [{subnetName: back, ipAddress: 172.20.1.11}]}
    - {hostname: cp-2, networks: [{subnetName: back, ipAddress: 172.20.1.12}]}
    - {hostname: cp-3, networks: [{subnetName: back, ipAddress: 172.20.1.13}]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: workers}
spec:
  clusterName: ${CLUSTER_NAME:=shop}
  replicas: 2
  rollout:
    strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}
  template:
    spec:
      version: ${KUBERNETES_VERSION:=v1.34.3}
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: join}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: HCSMachineTemplate, name: workers}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: join}
spec:
  template:
    spec:
      files:
        - path: /etc/motd
          content: |
            A worker of ${CLUSTER_NAME:=shop}.
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: [{name: node-labels, value: tier=web}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCSMachineTemplate
metadata: {name: workers}
spec:
  template:
    spec:
      imageName: debian-13
      flavorName: s6.2xlarge.2
      configPoolRef: {name: worker-hosts}
      rootVolume: {type: SATA, size: 40}
      dataVolumes:
        - {mountPath: /var/lib/containerd, format: xfs, type: SSD, size: 100}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCSMachineConfigPool
metadata: {name: worker-hosts}
spec:
  # The third is for the surge, while a worker is replaced.
  configs:
    - {hostname: web-1, networks: [{subnetName: back, ipAddress: 172.20.1.21}]}
    - {hostname: web-2, networks: [{subnetName: back, ipAddress: 172.20.1.22}]}
    - {hostname: web-3, networks: [{subnetName: back, ipAddress: 172.20.1.23}]}
