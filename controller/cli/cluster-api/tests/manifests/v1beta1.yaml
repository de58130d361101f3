apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: a}
spec:
  clusterNetwork: {pods: {cidrBlocks: [10.32.0.0/16]}}
  controlPlaneRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, name: a}
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OtherCluster, name: a}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OtherCluster
metadata: {name: a}
spec: {region: east, controlPlaneEndpoint: {host: api.example.org, port: 443}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OtherMachineTemplate
metadata: {name: a}
spec: {template: {spec: {cpus: 4}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: a, annotations: {slipway.dev/selector: role=control}}
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    nodeDrainTimeout: 90s
    infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OtherMachineTemplate, name: a}
  kubeadmConfigSpec:
    clusterConfiguration: {apiServer: {extraArgs: {profiling: "false"}}}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: workers}
spec:
  clusterName: a
  replicas: 8
  strategy: {rollingUpdate: {maxUnavailable: 30%}}
  template:
    spec:
      version: v1.34.3
      bootstrap: {configRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate, name: a}}
      infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OtherMachineTemplate, name: a}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: a}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: {max-pods: "50", node-labels: tier=web}
