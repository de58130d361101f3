apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: network-policy}
spec:
  description: NetworkPolicy on the default pod network (kube-router's firewall)
  version: v2.11.1
  namespace: kube-system
  values:
    image: docker.io/cloudnativelabs/kube-router:v2.11.1
    # That of the API server's --service-node-port-range.
    nodePorts: 30000-32767
  requires:
    - that: ${{ cluster.wantsPolicy }}
      otherwise: it is for Slipway's own pod network, with `network.policy` not false
  presentIf:
    - daemonSet: kube-router
  objects:
    - apiVersion: v1
      kind: ServiceAccount
      metadata: {name: network-policy}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: {name: "slipway:network-policy"}
      rules:
        - {apiGroups: [""], resources: [namespaces, nodes, pods, services], verbs: [get, list, watch]}
        - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
        - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch]}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: "slipway:network-policy"}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slipway:network-policy"}
      subjects: [{kind: ServiceAccount, name: network-policy, namespace: kube-system}]
    - apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: network-policy}
      spec:
        selector: {matchLabels: &labels {app.kubernetes.io/name: network-policy}}
        # Its rules stay in the kernel while it restarts.
        updateStrategy: {rollingUpdate: {maxUnavailable: 20%}}
        template:
          metadata: {labels: *labels}
          spec:
            serviceAccountName: network-policy
            priorityClassName: system-node-critical
            hostNetwork: true
            tolerations: [{operator: Exists}]
            containers:
              - name: kube-router
                image: ${{ values.image }}
                args:
                  - --run-firewall=true
                  - --run-router=false
                  - --run-service-proxy=false
                  - --enable-cni=false
                  - --enable-ipv4=${{ (cluster.podCIDRs.v4 is not none) | json }}
                  - --enable-ipv6=${{ (cluster.podCIDRs.v6 is not none) | json }}
                  - --service-cluster-ip-range=${{ [cluster.serviceCIDRs.v4, cluster.serviceCIDRs.v6] | select | join(',') }}
                  - --service-node-port-range=${{ values.nodePorts | split('-') | map('int') | join('-') }}
                  - --health-addr=127.0.0.1
                env:
                  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
                securityContext: {privileged: true}
                resources: {requests: {cpu: 10m, memory: 32Mi}}
                readinessProbe: {httpGet: &health {host: 127.0.0.1, port: 20244, path: /healthz}, periodSeconds: 3}
                livenessProbe: {httpGet: *health, initialDelaySeconds: 60, failureThreshold: 6}
                volumeMounts:
                  - {name: lock, mountPath: /run/xtables.lock}
                  - {name: modules, mountPath: /lib/modules, readOnly: true}
                  - {name: mark, mountPath: /run/slipway-network-policy, readOnly: true}
            volumes:
              - {name: lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
              - {name: modules, hostPath: {path: /lib/modules}}
              # It tells the agent that kube-router's rules on this node are this add-on's, to take away when it has gone.
              - {name: mark, hostPath: {path: /run/slipway-network-policy, type: DirectoryOrCreate}}
  checks:
    - daemonSet: network-policy
