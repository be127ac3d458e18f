# The set-up that the other scripts source. Every step is quick once it has been done.
# Written for bash 3.2, which macOS has. PYTHON names the interpreter for a new .venv.
# shellcheck shell=bash

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
python=$venv/bin/python
cores=$(env -u OMP_NUM_THREADS nproc 2>/dev/null || sysctl -n hw.ncpu)
background_pip=

export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$cores}
export PIP_DISABLE_PIP_VERSION_CHECK=1
# Packages are installed without bytecode, so with this set each process would compile torch anew.
unset PYTHONDONTWRITEBYTECODE

say() { printf '==> %s\n' "$*"; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
  if [ "$(id -u)" = 0 ]; then
    "${command[@]}" >/dev/null
  elif have sudo; then
    sudo "${command[@]}" >/dev/null
  else
    die "there is no sudo here. As root, run: apt-get update && apt-get install $missing"
  fi
}

apt_installed() { dpkg-query -W -f '${Status}\n' "$1" 2>/dev/null | grep -q 'ok installed'; }

apt_has_highway() {
  local version
  version=$(LC_ALL=C apt-cache policy libhwy-dev | sed -n 's/^ *Candidate: \([0-9]\)/\1/p')
  dpkg --compare-versions "${version:-0}" ge 1.0.3
}

highway_from_conda() {
  local tool
  for tool in micromamba mamba conda; do
    have $tool || continue
    say "Installing Highway from conda-forge"
    $tool create -y -q -p "$highway" --override-channels -c conda-forge libhwy >/dev/null
    return
  done
  die "Stoker needs Highway 1.0.3 or newer, which apt has from Debian 12 and Ubuntu 24.04 on." \
    "Install micromamba or conda and run this again to take it from conda-forge," \
    "or build Highway and set hwy_ROOT to its prefix."
}

install_with_apt() {
  local package missing='' highway=$root/build/highway
  for package in "$@"; do
    apt_installed "$package" || missing="$missing $package"
  done
  if [ -z "${hwy_ROOT:-}" ] && [ ! -d "$highway/include/hwy" ] &&
    ! { apt_installed libhwy-dev && apt_has_highway; }; then
    missing="$missing libhwy-dev"
  fi
  missing=${missing# }

  if [ -n "$missing" ]; then
    say "Installing with apt: $missing"
    apt_get update || say "apt-get update failed; going on with the lists that apt has"
    if [[ $missing == *libhwy-dev ]] && ! apt_has_highway; then
      missing=${missing%libhwy-dev}
      highway_from_conda
    fi
    # shellcheck disable=SC2086
    apt_get install -y --no-install-recommends $missing
  fi
  if [ -d "$highway/include/hwy" ]; then export hwy_ROOT=${hwy_ROOT:-$highway}; fi
}

install_with_brew() {
  have brew || die "Stoker takes its libraries from Homebrew. Install it, then run this again."
  local package installed missing=''
  installed=$(brew list --formula -1)
  for package in "$@"; do
    grep -qE "^$package(@.*)?$" <<<"$installed" || missing="$missing $package"
  done
  if [ -n "$missing" ]; then
    say "Installing with Homebrew:$missing"
    # shellcheck disable=SC2086
    brew install $missing
  fi
  PYTHON=${PYTHON:-$(brew --prefix)/bin/python3}
  SDKROOT=${SDKROOT:-$(xcrun --show-sdk-path)}
  export SDKROOT
  # Homebrew keeps these off CMake's path, and macOS's own libcurl may be too old.
  export CURL_ROOT=${CURL_ROOT:-$(brew --prefix curl)} EXPAT_ROOT=${EXPAT_ROOT:-$(brew --prefix expat)}
}

# With the argument "tests", adds what the C++ tests and benchmarks need.
install_system_packages() {
  local apt=(g++ cmake make ninja-build python3-dev python3-venv libjpeg-dev libpng-dev libwebp-dev
    zlib1g-dev libssl-dev libxxhash-dev libutf8proc-dev libfmt-dev libcli11-dev nlohmann-json3-dev
    libcurl4-openssl-dev libexpat1-dev)
  local brew=(cmake ninja python jpeg-turbo libpng webp highway xxhash openssl fmt cli11
    nlohmann-json utf8proc curl expat)
  if [ "${1:-}" = tests ]; then
    apt+=(ccache libgtest-dev libgmock-dev libbenchmark-dev iproute2 nftables openmpi-bin
      libopenmpi-dev openssl)
    brew+=(ccache googletest google-benchmark)
  fi

  if [ "$(uname)" = Darwin ]; then
    install_with_brew "${brew[@]}"
  elif have apt-get; then
    install_with_apt "${apt[@]}"
  else
    say "There is no apt here, so nothing is installed; CMake will name any library that is missing"
  fi
}

# Sets STOKER_MINIO, unless there is no MinIO and no way to get one. The tests start it themselves.
install_minio() {
  local tool folder=$root/build/minio
  if [ -n "${STOKER_MINIO:-}" ] || have minio; then return; fi
  for tool in micromamba mamba conda; do
    if [ -x "$folder/bin/minio" ] || ! have $tool; then continue; fi
    say "Installing MinIO from conda-forge"
    $tool create -y -q -p "$folder" --override-channels -c conda-forge minio-server >/dev/null ||
      rm -rf "$folder"
  done
  if [ -x "$folder/bin/minio" ]; then
    export STOKER_MINIO=$folder/bin/minio
  elif [ -n "${STOKER_NEEDS_MINIO:-}" ]; then
    die "MinIO could not be installed. Install micromamba, or name the program in STOKER_MINIO."
  else
    say "There is no MinIO, and no micromamba or conda to install it, so the tests of buckets skip"
  fi
}

make_venv() {
  if [ ! -x "$python" ] || [ ! -x "$venv/bin/pip" ]; then
    local base=${PYTHON:-python3}
    "$base" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
      die "Stoker needs Python 3.10 or newer, and $base is not. Set PYTHON to one that is."
    say "Making $venv"
    "$base" -m venv --clear "$venv"
  fi
  "$python" -c 'import sys; sys.version_info >= (3, 11) or __import__("tomli")' 2>/dev/null ||
    "$python" -m pip install -qq tomli
  export PATH=$venv/bin:$PATH
}

# Sets `wanted` to the file that lists a group of pyproject.toml ("build" or an extra), and fails
# if that list is installed already.
needs_installing() {
  wanted=$venv/$1.wanted
  "$python" "$root/scripts/requirements.py" "$1" >"$wanted" || die "cannot read pyproject.toml"
  ! cmp -s "$wanted" "$venv/$1.installed"
}

# Byte-compiling all of torch takes longer than everything that is ever imported from it.
pip_install=("$python" -m pip install -qq --no-compile)

install_group() {
  needs_installing "$1" || return 0
  say "Installing with pip: $(paste -s -d ' ' "$wanted")"
  "${pip_install[@]}" -r "$wanted"
  mv "$wanted" "$venv/$1.installed"
}

# Like install_group, but while other work goes on. Nothing else may change .venv until
# finish_installing has returned.
start_installing() {
  needs_installing "$1" || return 0
  say "Installing with pip, in the background: $(paste -s -d ' ' "$wanted")"
  background_group=$1
  "${pip_install[@]}" -r "$wanted" >"$venv/pip.log" 2>&1 &
  background_pip=$!
  trap '[ -z "$background_pip" ] || kill "$background_pip" 2>/dev/null || true' EXIT
}

finish_installing() {
  [ -n "$background_pip" ] || return 0
  if kill -0 "$background_pip" 2>/dev/null; then say "Waiting for pip (torch is several GB)"; fi
  local status=0
  wait "$background_pip" || status=$?
  background_pip=
  cat "$venv/pip.log" >&2
  [ $status = 0 ] || die "pip could not install the packages; its messages are above."
  mv "$venv/$background_group.wanted" "$venv/$background_group.installed"
}

# Builds in build/release. ON as the argument makes the C++ tests and benchmarks targets there too.
build_wheel() {
  local extras=${1:-OFF}
  say "Building Stoker (a few minutes, the first time)"
  rm -rf "$root/build/wheel"
  SKBUILD_BUILD_DIR=build/release \
    SKBUILD_BUILD_TARGETS="_core;stoker_cli" \
    SKBUILD_CMAKE_DEFINE="STOKER_TESTS=$extras;STOKER_BENCHMARKS=$extras;STOKER_WERROR=${STOKER_WERROR:-OFF}" \
    "$python" -m pip wheel -qq --no-build-isolation --no-deps -w "$root/build/wheel" "$root"
}

# Swaps the wheel for one that holds its own libraries. It needs the group "wheel".
repair_wheel() {
  say "Putting the libraries into the wheel"
  local plain=("$root"/build/wheel/*.whl)
  "$python" "$root/scripts/repair_wheel.py" "${plain[0]}" "$root/build/wheel/repaired"
  rm "${plain[0]}"
  mv "$root"/build/wheel/repaired/*.whl "$root/build/wheel"
}

install_wheel() { "${pip_install[@]}" --no-deps --force-reinstall "$root"/build/wheel/*.whl; }

# Everything that a script needs in order to run Stoker with the packages of one extra.
set_up_with() {
  install_system_packages
  make_venv
  install_group build
  start_installing "$1"
  build_wheel
  finish_installing
  install_wheel
}
