#!/bin/sh
# Prints the version of this checkout: its tag, or else one like the go command's.
set -eu
cd "$(dirname "$0")/.."
if ! git rev-parse --verify --quiet HEAD >/dev/null 2>&1; then
	echo devel
	exit
fi
version=$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null) ||
	version=$(TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h)
git diff --quiet HEAD || version=$version+dirty
echo "$version"
