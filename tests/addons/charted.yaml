apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: charted}
spec:
  namespace: charted
  values: {pause: 0, text: plain}
  chart:
    repository: https://charts.example
    name: charted
    version: 1.0.0
    values: {pause: "${{ values.pause }}", text: "${{ values.text }}"}
  checks:
    - deployment: charted
