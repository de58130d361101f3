apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: slow}
spec:
  namespace: slow
  dependsOn: [widgets]
  values: {greeting: hi}
  objects:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: slow}
      spec:
        selector: {matchLabels: {app: slow}}
        template:
          metadata: {labels: {app: slow}}
          spec:
            terminationGracePeriodSeconds: 1
            containers:
              - name: main
                image: registry.k8s.io/busybox:lab
                command: [sh, -c, 'echo "$0"; sleep 3; touch /tmp/up; sleep 9999', "${{ values.greeting }}"]
                readinessProbe: {exec: {command: [test, -e, /tmp/up]}, periodSeconds: 1}
  checks:
    - deployment: slow
