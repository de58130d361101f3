apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: object-storage}
spec:
  description: S3 at s3.object-storage.svc:8333, from one SeaweedFS server; its keys are in the Secret s3
  version: "4.44"
  namespace: object-storage
  dependsOn: [storage-class]
  after: [kubevirt, cloudnative-pg, prometheus]
  values:
    size: 50Gi
  secrets:
    accessKey: {random: 20}
    secretKey: {random: 40}
  objects:
    - apiVersion: v1
      kind: Secret
      metadata: {name: s3}
      stringData:
        AWS_ACCESS_KEY_ID: ${{ secrets.accessKey }}
        AWS_SECRET_ACCESS_KEY: ${{ secrets.secretKey }}
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: door}
      data:
        haproxy.cfg: |
          global
            maxconn 400
          listen s3
            bind ${{ ':::8333 v4v6' if cluster.podCIDRs.v6 else ':8333' }}
            timeout connect 5s
            timeout client 10m
            timeout server 10m
            server s3 127.0.0.1:8334
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: seaweedfs}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: "${{ values.size }}"}}
    - apiVersion: v1
      kind: Service
      metadata: {name: s3}
      spec:
        selector: &labels {app.kubernetes.io/name: seaweedfs}
        ports: [{name: http, port: 8333}]
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: seaweedfs}
      spec:
        selector: {matchLabels: *labels}
        strategy: {type: Recreate}
        template:
          metadata:
            labels: *labels
            annotations: {slipway.dev/keys: "${{ secrets | digest }}"}
          spec:
            automountServiceAccountToken: false
            enableServiceLinks: false
            securityContext:
              {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
            containers:
              - name: seaweedfs
                image: docker.io/chrislusf/seaweedfs:4.44
                workingDir: /data
                # Only its S3 port asks for a key, and that cannot be opened without the gRPC port beside it.
                # So all of it listens on loopback, and HAProxy opens the one port.
                command:
                  - weed
                  - server
                  - -dir=/data
                  - -ip=127.0.0.1
                  - -volume.max=0
                  - -master.volumeSizeLimitMB=1024
                  - -master.telemetry=false
                  - -s3
                  - -s3.port=8334
                envFrom: [{secretRef: {name: s3}}]
                securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
                volumeMounts: [{name: data, mountPath: /data}]
              - name: door
                image: docker.io/library/haproxy:3.0.11
                command: [haproxy, -db, -f, /etc/door/haproxy.cfg]
                securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
                readinessProbe: {httpGet: {path: /healthz, port: 8333}, periodSeconds: 3}
                volumeMounts: [{name: door, mountPath: /etc/door}]
            volumes:
              - {name: door, configMap: {name: door}}
              - {name: data, persistentVolumeClaim: {claimName: seaweedfs}}
  checks:
    - deployment: seaweedfs
    - get: {path: "/api/v1/namespaces/object-storage/services/s3:http/proxy/healthz"}
