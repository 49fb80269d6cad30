#!/bin/sh
# Builds the archives, the Debian packages and their checksums:
#   package.sh [FOLDER [OS/ARCH]...]
# It needs Go, tar, zip and dpkg-deb, and honours VERSION.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-$root/dist}
[ $# = 0 ] || shift
[ $# != 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
for tool in go tar zip dpkg-deb sha256sum; do
	command -v $tool >/dev/null || { echo "$0: $tool is missing; install it" >&2; exit 1; }
done
VERSION=${VERSION:-$("$root/deploy/version.sh")}
export VERSION
umask 022
mkdir -p "$out"
out=$(cd "$out" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out" "$work/completions"

GOOS= GOARCH= "$root/deploy/build.sh" "$work/native"
for shell in bash zsh fish powershell; do
	"$work/native" completion $shell >"$work/completions/muster.$shell"
done

# deb ARCH BINARY
deb() {
	tree=$work/deb-$1
	put() { install -D -m "$1" "$2" "$tree/$3"; }
	put 755 "$2" usr/bin/muster
	put 644 "$root/deploy/debian/muster.service" lib/systemd/system/muster.service
	put 644 "$root/deploy/debian/muster.yml" etc/muster/muster.yml
	put 644 "$work/completions/muster.bash" usr/share/bash-completion/completions/muster
	put 644 "$work/completions/muster.zsh" usr/share/zsh/vendor-completions/_muster
	put 644 "$work/completions/muster.fish" usr/share/fish/vendor_completions.d/muster.fish
	put 644 "$root/LICENSE" usr/share/doc/muster/copyright
	cp -R "$root/README.md" "$root/docs" "$tree/usr/share/doc/muster"
	for script in postinst prerm postrm; do put 755 "$root/deploy/debian/$script" DEBIAN/$script; done
	echo /etc/muster/muster.yml >"$tree/DEBIAN/conffiles"
	# Debian's versions start with a digit, and a ~ sorts before the release.
	version=$(echo "${VERSION#v}" | sed 's/^[^0-9]/0~&/; s/-/~/; s/-/./g')
	sed "s/@VERSION@/$version/; s/@ARCH@/$1/; s/@SIZE@/$(du -sk "$tree" | cut -f1)/" "$root/deploy/debian/control" >"$tree/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$tree" "$work/out" >/dev/null
}

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=muster_${VERSION#v}_${os}_$arch
	binary=$work/$name/muster$(GOOS=$os go env GOEXE)
	GOOS=$os GOARCH=$arch "$root/deploy/build.sh" "$binary"
	cp -R "$root/README.md" "$root/LICENSE" "$root/docs" "$work/completions" "$work/$name"
	case $os in
	windows) (cd "$work" && zip -qr "out/$name.zip" "$name") ;;
	*) tar -C "$work" --owner=0 --group=0 -czf "$work/out/$name.tar.gz" "$name" ;;
	esac
	[ "$os" != linux ] || deb "$arch" "$binary"
done
(cd "$work/out" && sha256sum muster_* >SHA256SUMS && mv ./* "$out")
cat "$out/SHA256SUMS"
