#!/usr/bin/env bash
# Records tests/releases/VERSION: a module built with today's SDK, a database with jobs in every
# state, a saved table, and what the API and SQL say of them. tests/e2e/releases.rs holds later
# versions to these.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/cluster.sh
source "$ROOT/scripts/cluster.sh"

wisk=$ROOT/target/release/wisk
kept=$ROOT/tests/releases/$("$wisk" --version | cut -d ' ' -f 2)
[ ! -e "$kept" ] || { say "$kept exists, and a release's records never change" && exit 1; }
work=$(mktemp -d)
trap 'stop_cluster; rm -rf "$work"' EXIT
mkdir -p "$work/data" "$work/records/api" "$work/records/sql"

# As small as it can be while its backtraces have names, and with no path of this machine in it.
cd "$ROOT/tests/guests"
renames=("$HOME=" "$ROOT=wisk" "$(rustc --print sysroot)=rust")
for registry in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do renames+=("$registry=crates"); done
RUSTFLAGS="-C target-feature=+simd128 ${renames[*]/#/--remap-path-prefix=}" \
  cargo build --release --locked --target wasm32-wasip1 --target-dir "$work/build" --bin every-request \
  --config 'profile.release.opt-level="z"' --config 'profile.release.lto="fat"' \
  --config 'profile.release.codegen-units=1' --config 'profile.release.strip="debuginfo"'
cd "$work"
cp build/wasm32-wasip1/release/every-request.wasm records/job.wasm

start_cluster "$wisk" --data data --grace-secs 0
export WISK_URL=$url PGTZ=UTC
"$wisk" gc --keep-jobs forever --keep-tasks forever --keep-logs forever --save >/dev/null
WISK_TOKEN=$("$wisk" tenant create shop --max-running 1 | tee records/token)
export WISK_TOKEN
"$wisk" modules put records/job.wasm --name sales
"$wisk" submit --quiet --name 'März' --label team=till --idempotency-key first sales -- save out
"$wisk" submit --quiet sales -- panic && exit 1
echo 'not a real password' | "$wisk" secrets put PASSWORD
cp .wisk/secret-key records/secret-key
echo 'shop,name' >shops.csv
given=(--secret PASSWORD --env REGION=north --file shops.csv)
for _ in running queued cancelled; do "$wisk" submit --detach "${given[@]}" sales -- wait go; done
"$wisk" cancel 5
"$wisk" schedules put yearly --cron '30 2 1 1 *' --time-zone Europe/Berlin "${given[@]}" sales -- save '{{date}}'
"$wisk" schedules pause yearly
cp -r "$(find data -type d -path '*/out/table')" records/table

for path in modules secrets schedules jobs/{1,2,5} jobs/1/{result,logs,actions,tasks,outputs}; do
  http --header "Authorization: Bearer $WISK_TOKEN" --output "records/api/${path//\//.}" "$url/v1/$path"
done
for name in jobs results logs actions stages tasks outputs modules module_names tenants schedules; do
  "$wisk" psql -- -XAtc "select jsonb_agg(to_jsonb(t) - '{run,reports,manifest}'::text[]) from wisk.$name t" \
    >"records/sql/$name.json"
done
# Without psql's own commands, any client can load it.
pg_dump --schema wisk --no-owner --inserts "$(cat .wisk/database-url)" |
  grep -Ev '^(\\(un)?restrict |-- Dumped )' | gzip --best --no-name >records/database.sql.gz

mkdir -p "${kept%/*}"
cp -r records "$kept"
say "Recorded $kept"
