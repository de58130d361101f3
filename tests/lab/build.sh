# Builds what hosts boot from: the Debian root, Kubernetes and the registry's images.
# shellcheck shell=bash

# The first is in /usr/local/bin. Each is in /opt/kubernetes/VERSION and has its images in the registry.
read -ra KUBERNETES_VERSIONS <<<"${SLIPWAY_LAB_KUBERNETES:-1.34.3}"

build() {
  local version
  cache_fill "$(debian_entry)" build_debian
  for version in "${KUBERNETES_VERSIONS[@]}"; do
    cache_fill "$(kubernetes_entry "$version")" build_kubernetes "$version"
  done
  for version in $(etcd_versions); do
    cache_fill "$(etcd_entry "$version")" build_etcd "$version"
  done
  [[ -z ${SLIPWAY_LAB_CURRENT:-} ]] || cache_fill "$(runtime_entry)" build_runtime
  [[ -z ${SLIPWAY_LAB_ADDONS:-} ]] || cache_fill "$(addons_entry)" build_addons
  [[ -z ${SLIPWAY_LAB_NETWORK_ADDONS:-} ]] || cache_fill "$(network_addons_entry)" build_network_addons
  [[ -z ${SLIPWAY_LAB_LIBVIRT:-} ]] || libvirt_build
  cache_fill "$(images_entry)" build_images
}

etcd_versions() {
  local version
  [[ -n ${SLIPWAY_LAB_CURRENT:-} ]] || return 0
  for version in "${KUBERNETES_VERSIONS[@]}"; do etcd_version_of "$version"; done | sort -u
}

# Prints the read-only layers of a host's root, topmost first, as overlayfs takes them.
root_layers() {
  local version
  for version in "${KUBERNETES_VERSIONS[@]}"; do
    printf '%s/root:' "$(kubernetes_entry "$version")"
  done
  for version in $(etcd_versions); do
    printf '%s/root:' "$(etcd_entry "$version")"
  done
  [[ -z ${SLIPWAY_LAB_CURRENT:-} ]] || printf '%s/root:' "$(runtime_entry)"
  [[ -z ${SLIPWAY_LAB_ADDONS:-} ]] || printf '%s/root:' "$(addons_entry)"
  [[ -z ${SLIPWAY_LAB_NETWORK_ADDONS:-} ]] || printf '%s/root:' "$(network_addons_entry)"
  echo "$(debian_entry)/root"
}

images_entry() {
  { root_layers && cat "$HERE/images.py"; } | sed "s|$CACHE/||g" | cache_entry images
}

build_images() {
  local out=$1
  mkdir "$out/root"
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --mount sh -ec 'mount -t overlay -o "lowerdir=$1" overlay "$2"; shift 2; exec "$@"' - \
    "$(root_layers)" "$out/root" \
    python3 "$HERE/images.py" "$out/root" "$out/registry" "${KUBERNETES_VERSIONS[@]}" >"$out/list"
  rmdir "$out/root"
}
