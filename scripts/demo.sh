#!/usr/bin/env bash
# Starts a cluster, counts the words of the licence through HAProxy, prints the top ten and stops.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# Settings meant for another cluster must not reach this one.
unset "${!WISK_@}"

work=$(mktemp -d)
mkdir "$work/data"
cp "$ROOT/LICENSE" "$work/data/"
mkfifo "$work/ready"

say "Starting Postgres, HAProxy and two workers"
"$ROOT/target/release/wisk" up --workers 2 --port 0 --data "$work/data" --state "$work/state" --log warn >"$work/ready" &
up=$!
trap 'kill "$up" 2>/dev/null || true; wait "$up" || true; rm -rf "$work"' EXIT
read -r _ url <"$work/ready"

http() { curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }

say "Submitting wordcount.wasm to $url, to count the words of LICENSE"
job=$(http "$url/v1/jobs?arg=LICENSE&wait=300" --header 'Content-Type: application/wasm' \
  --data-binary "@$ROOT/target/wasm32-wasip1/release/wordcount.wasm") || true
if [[ $job != *'"state":"succeeded"'* || ! $job =~ \"id\":([0-9]+) ]]; then
  say "The job did not succeed: $job"
  exit 1
fi

say "The ten commonest words"
http "$url/v1/jobs/${BASH_REMATCH[1]}/result"
say "Stopping the cluster"
