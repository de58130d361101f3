# Builds programs from their Go modules.
# shellcheck shell=bash

module_directory() {
  go mod download -json "$1" | sed -n 's/.*"Dir": "\(.*\)",/\1/p'
}

# Makes DIRECTORY an empty module that requires each MODULE@VERSION. `go install` refuses a module that has `replace` lines.
go_module() {
  local work=$1
  shift
  hash go || die "go is needed to build $1"
  mkdir -p "$work"
  go -C "$work" mod init lab 2>/dev/null
  go -C "$work" mod edit "${@/#/-require=}"
}

# usage: go_build MODULE_DIRECTORY OUTPUT LINKER_FLAGS ARGUMENT...
# Inlining and debug information are left out, and the compiler may hold more memory, since the build is what takes long.
go_build() {
  CGO_ENABLED=0 GOGC=400 go -C "$1" build -mod=mod -gcflags 'all=-l -dwarf=false' -ldflags "-s -w $3" -o "$2/" "${@:4}"
}
