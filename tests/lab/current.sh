# Builds what users get by default and Debian lacks, as layers for the hosts' root: kubeadm's own etcd, and a current runtime.
# shellcheck shell=bash

CONTAINERD_VERSION=2.3.7
RUNC_VERSION=1.4.1
CNI_PLUGINS_VERSIONS=(1.7.1 1.9.1)

etcd_version_of() {
  "$(kubernetes_entry "$1")/root/usr/local/bin/kubeadm" config images list --kubernetes-version "v$1" | sed -n 's|.*/etcd:\(.*\)-.*|\1|p'
}

etcd_entry() {
  declare -f build_etcd | cache_entry "etcd-$1"
}

build_etcd() {
  local version=$1 out=$2 modules=(go.etcd.io/etcd/{server,etcdctl,etcdutl}/v3)
  local bin=$out/root/opt/etcd/$version
  go_module "$out/module" "${modules[@]/%/@v$version}"
  go_build "$out/module" "$bin" '' "${modules[@]}"
  mv "$bin/server" "$bin/etcd"
  rm -rf "$out/module"
}

runtime_entry() {
  declare -f build_runtime | cat - <(declare -p {CONTAINERD,RUNC}_VERSION CNI_PLUGINS_VERSIONS) | cache_entry runtime
}

build_runtime() {
  local version out=$1 opt=$1/root/opt/runtime containerd=github.com/containerd/containerd/v2 plugins=github.com/containernetworking/plugins
  go_module "$out/containerd" "$containerd@v$CONTAINERD_VERSION"
  go_build "$out/containerd" "$opt/containerd/$CONTAINERD_VERSION/bin" "-X $containerd/version.Version=v$CONTAINERD_VERSION" \
    -tags no_btrfs,no_devmapper,no_zfs "$containerd"/cmd/{containerd,containerd-shim-runc-v2,ctr}
  rm -rf "$out/containerd"
  for version in "${CNI_PLUGINS_VERSIONS[@]}"; do
    go_module "$out/plugins" "$plugins@v$version"
    go_build "$out/plugins" "$opt/cni/$version" "-X $plugins/pkg/utils/buildversion.BuildVersion=v$version" \
      "$plugins"/plugins/{main/bridge,main/loopback,ipam/host-local,meta/portmap}
    rm -rf "$out/plugins"
  done
  mkdir -p "$opt/runc/$RUNC_VERSION"
  conda_forge_install "$opt/runc/$RUNC_VERSION" "runc=$RUNC_VERSION" -- runc
}
