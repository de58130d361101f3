apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: storage-class}
spec:
  description: A default StorageClass on the nodes' own disks (local-path-provisioner)
  version: v0.0.37
  namespace: local-path-storage
  values:
    path: /opt/local-path-provisioner
  manifests:
    - url: https://raw.githubusercontent.com/rancher/local-path-provisioner/v0.0.37/deploy/local-path-storage.yaml
      sha256: 9781b39c24f3f651bd6d6e41b561e04e4904bbdb6d4f8c7a6009df3a702dcd65
  patches:
    - kind: StorageClass
      name: local-path
      merge:
        metadata:
          annotations: {storageclass.kubernetes.io/is-default-class: "true"}
    - kind: ConfigMap
      name: local-path-config
      merge:
        data:
          config.json: |
            {"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [${{ values.path | json }}]}]}
  images: [docker.io/library/busybox:latest]
  presentIf:
    - &default
      get:
        path: /apis/storage.k8s.io/v1/storageclasses
        contains: '"storageclass.kubernetes.io/is-default-class":"true"'
  checks:
    - deployment: local-path-provisioner
    - *default
