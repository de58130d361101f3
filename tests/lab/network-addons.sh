# Builds the programs and manifests of the add-ons for policy, load balancers and ingress, as a layer for the hosts' root.
# shellcheck shell=bash

# k3s's release of kube-router, which Go's module proxy serves whole.
KUBE_ROUTER=github.com/k3s-io/kube-router/v2@v2.11.1-k3s1
METALLB_VERSION=v0.16.2
GATEWAY_API_VERSION=v1.5.1
TRAEFIK_VERSION=3.7.1

network_addons_entry() {
  cache_entry addons-network <"$HERE/network-addons.sh"
}

build_network_addons() {
  local out=$1 bin=$1/root/opt/addons/network www=$1/root/opt/addons/www metallb
  hash go micromamba || die "the add-ons' programs need go and micromamba"
  mkdir -p "$bin" "$out/root/usr/lib"
  CGO_ENABLED=0 go build -C "$(module_directory "$KUBE_ROUTER")" -o "$bin/" ./cmd/kube-router
  metallb=$(module_directory "go.universe.tf/metallb@$METALLB_VERSION")
  CGO_ENABLED=0 GOTOOLCHAIN=local go build -C "$metallb" -o "$bin/" ./controller ./speaker
  micromamba create --yes --quiet --prefix "$out/conda" --override-channels --channel conda-forge "traefik=$TRAEFIK_VERSION" >/dev/null
  install "$out/conda/bin/traefik" "$bin/"
  rm -rf "$out/conda"
  debian_keyring "$out"
  unshare --mount mmdebstrap --quiet --mode=root --variant=extract --include=ipset \
    trixie "$out/debian" "deb [signed-by=$out/keyring.gpg] $DEBIAN_MIRROR trixie main"
  install "$out/debian/usr/sbin/ipset" "$bin/"
  install "$out"/debian/usr/lib/*/libipset.so.?? "$out/root/usr/lib/"
  rm -rf --one-file-system "$out/debian"

  install -D -m 644 -t "$www/metallb/metallb/$METALLB_VERSION/config/manifests" "$metallb/config/manifests/metallb-native.yaml"
  install -D -m 644 -t "$www/kubernetes-sigs/gateway-api/$GATEWAY_API_VERSION/config/crd/standard" \
    "$(module_directory "sigs.k8s.io/gateway-api@$GATEWAY_API_VERSION")"/config/crd/standard/*
}
