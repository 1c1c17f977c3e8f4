#!/usr/bin/env bash
# Fuzzes one parser with libFuzzer, on stable Rust. src/main.rs lists the targets.
# usage: tests/fuzz/run.sh TARGET [SECONDS] | --lint
set -euo pipefail
cd "$(dirname "$0")"
work=$(realpath --canonicalize-missing ../../target/fuzz)

if [[ ${1:?name a target} == --lint ]]; then
    cargo fmt --check
    exec cargo clippy --quiet --locked --target-dir "$work" -- -D warnings
fi

coverage=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
# Naming the machine keeps those flags from the build scripts, which have no libFuzzer.
machine=$(rustc --print host-tuple)
RUSTFLAGS=${coverage[*]} cargo build --quiet --locked --profile fuzz --features link \
    --target "$machine" --target-dir "$work"

mkdir -p "$work/corpus/$1" "$work/found"
[[ -d seeds/$1 ]] && cp "seeds/$1"/* "$work/corpus/$1"
FUZZ_TARGET=$1 exec "$work/$machine/fuzz/fuzz" "$work/corpus/$1" -max_total_time="${2:-600}" \
    -max_len=4096 -timeout=10 -malloc_limit_mb=200 -dict=words.txt -print_final_stats=1 \
    -artifact_prefix="$work/found/$1-"
