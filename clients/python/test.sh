#!/bin/sh
# Installs the client and the binary as a user would, and runs the tests and the committee example on them.
# It needs Go, and Debian's python3-venv and python3-pytest.
set -eu
cd "$(dirname "$0")/../.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PYTHONDONTWRITEBYTECODE=1 PATH="$work/venv/bin:$PATH"
unset PYTHONPATH

/usr/bin/python3 -m venv --system-site-packages "$work/venv"
pip install --quiet --no-index ./clients/python
GOBIN=$work/venv/bin go install ./cmd/muster

mkdir "$work/empty" "$work/tmp"
cd "$work/empty"
python3 -m pytest -q -p no:cacheprovider --basetemp "$work/pytest" "$checkout/clients/python/tests"
TMPDIR=$work/tmp python3 "$checkout/examples/committee/run.py"
if pgrep -af "$work/tmp" || find "$work/empty" "$work/tmp" -mindepth 1 | grep .; then
	echo "the example left that behind" >&2
	exit 1
fi
