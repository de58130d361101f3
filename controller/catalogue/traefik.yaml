apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: traefik}
spec:
  description: Ingress and Gateway API, behind a Service on ports 80 and 443
  version: v3.7.9
  namespace: traefik
  dependsOn: [gateway-api]
  after: [load-balancer]
  values:
    replicas: 2
    # Or NodePort, where nothing gives out addresses.
    serviceType: LoadBalancer
    # Whether it takes an Ingress that is made with no class.
    isDefaultClass: true
  objects:
    - apiVersion: v1
      kind: ServiceAccount
      metadata: {name: traefik}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: {name: "slipway:traefik"}
      rules:
        - {apiGroups: [""], resources: [configmaps, namespaces, nodes, secrets, services], verbs: &read [get, list, watch]}
        - {apiGroups: [""], resources: [pods], verbs: [get]}
        - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: *read}
        - {apiGroups: [networking.k8s.io], resources: [ingresses, ingressclasses], verbs: *read}
        - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [update]}
        - apiGroups: [gateway.networking.k8s.io]
          resources: [backendtlspolicies, gatewayclasses, gateways, grpcroutes, httproutes, referencegrants, tlsroutes]
          verbs: *read
        - apiGroups: [gateway.networking.k8s.io]
          resources:
            [backendtlspolicies/status, gatewayclasses/status, gateways/status, grpcroutes/status, httproutes/status, tlsroutes/status]
          verbs: [update]
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: "slipway:traefik"}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:traefik"}
      subjects: [{kind: ServiceAccount, name: traefik, namespace: traefik}]
    - apiVersion: networking.k8s.io/v1
      kind: IngressClass
      metadata:
        name: traefik
        annotations: {ingressclass.kubernetes.io/is-default-class: "${{ values.isDefaultClass | json }}"}
      spec: {controller: traefik.io/ingress-controller}
    - apiVersion: gateway.networking.k8s.io/v1
      kind: GatewayClass
      metadata: {name: traefik}
      spec: {controllerName: traefik.io/gateway-controller}
    - apiVersion: gateway.networking.k8s.io/v1
      kind: Gateway
      metadata: {name: traefik}
      spec:
        gatewayClassName: traefik
        listeners: [{name: web, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}]
    - apiVersion: v1
      kind: Service
      metadata: {name: traefik}
      spec:
        type: ${{ values.serviceType }}
        selector: &labels {app.kubernetes.io/name: traefik}
        ports: [{name: web, port: 80}, {name: websecure, port: 443}]
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: traefik}
      spec:
        replicas: ${{ values.replicas }}
        selector: {matchLabels: *labels}
        template:
          metadata: {labels: *labels}
          spec:
            serviceAccountName: traefik
            securityContext:
              runAsNonRoot: true
              runAsUser: 65534
              runAsGroup: 65534
              seccompProfile: {type: RuntimeDefault}
              # A Gateway's listener must name the port that Traefik listens on, and people write 80 and 443.
              sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "80"}]
            topologySpreadConstraints:
              - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: *labels}}
            containers:
              - name: traefik
                image: docker.io/library/traefik:v3.7.9
                args:
                  - --entrypoints.web.address=:80
                  - --entrypoints.websecure.address=:443
                  - --entrypoints.websecure.http.tls=true
                  - --entrypoints.web.asdefault=true
                  - --entrypoints.websecure.asdefault=true
                  - --entrypoints.traefik.address=:8080
                  - --ping=true
                  - --providers.kubernetesingress=true
                  - --providers.kubernetesingress.ingressendpoint.publishedservice=traefik/traefik
                  - --providers.kubernetesgateway=true
                  - --providers.kubernetesgateway.statusaddress.service.namespace=traefik
                  - --providers.kubernetesgateway.statusaddress.service.name=traefik
                  - --global.checknewversion=false
                  - --global.sendanonymoususage=false
                env:
                  - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                  - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
                securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
                readinessProbe: {httpGet: {path: /ping, port: 8080}, periodSeconds: 3}
                livenessProbe: {httpGet: {path: /ping, port: 8080}, initialDelaySeconds: 30}
  checks:
    - deployment: traefik
    - get: {path: /apis/gateway.networking.k8s.io/v1/namespaces/traefik/gateways/traefik, condition: Programmed}
    # Nothing reaches it before its Service has an address.
    - get:
        path: /api/v1/namespaces/traefik/services/traefik
        contains: ${{ '"ingress":[' if values.serviceType == 'LoadBalancer' else none }}
