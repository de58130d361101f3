# A custom resource that stands before its CRD, and a claim that Kubernetes would delete with its StatefulSet.
apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: widgets}
spec:
  namespace: widgets
  manifests: [{fromFile: widgets-objects.yaml}]
  checks:
    - get: {path: /apis/example.org/v1/widgets/first}
