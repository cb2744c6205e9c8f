#!/usr/bin/env bash
# Installs the named tools where they are missing: scripts/setup.sh postgres haproxy
# A new tool is one more line below; lib.sh has the ways to install one.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

rust() {
  have cargo || ask_user Rust "curl --proto '=https' -sSf https://sh.rustup.rs | sh"
  system_program cc "gcc libc6-dev" gcc
}

rust_component() {
  cargo "$1" --version >/dev/null 2>&1 || rustup component add "$2"
}

postgres() {
  # Debian keeps the server's programs off the PATH.
  compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || system_program initdb postgresql
}

# The jars of Hadoop's servers, into $TOOLS/hadoop.
hadoop() {
  local pom=$ROOT/tests/src/hadoop/pom.xml
  system_program java default-jre-headless openjdk
  cmp -s "$pom" "$TOOLS/hadoop/installed-pom" && return
  system_program mvn maven
  say "Installing Hadoop with Maven"
  rm -rf "$TOOLS/hadoop"
  mvn --batch-mode --quiet --file "$pom" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$TOOLS/hadoop" >&2
  cp "$pom" "$TOOLS/hadoop/installed-pom"
}

for tool in "$@"; do
  case $tool in
    rust) rust ;;
    rustfmt) rust_component fmt rustfmt ;;
    clippy) rust_component clippy clippy ;;
    wasi) "$ROOT/scripts/wasi-target/install.sh" ;;
    postgres) postgres ;;
    c++) system_program c++ g++ gcc ;;
    haproxy | pgbouncer | shellcheck | openssl | curl | git | chromium) system_program "$tool" "$tool" ;;
    firefox) system_program firefox firefox-esr firefox ;;
    wrk) system_program wrk wrk ;;
    java) system_program java default-jre-headless openjdk ;;
    # By its path, since the shell has a `time` of its own.
    time) system_program /usr/bin/time time gnu-time ;;
    ip) system_program ip iproute2 ;;
    hadoop) hadoop ;;
    kerberos) system_program kadmin.local "krb5-kdc krb5-admin-server" krb5 ;;
    minio) conda_program minio minio-server ;;
    # Debian 12's psql is older than sslrootcert=system.
    psql-16-or-later) conda_program "$tool" 'postgresql>=16' psql ;;
    nomad) conda_program nomad nomad ;;
    fake-gcs-server) go_program "$tool" github.com/fsouza/fake-gcs-server@v1.56.1 ;;
    etcd) conda_program etcd etcd ;;
    kube-apiserver) conda_program kube-apiserver kubernetes-server ;;
    kubectl) conda_program kubectl kubernetes-client ;;
    docker-compose) conda_program docker-compose docker-compose ;;
    # It pins many packages, so it gets an environment of its own.
    airflow) python_packages tests/deploy/airflow/requirements.txt airflow ;;
    */requirements*.txt) python_packages "$tool" ;;
    */package.json) npm_packages "${tool%/*}" ;;
    *) say "There is no recipe for $tool in $0" && exit 2 ;;
  esac
done
