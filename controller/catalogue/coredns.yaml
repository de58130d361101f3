apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: coredns}
spec:
  description: Settings for the cluster's own CoreDNS, and a check that names resolve
  namespace: kube-system
  after: [storage-class]
  values:
    # A list of servers for each domain.
    zones: {}
    # An address for each name.
    hosts: {}
    checkImage: registry.k8s.io/e2e-test-images/busybox:1.37.0-1
  requires:
    - that: ${{ values.zones | items | map('last') | select('string') | list == [] }}
      otherwise: each of zones takes a list of servers
  blocks:
    # K3s writes its Corefile anew at each start, and imports what is in coredns-custom.
    - configMap: ${{ 'coredns-custom' if cluster.distribution == 'k3s' else 'coredns' }}
      key: ${{ 'slipway.server' if cluster.distribution == 'k3s' else 'Corefile' }}
      text: |
        ${% for zone, servers in values.zones | items %}${{ zone | word }}:53 {
            errors
            cache 30
            forward . ${{ servers | map('word') | join(' ') }}
        }
        ${% endfor %}${% for name, address in values.hosts | items %}${{ name | word }}:53 {
            hosts {
                ${{ address | word }} ${{ name }}
            }
        }
        ${% endfor %}
  checks:
    - deployment: coredns
    # CoreDNS goes on with its old Corefile if the new one is wrong, so one of the new names is tried too.
    - pod:
        image: ${{ values.checkImage }}
        command:
          - sh
          - -c
          - for name; do nslookup "$name." || exit; done
          - nslookup
          - kubernetes.default.svc.${{ cluster.dnsDomain }}
          - ${{ values.hosts | first | default(none) }}
