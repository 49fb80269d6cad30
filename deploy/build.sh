#!/bin/sh
# Builds the static binary: build.sh FILE. It honours GOOS, GOARCH and VERSION.
set -eu
[ $# = 1 ] || { echo "usage: $0 FILE" >&2; exit 2; }
root=$(dirname "$0")/..
case $1 in /*) out=$1 ;; *) out=$PWD/$1 ;; esac
stamp=github.com/muster/muster/internal/version.stamp=${VERSION:-$("$root/deploy/version.sh")}
CGO_ENABLED=0 go build -C "$root" -trimpath -ldflags "-s -w -X $stamp" -o "$out" ./cmd/muster
