#!/usr/bin/env bash
# Installs the last commit in both ways, from a git URL and from packages, deletes the sources, and
# then does with each install what a new user would.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/cluster.sh
source "$ROOT/scripts/cluster.sh"

# Shared by all the builds, and kept, so that dependencies are compiled once.
export CARGO_TARGET_DIR=$ROOT/target/test-install

# This tests what is packaged, not its speed. Only the compiler of modules is too slow unoptimised.
quick=(--config profile.release.opt-level=0)
for crate in cranelift-codegen regalloc2 wasmparser; do
  quick+=(--config "profile.release.package.$crate.opt-level=1")
done

work=$(mktemp -d)
trap 'stop_cluster; rm -rf "$work"' EXIT
# Cargo names its own copies of a repository after it, so the name is one that nothing else has.
checkout=$work/wisk-${work##*.}

install_from_git() {
  cargo install "${quick[@]}" --locked --root "$work/git" --git "file://$checkout" wisk
  rm -rf "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${checkout##*/}"-*
}

install_from_packages() (
  cd "$checkout"
  cargo package --locked --no-verify --package=wisk{,-abi,-data,-engine,-service,-sdk} --target-dir "$work/packed"
  mkdir "$work/packages"
  cd "$work/packages"
  rm -rf "$checkout"
  for package in "$work"/packed/package/*.crate; do tar -xzf "$package"; done
  # The unpacked libraries stand in for a registry that has them.
  patches=()
  for library in abi data engine service; do
    patches+=(--config "patch.crates-io.wisk-$library.path='$(echo "$PWD/wisk-$library"-*)'")
  done
  cd wisk-[0-9]*
  cargo update "${patches[@]}" --workspace
  cargo install "${quick[@]}" "${patches[@]}" --locked --root "$work/packaged" --path .
)

# expect WHAT TEXT COMMAND...: the command succeeds and prints the text.
expect() {
  local output
  say "$1"
  output=$("${@:3}")
  [[ $output == *"$2"* ]] || { say "Expected $2, and got: $output" && exit 1; }
}

try_as_a_new_user() {
  local wisk=$1/bin/wisk commonest='["the",13]'
  export WISK_CACHE_DIR=$1/cache
  "$wisk" new "$1/words"
  cd "$1/words"
  "$wisk" doctor
  expect "cargo test" "1 passed" cargo test
  expect "wisk run" "$commonest" "$wisk" run .
  start_cluster "$wisk"
  expect "wisk submit" "$commonest" "$wisk" submit --url "$url" . -- data/sample.txt
  expect "The web page" "assets/main.js" http "$url/"
  expect "Its script" "function route" http "$url/assets/main.js"
  stop_cluster
}

git clone --quiet "$ROOT" "$checkout"
say "Installing from a git URL"
install_from_git
say "Installing from packages"
install_from_packages
rm -rf "$work/packed" "$work/packages"
for install in git packaged; do
  try_as_a_new_user "$work/$install"
done
say "Both installs work"
