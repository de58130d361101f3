# Keeps what the lab builds outside the checkout, one directory for each recipe.
# shellcheck shell=bash

# Prints the directory for NAME as made by the recipe on standard input. Comments are not part of a recipe.
cache_entry() {
  local name=$1 hash
  hash=$(grep -v '^ *#' | sha256sum)
  echo "$CACHE/$name-$ARCH-${hash:0:12}"
}

# Makes ENTRY with `BUILDER ARGUMENT... DIRECTORY` unless it exists. Only a finished build gets the name.
cache_fill() {
  local entry=$1 started=$SECONDS
  shift
  [[ ! -d $entry ]] || return 0
  mkdir -p "$CACHE"
  (
    flock 9
    [[ ! -d $entry ]] || exit 0
    say "building $entry"
    rm -rf --one-file-system "$entry.partial"
    mkdir "$entry.partial"
    "$@" "$entry.partial" </dev/null >&2
    # An entry holds setuid programs that get no security updates.
    chmod 700 "$entry.partial"
    sync --file-system "$entry.partial"
    mv -T "$entry.partial" "$entry"
    say "built in $((SECONDS - started)) s"
  ) 9<"$CACHE"
}

# Removes only what is named like an entry, since the user chooses the directory.
cache_remove() {
  [[ -d $CACHE ]] || return 0
  (
    flock 9
    rm -rf --one-file-system "$CACHE"/{addons,cloud-image,debian,etcd,images,kubernetes,libvirt,runtime,vm}*-"$ARCH"-????????????{,.partial}
  ) 9<"$CACHE"
  rmdir --ignore-fail-on-non-empty "$CACHE"
}
