#!/usr/bin/env bash
# Checks what docs/crates.md says of popular crates: which run in a sandbox, and why others do not build.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$ROOT/tests/crates"
cargo build --locked --target wasm32-wasip1
"$ROOT/target/release/wisk" run "$ROOT/target/crates/wasm32-wasip1/debug/popular-crates.wasm"

# refused CRATE TEXT: with no C compiler for wasm, the crate's build fails and prints the text.
refused() {
  local output
  if output=$(CC_wasm32_wasip1=no-such-compiler cargo build --locked --target wasm32-wasip1 --features "$1" 2>&1); then
    say "$1 builds now" && exit 1
  fi
  [[ $output == *"$2"* ]] || { say "Expected $2 from $1, and got: $output" && exit 1; }
  say "$1 does not build: $2"
}

refused ring no-such-compiler
refused rusqlite no-such-compiler
refused zstd no-such-compiler
refused openssl "Could not find"
refused tokio "are supported on wasm"
