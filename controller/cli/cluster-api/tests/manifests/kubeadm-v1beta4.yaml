apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: hunter2.0123456789abcdef}]
certificateKey: hunter2
localAPIEndpoint: {advertiseAddress: 192.0.2.11, bindPort: 6443}
nodeRegistration:
  name: first
  criSocket: unix:///var/run/containerd/containerd.sock
  taints: []
  ignorePreflightErrors: [NumCPU]
  kubeletExtraArgs: [{name: node-ip, value: 192.0.2.11}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: shop
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.example.org:443
networking: {podSubnet: 10.32.0.0/16, serviceSubnet: 10.96.0.0/12}
apiServer:
  certSANs: [shop.example.org]
  extraArgs: [{name: profiling, value: "false"}, {name: advertise-address, value: 192.0.2.11}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {token: hunter2.0123456789abcdef}}
nodeRegistration:
  kubeletExtraArgs: [{name: node-labels, value: tier=web}, {name: max-pods, value: "50"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
serverTLSBootstrap: true
maxPods: 200
systemReserved: {cpu: "1"}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
