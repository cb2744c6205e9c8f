# shellcheck shell=bash
# A cluster for the length of a script. Call stop_cluster from the script's EXIT trap.

# Settings meant for another cluster must not reach this one.
unset "${!WISK_@}"
cluster=

# start_cluster WISK [FLAGS...]: runs `wisk up` on a free port, waits for it, and sets $url.
start_cluster() {
  local ready
  ready=$(mktemp -d)/ready
  mkfifo "$ready"
  "$1" up --workers 2 --port 0 --log warn "${@:2}" >"$ready" &
  cluster=$!
  # shellcheck disable=SC2034 # It is for the caller.
  read -r _ url <"$ready"
  rm -r "${ready%/*}"
}

stop_cluster() {
  [ -n "$cluster" ] || return 0
  kill "$cluster" 2>/dev/null || true
  wait "$cluster" || true
  cluster=
}

http() { curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }
