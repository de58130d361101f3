# Builds the programs and manifests of the catalogue's add-ons that the lab can run, as a layer for the hosts' root.
# shellcheck shell=bash

METRICS_SERVER_VERSION=v0.8.1
LOCAL_PATH_VERSION=v0.0.37
SEAWEEDFS_VERSION=4.18

addons_entry() {
  cache_entry addons <"$HERE/addons.sh"
}

build_addons() {
  local out=$1 bin=$1/root/opt/addons/bin www=$1/root/opt/addons/www kubectl
  local metrics=sigs.k8s.io/metrics-server local_path=github.com/rancher/local-path-provisioner
  hash go micromamba || die "the add-ons' programs need go and micromamba"
  kubectl=$(kubernetes_entry "${KUBERNETES_VERSIONS[0]}")/root/usr/local/bin/kubectl
  mkdir -p "$bin"
  CGO_ENABLED=0 GOBIN=$bin go install "$metrics/cmd/metrics-server@$METRICS_SERVER_VERSION"
  CGO_ENABLED=0 GOBIN=$bin go install "$local_path@$LOCAL_PATH_VERSION"
  micromamba create --yes --quiet --prefix "$out/conda" --override-channels --channel conda-forge "seaweedfs=$SEAWEEDFS_VERSION" >/dev/null
  install "$out/conda/bin/weed" "$bin/"
  rm -rf "$out/conda"
  debian_keyring "$out"
  unshare --mount mmdebstrap --quiet --mode=root --variant=extract --include=prometheus \
    trixie "$out/debian" "deb [signed-by=$out/keyring.gpg] $DEBIAN_MIRROR trixie main"
  install "$out/debian/usr/bin/prometheus" "$bin/"
  rm -rf --one-file-system "$out/debian"
  install "$(debian_entry)/root/usr/bin/docker-registry" "$bin/registry"

  # The first is made as its makers make it for a release.
  "$kubectl" kustomize "$(module_directory "$metrics@$METRICS_SERVER_VERSION")/manifests/overlays/release" 2>/dev/null |
    install -D -m 644 /dev/stdin "$www/kubernetes-sigs/metrics-server/releases/download/$METRICS_SERVER_VERSION/components.yaml"
  install -D -m 644 -t "$www/rancher/local-path-provisioner/$LOCAL_PATH_VERSION/deploy" \
    "$(module_directory "$local_path@$LOCAL_PATH_VERSION")/deploy/local-path-storage.yaml"
}
