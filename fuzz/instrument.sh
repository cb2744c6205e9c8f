#!/usr/bin/env bash
# A RUSTC_WRAPPER that leaves coverage counters out of other people's crates. In wasmtime they would
# take minutes to build, slow every run, and lead the fuzzer away from wisk's own code.
command=()
for argument in "$@"; do
  case ${CARGO_PKG_NAME:-wisk}:$argument in
    wisk*) command+=("$argument") ;;
    *passes=sancov* | *sanitizer-coverage*) ;;
    *) command+=("$argument") ;;
  esac
done
exec "${command[@]}"
