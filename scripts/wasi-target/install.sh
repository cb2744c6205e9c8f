#!/usr/bin/env bash
# Adds wasm32-wasip1 to the Rust toolchain. rustup does that for nearly everyone. A machine that reaches only
# package registries builds the target from the standard library's source and Debian's wasi-libc.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

here=$ROOT/scripts/wasi-target
target=wasm32-wasip1
rustlib=$(rustc --print sysroot)/lib/rustlib
[ ! -d "$rustlib/$target/lib" ] || exit 0

say "Adding the $target target"
limit=()
! have timeout || limit=(timeout 120)
if have rustup && RUSTUP_MAX_RETRIES=0 RUSTUP_DOWNLOAD_TIMEOUT=15 "${limit[@]}" rustup target add "$target"; then
  exit 0
fi
if ! have micromamba || ! have apt-get || [ ! -w "$rustlib" ]; then
  ask_user "the $target target" "rustup target add $target"
fi

say "rustup could not fetch it; building it from source, which takes about a minute"
libc=/usr/lib/wasm32-wasi
[ -f "$libc/libc.a" ] || install_package wasi-libc wasi-libc
system_program ar binutils

work=$(mktemp -d)
# On the toolchain's own file system, so that the last step is a rename.
staged=$rustlib/$target.partial
trap 'rm -rf "$work" "$staged"' EXIT
rm -rf "$staged"
mkdir -p "$staged/lib/self-contained"

if [ ! -d "$rustlib/src/rust/library" ]; then
  version=$(rustc --version | cut -d' ' -f2)
  micromamba create --quiet --yes --prefix "$work/source" --channel conda-forge --no-deps "rust-src=$version" >&2
  cp -R "$work/source/lib/rustlib/src" "$staged/src"
  mv "$staged/src" "$rustlib/src"
fi

# Pinned, because rustup may choose another toolchain outside the checkout.
RUSTUP_TOOLCHAIN=$(rustc --print sysroot)
export RUSTUP_TOOLCHAIN
cd "$work"
cargo new --quiet --lib --vcs none empty
RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zforce-unstable-if-unmarked -Cembed-bitcode=yes" \
  cargo build --quiet --release -Zbuild-std=std,panic_abort,test --target "$target" \
  --manifest-path empty/Cargo.toml --target-dir build
find "build/$target/release/deps" \( -name '*.rlib' -o -name '*.rmeta' \) ! -name 'libempty-*' \
  -exec cp {} "$staged/lib/" \;

# The two objects need `core`, which so far exists only in the staged folder.
mkdir -p sysroot/lib/rustlib
ln -s "$staged" "sysroot/lib/rustlib/$target"
object() { rustc -O --edition 2024 --sysroot sysroot --crate-type lib --emit obj --target "$target" "$here/$1" -o "$2"; }
cp "$libc/libc.a" "$libc/crt1-reactor.o" "$staged/lib/self-contained/"
object start.rs "$staged/lib/self-contained/crt1-command.o"
object no_threads.rs no_threads.o
ar q "$staged/lib/self-contained/libc.a" no_threads.o

rm -rf "${rustlib:?}/$target"
mv "$staged" "$rustlib/$target"
say "Added $target"
