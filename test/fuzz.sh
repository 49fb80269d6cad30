#!/bin/sh
# Runs each fuzz target in turn: fuzz.sh [TIME FOR EACH].
set -eu
cd "$(dirname "$0")/.."
grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ target; do
	echo "== $(dirname "$file") $target"
	go test "$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzztime "${1:-2m}" -fuzzminimizetime 5s
done
