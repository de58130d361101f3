# Three control planes and three workers on Proxmox VE. docs/proxmox.md says how to make the token and the VM template.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: prod
spec:
  kubernetesVersion: v1.34.3
  endpoint: {host: k8s.example.org}    # a load balancer of yours, before 192.0.2.21 to .23
  infrastructure:
    proxmox:
      endpoint: https://pve1.example.org:8006
      tokenID: slipway@pve!controller
      tokenSecret: {content: replace-me}    # better: {fromEnv: PVE_TOKEN_SECRET}
      # ca: {fromFile: pve-root-ca.pem}     # unless the host has a certificate from a public CA
      pool: kubernetes

  controlPlane:
    replicas: 3
    machines:
      template:
        image: debian-13
        cpus: 2
        memory: 4Gi
        systemDisk: {size: 20Gi, storage: ceph}
        isoStorage: slipway-isos
        spread: required
      slots:
        - {hostname: cp-1, nics: [{network: vmbr0, address: 192.0.2.21, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.2]}]}
        - {hostname: cp-2, nics: [{network: vmbr0, address: 192.0.2.22, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.2]}]}
        - {hostname: cp-3, nics: [{network: vmbr0, address: 192.0.2.23, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.2]}]}

  pools:
    - name: workers
      replicas: 3
      machines:
        template:
          image: debian-13
          cpus: 4
          memory: 16Gi
          systemDisk: {size: 20Gi, storage: ceph}
          disks: [{mountPath: /var/lib/containerd, format: xfs, size: 60Gi, storage: local-lvm}]
          isoStorage: slipway-isos
          spread: preferred
        slots:
          - hostname: w-1
            nics: [{network: vmbr0, address: 192.0.2.31, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.2]}]
            persistentDisks: [{mountPath: /srv/data, format: xfs, size: 100Gi, storage: ceph}]
          - {hostname: w-2, nics: [{network: vmbr0, address: 192.0.2.32, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.2]}]}
          - {hostname: w-3, nics: [{network: vmbr0, address: 192.0.2.33, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.2]}]}
