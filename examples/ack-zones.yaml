# One more zone for an ACK cluster that is registered as `shop`. See docs/drivers.md. The IDs and ranges are examples.
apiVersion: slipway.dev/v1
kind: ACKZones
metadata:
  name: shop
spec:
  clusterID: c0123456789abcdef0123456789abcdef
  alibaba:
    accessKeyID: {fromEnv: ALIBABA_CLOUD_ACCESS_KEY_ID}
    accessKeySecret: {fromEnv: ALIBABA_CLOUD_ACCESS_KEY_SECRET}
    region: cn-hangzhou
    vpcID: vpc-bp1a2b3c
  canary: {echoURL: "http://echo.example.org/"}

  # Only those that Slipway adds.
  zones:
    - {name: cn-hangzhou-k, nodeCIDR: 10.20.48.0/20, podCIDR: 10.20.144.0/20}
  # Each keeps the zones that it has.
  pools:
    - {name: workers, zones: [cn-hangzhou-k]}
