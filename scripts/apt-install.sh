#!/usr/bin/env bash
# Installs Debian packages, as root, without starting the services that they bring.
set -euo pipefail

# Debian's installer asks this program before it starts a service; 101 means no.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
  trap 'rm -f "$policy"' EXIT
  printf '#!/bin/sh\nexit 101\n' >"$policy"
  chmod 755 "$policy"
fi

export DEBIAN_FRONTEND=noninteractive
install=(apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "$@")
# The package lists are missing or stale on a fresh machine.
"${install[@]}" >/dev/null 2>&1 || { apt-get update -qq && "${install[@]}" >/dev/null; }
