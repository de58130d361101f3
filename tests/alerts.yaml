# For `promtool test rules`.
rule_files: [../examples/alerts.yaml]
tests:
  - name: each rule fires on its fault
    interval: 1m
    input_series:
      - {series: 'slipway_cluster_condition{cluster="prod",node="w1",outage="true",type="PodTraffic"}', values: 1x70}
      - {series: 'slipway_cluster_condition{cluster="prod",outage="true",type="Dns"}', values: 1x70}
      - {series: 'slipway_cluster_condition{cluster="prod",node="cp1",outage="false",type="EtcdSize"}', values: 1x70}
      - {series: 'slipway_cluster_phase{cluster="test",phase="Frozen"}', values: 1x70}
      - {series: slipway_controller_active, values: 0x70}
      - {series: slipway_store_damaged, values: 1x70}
      - {series: slipway_disk_free_bytes, values: 1000000x70}
      - {series: 'slipway_certificate_expiry_timestamp_seconds{certificate="broker"}', values: 86400x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="SlipwayClusterOutage"}', value: 2}
          - {labels: '{alertname="SlipwayClusterAtRisk"}', value: 1}
          - {labels: '{alertname="SlipwayClusterStuck"}', value: 1}
          - {labels: '{alertname="SlipwayNoActiveController"}', value: 1}
          - {labels: '{alertname="SlipwayStoreDamaged"}', value: 1}
          - {labels: '{alertname="SlipwayControllerDiskFilling"}', value: 1}
          - {labels: '{alertname="SlipwayCertificateExpiring"}', value: 1}
    alert_rule_test:
      - alertname: SlipwayClusterOutage
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod, node: w1, type: PodTraffic}
            exp_annotations: {summary: "PodTraffic in prod, on w1", help: "`slipway status prod` gives the cause and a remedy."}
          - exp_labels: {severity: critical, cluster: prod, type: Dns}
            exp_annotations: {summary: Dns in prod, help: "`slipway status prod` gives the cause and a remedy."}

  - name: a standby, a rollout and a moment's fault fire none
    interval: 1m
    input_series:
      - {series: 'slipway_cluster_condition{cluster="prod",node="w1",outage="true",type="NodeNotReady"}', values: 1 1 stale}
      - {series: 'slipway_cluster_phase{cluster="prod",phase="Working"}', values: 1x70}
      - {series: 'slipway_controller_active{instance="a"}', values: 1x70}
      - {series: 'slipway_controller_active{instance="b"}', values: 0x70}
      - {series: slipway_store_damaged, values: 0x70}
      - {series: slipway_disk_free_bytes, values: 50000000000x70}
      - {series: 'slipway_certificate_expiry_timestamp_seconds{certificate="broker"}', values: 30000000x70}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[70m])', eval_time: 65m, exp_samples: []}
