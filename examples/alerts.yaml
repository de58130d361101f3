# Prometheus's alert rules for Slipway. List this file under `rule_files`, and scrape the controller's /metrics.
groups:
  - name: slipway
    rules:
      - alert: SlipwayClusterOutage
        expr: max by (cluster, node, type) (slipway_cluster_condition{outage="true"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.type }} in {{ $labels.cluster }}{{ with $labels.node }}, on {{ . }}{{ end }}"
          help: "`slipway status {{ $labels.cluster }}` gives the cause and a remedy."
      - alert: SlipwayClusterAtRisk
        expr: max by (cluster, node, type) (slipway_cluster_condition{outage="false"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.type }} in {{ $labels.cluster }}{{ with $labels.node }}, on {{ . }}{{ end }}"
          help: "`slipway status {{ $labels.cluster }}` gives the cause and a remedy."
      - alert: SlipwayClusterStuck
        expr: max by (cluster, phase) (slipway_cluster_phase{phase=~"Stuck|Frozen"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} is {{ $labels.phase }}"
      # Without it, none of the rules above can fire.
      - alert: SlipwayNoActiveController
        expr: absent(slipway_controller_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller is active
      - alert: SlipwayStoreDamaged
        expr: slipway_store_damaged == 1
        labels: {severity: critical}
        annotations:
          summary: The controller's store is damaged
      - alert: SlipwayControllerDiskFilling
        expr: slipway_disk_free_bytes < 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The broker's disk has less than 1 GiB free
      - alert: SlipwayCertificateExpiring
        expr: slipway_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of the installation expires within 14 days"
