apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: longhorn}
spec:
  description: A default StorageClass of replicated volumes
  version: v1.12.1
  namespace: longhorn-system
  provides: storage-class
  timeout: 10m
  iscsi: true
  manifests:
    - url: https://raw.githubusercontent.com/longhorn/longhorn/v1.12.1/deploy/longhorn.yaml
      sha256: 41648963af867ac1d0c85755fb53cf61cacd57c9bb22e1942e3fb0439eeb04fd
  images:
    - docker.io/longhornio/backing-image-manager:v1.12.1
    - docker.io/longhornio/csi-attacher:v4.12.0
    - docker.io/longhornio/csi-node-driver-registrar:v2.17.0
    - docker.io/longhornio/csi-provisioner:v5.3.0
    - docker.io/longhornio/csi-resizer:v2.2.1
    - docker.io/longhornio/csi-snapshotter:v8.6.0
    - docker.io/longhornio/livenessprobe:v2.19.0
    - docker.io/longhornio/longhorn-engine:v1.12.1
    - docker.io/longhornio/longhorn-instance-manager:v1.12.1
  checks:
    - daemonSet: longhorn-manager
    - deployment: longhorn-driver-deployer
    - get:
        path: /apis/storage.k8s.io/v1/storageclasses/longhorn
        contains: '"storageclass.kubernetes.io/is-default-class":"true"'
