# shellcheck shell=bash
# Ways to install a tool. Each is silent and quick when the tool is already there.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Tools that are not system packages; the Makefile and the tests look in $TOOLS/bin.
TOOLS=$ROOT/target/tools
PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }

have() { command -v "$1" >/dev/null; }

# ask_user WHAT COMMAND: gives up, and prints what the user can run instead.
ask_user() {
  printf 'wisk needs %s and cannot install it here. Run this, then try again:\n\n    %s\n\n' "$1" "$2" >&2
  exit 1
}

# install_package DEBIAN_PACKAGES HOMEBREW_FORMULA
install_package() {
  local packages as_root=()
  read -ra packages <<<"$1"
  [ "$(uname)" != Darwin ] || ask_user "$1" "brew install $2"
  have apt-get || ask_user "$1" "sudo dnf install $1    # or your distribution's equivalent"
  if [ "$(id -u)" != 0 ]; then
    if have sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; then
      as_root=(sudo)
    else
      ask_user "$1" "sudo apt-get update && sudo apt-get install --no-install-recommends $1"
    fi
  fi
  say "Installing $1 with apt-get"
  "${as_root[@]}" "$ROOT/scripts/apt-install.sh" "${packages[@]}" >&2
}

# system_program PROGRAM DEBIAN_PACKAGES [HOMEBREW_FORMULA]
system_program() {
  have "$1" || install_package "$2" "${3:-$2}"
}

# conda_program PROGRAM PACKAGE [OWN_NAME]: PROGRAM from conda-forge, in an environment of its own.
# OWN_NAME is what the package calls it, if that differs.
conda_program() {
  local target=../conda/$1/bin/${3:-$1}
  [ ! -x "$TOOLS/bin/$1" ] || return 0
  # A namesake on the PATH is second best: it may be a wrapper, or much older.
  if ! have micromamba; then
    have "$1" && return
    ask_user "$1" "conda create -p $TOOLS/conda/$1 -c conda-forge '$2' && mkdir -p $TOOLS/bin && ln -s $target $TOOLS/bin/$1"
  fi
  say "Installing $2 from conda-forge"
  rm -rf "$TOOLS/conda/$1"
  micromamba create --quiet --yes --prefix "$TOOLS/conda/$1" --channel conda-forge "$2" >&2
  mkdir -p "$TOOLS/bin"
  ln -sf "$target" "$TOOLS/bin/$1"
}

# go_program PROGRAM MODULE@VERSION: built without optimisation, which is quicker.
go_program() {
  [ ! -x "$TOOLS/bin/$1" ] || return 0
  # Debian 12's Go is too old.
  have go || conda_program go go-nocgo
  say "Building $1 with Go"
  GOBIN=$TOOLS/bin go install -gcflags='all=-N -l' "$2" >&2
}

# python_packages REQUIREMENTS_FILE [ENVIRONMENT]: into a virtual environment in $TOOLS, by default venv.
python_packages() {
  local venv=$TOOLS/${2:-venv}
  local installed=$venv/installed-${1//\//-}
  cmp -s "$ROOT/$1" "$installed" && return
  if [ ! -x "$venv/bin/pip" ]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_package "python3 python3-venv" python
    python3 -m venv "$venv"
  fi
  say "Installing the Python packages of $1"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$ROOT/$1" >&2
  cp "$ROOT/$1" "$installed"
}

# npm_packages FOLDER: what FOLDER/package-lock.json names, into FOLDER/node_modules.
npm_packages() {
  local installed=$ROOT/$1/node_modules/.installed-lock
  cmp -s "$ROOT/$1/package-lock.json" "$installed" && return
  system_program npm npm node
  say "Installing the npm packages of $1"
  (cd "$ROOT/$1" && npm ci --no-audit --no-fund --loglevel=error >&2)
  cp "$ROOT/$1/package-lock.json" "$installed"
}
