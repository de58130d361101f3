apiVersion: slipway.dev/v1
kind: Addon
metadata: {name: gateway-api}
spec:
  description: The kinds of the Gateway API's standard channel
  version: v1.5.1
  namespace: kube-system
  manifests:
    - url: https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_backendtlspolicies.yaml
      sha256: 9b8818172153d72f9c84032db0be0a4a657277d13f5bbc22226ad9481ff57971
    - url: https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_gatewayclasses.yaml
      sha256: 234ad4b2757ee1b3596a4187bb98df071c5bbdd9e1806f692f2dbf8387e6bef4
    - url: https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_gateways.yaml
      sha256: 7416e8300eb4d8c0a71a23445609075bbacbe8bc80104584b019cfe1ebe77c31
    - url: https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_grpcroutes.yaml
      sha256: 979f4125d44d3df24659ba00d1d04ff8e76c45423193e8aae82dd5810d7827df
    - url: https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_httproutes.yaml
      sha256: 682203b109baecb18d38073a578f7bc2c17d22fe9b0c27bf030850abe014c370
    - url: https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_listenersets.yaml
      sha256: 9221468d19fdfbb0026113b1ef64abac64f27607975aff2410361b8b38f0e0bb
    - url: https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_referencegrants.yaml
      sha256: a8902c486eed0b7339f5bb8a476ccaba0918eb038048402bdc01cbb69b0fbb51
    - url: https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_tlsroutes.yaml
      sha256: 818e4827c469a40e2527a2851591e656782c50fea8dd44812c900d219da09345
  presentIf:
    - &served
      get: {path: /apis/gateway.networking.k8s.io/v1, contains: '"gateways"'}
  checks:
    - *served
