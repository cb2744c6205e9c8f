#!/usr/bin/env bash
# Has schemathesis try every route of /openapi.json on a cluster of its own. Arguments go to it.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/cluster.sh
source "$ROOT/scripts/cluster.sh"

wisk=$ROOT/target/release/wisk
work=$(mktemp -d)
trap 'stop_cluster; rm -rf "$work"' EXIT
mkdir "$work/data"
cd "$work"
start_cluster "$wisk" --data data
export WISK_URL=$url
WISK_TOKEN=$("$wisk" tenant create checks)
export WISK_TOKEN

# Real things for its requests to find: a named module, a file, a schedule, and jobs that ended either way.
"$wisk" files put "$ROOT/LICENSE"
"$wisk" modules put "$ROOT/target/wasm32-wasip1/release/wordcount.wasm"
"$wisk" schedules put yearly --cron @yearly wordcount -- LICENSE
"$wisk" submit --quiet wordcount -- LICENSE >/dev/null
"$wisk" submit --detach wordcount -- missing >/dev/null

"$TOOLS/venv/bin/schemathesis" --config-file "$ROOT/tests/api/schemathesis.toml" run "$url/openapi.json" "$@"
