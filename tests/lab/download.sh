# Downloads files, which it checks against a SHA-256, and programs of conda-forge.
# shellcheck shell=bash

fetch() {
  curl --fail --silent --show-error --location --retry 3 "$@"
}

# Without SHA256, the file is checked against the one published at URL.sha256.
download() {
  local url=$1 file=$2 expected=${3:-} actual
  [[ -n $expected ]] || expected=$(fetch "$url.sha256") || die "cannot download $url.sha256"
  fetch --output "$file" "$url" || die "cannot download $url"
  actual=$(sha256sum <"$file")
  [[ ${actual:0:64} == "${expected:0:64}" ]] || die "$url has SHA-256 ${actual:0:64}, not ${expected:0:64}"
}

conda_forge_has() {
  [[ $ARCH == amd64 ]] && command -v micromamba >/dev/null &&
    [[ $(micromamba search --json --override-channels --channel conda-forge "$1" 2>/dev/null) == *'"version"'* ]]
}

# usage: conda_forge_install DIRECTORY PACKAGE... -- PROGRAM...
conda_forge_install() {
  local bin=$1 prefix=$1/conda packages=()
  shift
  while [[ $1 != -- ]]; do packages+=("$1") && shift; done
  shift
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >/dev/null
  install "${@/#/$prefix/bin/}" "$bin/"
  rm -rf "$prefix"
}
