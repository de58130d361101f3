apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: a}
spec:
  clusterNetwork: {pods: {cidrBlocks: [10.32.0.0/16]}}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: a}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OtherCluster, name: a}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OtherCluster
metadata: {name: a}
spec: {region: east, controlPlaneEndpoint: {host: api.example.org, port: 443}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OtherMachineTemplate
metadata: {name: a}
spec: {template: {spec: {cpus: 4}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: a, annotations: {slipway.dev/selector: role=control}}
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      deletion: {nodeDrainTimeoutSeconds: 90}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OtherMachineTemplate, name: a}
  kubeadmConfigSpec:
    clusterConfiguration: {apiServer: {extraArgs: [{name: profiling, value: "false"}]}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: workers}
spec:
  clusterName: a
  replicas: 8
  rollout: {strategy: {rollingUpdate: {maxUnavailable: 30%}}}
  template:
    spec:
      version: v1.34.3
      bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: a}}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OtherMachineTemplate, name: a}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: a}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: [{name: max-pods, value: "50"}, {name: node-labels, value: tier=web}]
