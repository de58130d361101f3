apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: prometheus}
spec:
  description: Metrics of the API server, the kubelets and annotated pods, at prometheus.prometheus.svc:9090
  version: v3.13.2
  namespace: prometheus
  dependsOn: [storage-class]
  after: [metrics-server, coredns, registry]
  values:
    size: 20Gi
    retention: 15d
    # Opens it, with no login, on this port of every node.
    nodePort: 0
    insecureKubelets: false
    scrapeConfigs: []
  objects:
    - {apiVersion: v1, kind: ServiceAccount, metadata: {name: prometheus}}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: {name: slipway-prometheus}
      rules:
        - {apiGroups: [""], resources: [nodes, nodes/metrics, pods, services, endpoints], verbs: [get, list, watch]}
        - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
        - {nonResourceURLs: [/metrics], verbs: [get]}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: slipway-prometheus}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-prometheus}
      subjects: [{kind: ServiceAccount, name: prometheus, namespace: prometheus}]
    # Not a ConfigMap, since a scrape config may hold a password.
    - apiVersion: v1
      kind: Secret
      metadata: {name: prometheus}
      stringData:
        prometheus.yml: |
          global: {scrape_interval: 30s}
          scrape_configs:
            - job_name: apiserver
              scheme: https
              tls_config: {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
              authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
              kubernetes_sd_configs:
                - role: endpointslice
                  namespaces: {names: [default]}
              relabel_configs:
                - {source_labels: [__meta_kubernetes_endpointslice_name], regex: kubernetes, action: keep}
          ${% for job, path in [['kubelet', '/metrics'], ['cadvisor', '/metrics/cadvisor']] %}
            - job_name: ${{ job }}
              scheme: https
              metrics_path: ${{ path }}
              tls_config:
                ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
                insecure_skip_verify: ${{ values.insecureKubelets | json }}
              authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
              kubernetes_sd_configs: [{role: node}]
          ${% endfor %}
            - job_name: pods
              kubernetes_sd_configs: [{role: pod}]
              relabel_configs:
                - {source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_scrape], regex: "true", action: keep}
                - {source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_path], regex: (.+), target_label: __metrics_path__}
                - source_labels: [__address__, __meta_kubernetes_pod_annotation_prometheus_io_port]
                  regex: '(.+?)(?::\d+)?;(\d+)'
                  replacement: $1:$2
                  target_label: __address__
                - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
                - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
          ${% for config in values.scrapeConfigs %}
            - ${{ config | json }}
          ${% endfor %}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: prometheus}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: "${{ values.size }}"}}
    - apiVersion: v1
      kind: Service
      metadata: {name: prometheus}
      spec:
        type: ${{ 'NodePort' if values.nodePort else 'ClusterIP' }}
        selector: &labels {app.kubernetes.io/name: prometheus}
        ports: [{name: http, port: 9090, nodePort: "${{ values.nodePort or none }}"}]
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: prometheus}
      spec:
        selector: {matchLabels: *labels}
        strategy: {type: Recreate}
        template:
          metadata:
            labels: *labels
            annotations: {slipway.dev/settings: "${{ [values.insecureKubelets, values.scrapeConfigs] | digest }}"}
          spec:
            serviceAccountName: prometheus
            securityContext:
              {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534, fsGroup: 65534, seccompProfile: {type: RuntimeDefault}}
            containers:
              - name: prometheus
                image: quay.io/prometheus/prometheus:v3.13.2
                args:
                  - --config.file=/etc/prometheus/prometheus.yml
                  - --storage.tsdb.path=/prometheus
                  - --storage.tsdb.retention.time=${{ values.retention | word }}
                securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
                readinessProbe: {httpGet: {path: /-/ready, port: 9090}, periodSeconds: 3}
                volumeMounts:
                  - {name: config, mountPath: /etc/prometheus}
                  - {name: data, mountPath: /prometheus}
            volumes:
              - {name: config, secret: {secretName: prometheus}}
              - {name: data, persistentVolumeClaim: {claimName: prometheus}}
  checks:
    - deployment: prometheus
    # A kubelet has been scraped.
    - get:
        path: /api/v1/namespaces/prometheus/services/prometheus:http/proxy/api/v1/query?query=up%7Bjob%3D%22kubelet%22%7D%3D%3D1
        contains: '"job":"kubelet"'
