apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: registry}
spec:
  description: A container registry at registry.registry.svc:5000, with no TLS and no login
  version: 3.1.1
  namespace: registry
  dependsOn: [storage-class]
  values:
    size: 20Gi
  objects:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: registry}
      data:
        config.yml: |
          version: 0.1
          http: {addr: ":5000"}
          storage:
            filesystem: {rootdirectory: /var/lib/registry}
            delete: {enabled: true}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: registry}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: "${{ values.size }}"}}
    - apiVersion: v1
      kind: Service
      metadata: {name: registry}
      spec:
        selector: &labels {app.kubernetes.io/name: registry}
        ports: [{name: http, port: 5000}]
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: registry}
      spec:
        selector: {matchLabels: *labels}
        strategy: {type: Recreate}
        template:
          metadata: {labels: *labels}
          spec:
            automountServiceAccountToken: false
            # The Service would give variables named REGISTRY_*, which the program takes for settings.
            enableServiceLinks: false
            securityContext:
              {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534, fsGroup: 65534, seccompProfile: {type: RuntimeDefault}}
            containers:
              - name: registry
                image: docker.io/library/registry:3.1.1
                command: [registry, serve, /etc/registry/config.yml]
                securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
                readinessProbe: {httpGet: {path: /v2/, port: 5000}, periodSeconds: 3}
                volumeMounts:
                  - {name: config, mountPath: /etc/registry}
                  - {name: data, mountPath: /var/lib/registry}
            volumes:
              - {name: config, configMap: {name: registry}}
              - {name: data, persistentVolumeClaim: {claimName: registry}}
  checks:
    - deployment: registry
    - get: {path: "/api/v1/namespaces/registry/services/registry:http/proxy/v2/_catalog", contains: repositories}
