# A cluster on one libvirt host, whose bridge br0 is on the network 192.0.2.0/24. docs/libvirt.md says what it needs.
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: virt
spec:
  kubernetesVersion: v1.34.3
  infrastructure:
    libvirt:
      hosts:
        - {name: kvm-1, uri: "qemu:///system", switch: br0}

  controlPlane:
    replicas: 1
    machines:
      template: {image: debian-13.qcow2, cpus: 2, memory: 4Gi, systemDisk: {size: 20Gi}}
      slots:
        - hostname: cp-1
          nics: [{address: 192.0.2.21, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.1]}]

  pools:
    - name: workers
      replicas: 2
      machines:
        template:
          image: debian-13.qcow2
          cpus: 2
          memory: 4Gi
          systemDisk: {size: 20Gi}
          disks: [{mountPath: /var/lib/containerd, format: ext4, size: 40Gi}]
        slots:
          - hostname: w-1
            nics: [{address: 192.0.2.31, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.1]}]
            persistentDisks: [{mountPath: /srv/data, format: ext4, size: 100Gi}]
          - hostname: w-2
            nics: [{address: 192.0.2.32, prefixLength: 24, gateway: 192.0.2.1, dns: [192.0.2.1]}]
