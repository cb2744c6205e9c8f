#!/usr/bin/env bash
# Starts a cluster, counts the words of the licence through HAProxy, prints the top ten and stops.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/cluster.sh
source "$ROOT/scripts/cluster.sh"

work=$(mktemp -d)
trap 'stop_cluster; rm -rf "$work"' EXIT
mkdir "$work/data"
cp "$ROOT/LICENSE" "$work/data/"

say "Starting Postgres, HAProxy and two workers"
start_cluster "$ROOT/target/release/wisk" --data "$work/data" --state "$work/state"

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
