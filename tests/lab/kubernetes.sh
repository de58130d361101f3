# Fetches or builds one version of Kubernetes, and CoreDNS, as a layer for the hosts' root.
# shellcheck shell=bash

KUBERNETES_URL=${SLIPWAY_LAB_KUBERNETES_URL:-https://dl.k8s.io/release}
COREDNS_URL=${SLIPWAY_LAB_COREDNS_URL:-https://github.com/coredns/coredns/releases/download}
NODE_PROGRAMS=(kubelet kubeadm kubectl)
IMAGE_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy)

kubernetes_entry() {
  cache_entry "kubernetes-$1" <"$HERE/kubernetes.sh"
}

# Takes the quickest source that has the version.
build_kubernetes() {
  local version=$1 out=$2 program
  local bin=$out/root/opt/kubernetes/$version
  mkdir -p "$bin" "$out/root/usr/local/bin"
  if conda_forge_has "kubernetes-server=$version"; then
    conda_forge_install "$bin" "kubernetes-"{server,node,client}"=$version" -- "${NODE_PROGRAMS[@]}" "${IMAGE_PROGRAMS[@]}"
  elif fetch --retry 0 --max-time 10 --output /dev/null "$KUBERNETES_URL/v$version/bin/linux/$ARCH/kubeadm.sha256" 2>/dev/null; then
    kubernetes_from_releases "$version" "$bin"
  else
    kubernetes_from_modules "$version" "$bin"
  fi
  if conda_forge_has coredns; then conda_forge_install "$bin" coredns -- coredns; else coredns_from_releases "$version" "$bin"; fi
  for program in "${NODE_PROGRAMS[@]}"; do
    ln "$bin/$program" "$out/root/usr/local/bin/"
  done
}

kubernetes_from_releases() {
  local version=$1 bin=$2 program
  for program in "${NODE_PROGRAMS[@]}" "${IMAGE_PROGRAMS[@]}"; do
    download "$KUBERNETES_URL/v$version/bin/linux/$ARCH/$program" "$bin/$program"
    chmod 755 "$bin/$program"
  done
}

kubernetes_from_modules() {
  local version=$1 bin=$2 minor=${1#1.} work=$2/module stamps='' package staged
  local programs=("${NODE_PROGRAMS[@]}" "${IMAGE_PROGRAMS[@]}")
  say "no release of Kubernetes $version can be reached, so it is built from its Go modules"
  go_module "$work" "k8s.io/kubernetes@v$version"
  # Its go.mod takes its libraries from ./staging, which a module lacks. Each is released by itself as v0.MINOR.PATCH.
  # shellcheck disable=SC2013 # A module's path has no space.
  for staged in $(sed -n 's|^\s*\(\S*\) => ./staging/.*|\1|p' "$(module_directory "k8s.io/kubernetes@v$version")/go.mod"); do
    go -C "$work" mod edit -replace "$staged=$staged@v0.$minor"
  done
  for package in k8s.io/{component-base,client-go/pkg}/version; do
    stamps+=" -X $package.gitVersion=v$version -X $package.gitMajor=1 -X $package.gitMinor=${minor%.*} -X $package.gitTreeState=clean"
  done
  go_build "$work" "$bin" "$stamps" "${programs[@]/#/k8s.io/kubernetes/cmd/}"
  rm -rf "$work"
}

coredns_from_releases() {
  local version=$1 bin=$2 coredns
  coredns=$("$bin/kubeadm" config images list --kubernetes-version "v$version" | sed -n 's/.*coredns:v//p')
  download "$COREDNS_URL/v$coredns/coredns_${coredns}_linux_$ARCH.tgz" "$bin/coredns.tgz"
  tar -xzf "$bin/coredns.tgz" --no-same-owner -C "$bin" coredns
  rm "$bin/coredns.tgz"
}
