# Downloads files and checks them against a SHA-256.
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
