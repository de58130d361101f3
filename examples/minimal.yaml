# One control plane and two workers, with every default.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: small
spec:
  kubernetesVersion: v1.34.3
  controlPlane:
    selector: {role: control-plane}
  pools:
    - name: workers
      replicas: 2
      selector: {role: worker}
