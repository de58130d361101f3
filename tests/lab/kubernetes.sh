# Fetches one version of Kubernetes, and CoreDNS, as a layer for the hosts' root.
# shellcheck shell=bash

KUBERNETES_URL=${SLIPWAY_LAB_KUBERNETES_URL:-https://dl.k8s.io/release}
COREDNS_URL=${SLIPWAY_LAB_COREDNS_URL:-https://github.com/coredns/coredns/releases/download}
NODE_PROGRAMS=(kubelet kubeadm kubectl)
IMAGE_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy)

kubernetes_entry() {
  cache_entry "kubernetes-$1" <"$HERE/kubernetes.sh"
}

build_kubernetes() {
  local version=$1 out=$2 program
  local bin=$out/root/opt/kubernetes/$version
  mkdir -p "$bin" "$out/root/usr/local/bin"
  if [[ $ARCH == amd64 ]] && command -v micromamba >/dev/null; then
    kubernetes_from_conda_forge "$version" "$bin" "$out/conda"
  else
    kubernetes_from_releases "$version" "$bin"
  fi
  for program in "${NODE_PROGRAMS[@]}"; do
    ln "$bin/$program" "$out/root/usr/local/bin/"
  done
}

kubernetes_from_conda_forge() {
  local version=$1 bin=$2 prefix=$3 program
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    kubernetes-{server,node,client}="$version" coredns >/dev/null
  for program in "${NODE_PROGRAMS[@]}" "${IMAGE_PROGRAMS[@]}" coredns; do
    install "$prefix/bin/$program" "$bin/"
  done
  rm -rf "$prefix"
}

kubernetes_from_releases() {
  local version=$1 bin=$2 program coredns
  for program in "${NODE_PROGRAMS[@]}" "${IMAGE_PROGRAMS[@]}"; do
    download "$KUBERNETES_URL/v$version/bin/linux/$ARCH/$program" "$bin/$program"
    chmod 755 "$bin/$program"
  done
  coredns=$("$bin/kubeadm" config images list --kubernetes-version "v$version" | sed -n 's/.*coredns:v//p')
  download "$COREDNS_URL/v$coredns/coredns_${coredns}_linux_$ARCH.tgz" "$bin/coredns.tgz"
  tar -xzf "$bin/coredns.tgz" --no-same-owner -C "$bin" coredns
  rm "$bin/coredns.tgz"
}
