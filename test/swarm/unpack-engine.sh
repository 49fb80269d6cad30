#!/bin/sh
# Unpacks Debian 13's Docker engine into a folder, and installs nothing: unpack-engine.sh FOLDER.
# It fetches the packages from the mirror that this machine uses.
set -eu
[ $# = 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$1" "$work/lists/partial" "$work/cache"
root=$(cd "$1" && pwd)
cd "$work"

codename=$(. /etc/os-release && echo "$VERSION_CODENAME")
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename" | head -n 1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
apt() {
	apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
		-o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" -o APT::Sandbox::User=root "$@"
}
apt update
apt download docker.io containerd docker-cli docker-buildx
for package in ./*.deb; do
	dpkg -x "$package" "$root"
done
