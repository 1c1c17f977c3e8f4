# shellcheck shell=bash
# Sourced by the test scripts: where the repository and the downloaded tools live.
repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${GPUWFQ_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpuwfq}
export GPUWFQ_TEST_CACHE=$cache
export PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin
mkdir -p "$cache"

say() { printf '== %s\n' "$*" >&2; }
die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Stages run side by side, and apt fails if another holds its lock, so they take turns.
apt_update() {
    flock "$cache/apt.lock" apt-get update -qq
}

# Installs the Debian packages among its arguments that are missing.
apt_install() {
    local missing=() package
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    apt_update
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

cd "$repo" || exit
