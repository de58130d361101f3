apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: broken}
spec:
  namespace: broken
  secrets: {password: {random: 24}}
  objects:
    - {apiVersion: v1, kind: Secret, metadata: {name: broken}, stringData: {password: "${{ secrets.password }}"}}
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: broken}
      spec:
        selector: {matchLabels: {app: broken}}
        template:
          metadata: {labels: {app: broken}}
          spec:
            containers:
              - name: main
                image: registry.k8s.io/busybox:lab
                command: [sh, -c, 'echo "cannot log in with $password"; exit 3']
                envFrom: [{secretRef: {name: broken}}]
  checks:
    - deployment: broken
