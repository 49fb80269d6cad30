#!/bin/sh
# Builds the image from this checkout, with Go and Docker and no registry: image.sh TAG.
set -eu
[ $# = 1 ] || { echo "usage: $0 TAG" >&2; exit 2; }
here=$(dirname "$0")
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
mkdir -p "$context/out/data"
GOOS=linux "$here/build.sh" "$context/out/muster"
chmod 755 "$context/out/muster" "$context/out/data"
sed -n '/^FROM scratch/,$p' "$here/Dockerfile" | sed 's/--from=build //' >"$context/Dockerfile"
docker build --quiet --tag "$1" "$context"
