#!/usr/bin/env bash
# usage: deploy/debian/build.sh [BINARY [FOLDER]]
# Packs a binary, or a fresh release build, into FOLDER (target by default), and prints the package's path.
set -euo pipefail
umask 022
repo=$(cd "$(dirname "$0")/../.." && pwd)
if (($# == 0)); then
    cargo build --locked --release --manifest-path "$repo/Cargo.toml" --target-dir "$repo/target"
fi
binary=${1:-$repo/target/release/gpuwfq}
folder=${2:-$repo/target}
version=$("$binary" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
share=$root/usr/share

install -D -s "$binary" "$root/usr/bin/gpuwfq"
put() { install -D -m 644 -t "$@"; }
put "$root/lib/systemd/system" "$repo"/deploy/systemd/gpuwfq-*
# A conffile, so that it outlasts the package's removal as a CDI spec does.
install -D -m 644 "$repo/deploy/systemd/tmpfiles.conf" "$root/etc/tmpfiles.d/gpuwfq.conf"
put "$share/man/man1" "$repo"/man/*.1
gzip -9n "$share"/man/man1/*
install -D -m 644 "$repo/completions/gpuwfq.bash" "$share/bash-completion/completions/gpuwfq"
put "$share/zsh/vendor-completions" "$repo/completions/_gpuwfq"
put "$share/fish/vendor_completions.d" "$repo/completions/gpuwfq.fish"
put "$share/doc/gpuwfq" "$repo/README.md"
put "$share/doc/gpuwfq/docs" "$repo"/docs/*.md
put "$share/doc/gpuwfq/policies" "$repo"/policies/*.{toml,json}
put "$share/doc/gpuwfq/examples" "$repo/deploy/systemd/crontab"
install -D -t "$share/gpuwfq/slurm" "$repo"/deploy/slurm/*.sh
{
    printf 'gpuwfq is under the licence below or /usr/share/common-licenses/Apache-2.0, at your choice.\n\n'
    cat "$repo/LICENSE-MIT"
} >"$share/doc/gpuwfq/copyright"

mkdir "$work/debian" && touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O root/usr/bin/gpuwfq 2>/dev/null)
size=$(du -sk "$root" | cut -f1)
(cd "$root" && find . -type f -printf '%P\0' | sort -z | xargs -0 md5sum) >"$work/md5sums"
put "$root/DEBIAN" "$work/md5sums"
echo /etc/tmpfiles.d/gpuwfq.conf >"$root/DEBIAN/conffiles"
install -t "$root/DEBIAN" "$repo"/deploy/debian/{postinst,prerm,postrm}
cat >"$root/DEBIAN/control" <<CONTROL
Package: gpuwfq
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-gpuwfq developers} <${DEBEMAIL:-root@localhost}>
Installed-Size: $size
Depends: ${libraries#shlibs:Depends=}
Section: admin
Priority: optional
Description: share a GPU node between training and inference
 Makes a Linux node obey one policy: network classes, MIG layouts, and
 weighted fair queuing of GPU time.
CONTROL
package=$folder/gpuwfq_${version}_$architecture.deb
mkdir -p "$folder"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >/dev/null
echo "$package"
