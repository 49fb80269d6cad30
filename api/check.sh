#!/bin/sh
# Fails unless the library's API is the recorded one: check.sh [record].
# To record is to accept additions. An incompatible change fails either way.
set -eu
cd "$(dirname "$0")/.."
bin=$(mktemp -d)
trap 'rm -rf "$bin"' EXIT
GOBIN=$bin go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
export GOFLAGS="${GOFLAGS:-} -trimpath" # keeps this machine's paths out of the record

for pair in muster:. mustertest:./mustertest; do
	record=api/${pair%:*}.apidiff
	package=${pair#*:}
	broken=$("$bin/apidiff" -incompatible "$record" "$package")
	if [ -n "$broken" ]; then
		printf 'This breaks programs that use an earlier release:\n%s\n' "$broken" >&2
		exit 1
	fi
	if [ "${1:-}" = record ]; then
		"$bin/apidiff" -w "$record" "$package"
	fi
	added=$("$bin/apidiff" "$record" "$package")
	if [ -n "$added" ]; then
		printf '%s\nIf that is to stay for good, run api/check.sh record.\n' "$added" >&2
		exit 1
	fi
done
