#!/usr/bin/env bash
# A RUSTC_WORKSPACE_WRAPPER that adds libFuzzer's coverage counters to wisk's own crates. Other crates
# are reused from the ordinary build. Counters in them would lead the fuzzer away from wisk's code.
if [[ ${CARGO_CRATE_NAME:-build_script} == build_script* ]]; then exec "$@"; fi
exec "$@" -C opt-level=2 -C debug-assertions -C overflow-checks -C passes=sancov-module \
  -C llvm-args=-sanitizer-coverage-level=4 \
  -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
  -C llvm-args=-sanitizer-coverage-pc-table \
  -C llvm-args=-sanitizer-coverage-trace-compares
