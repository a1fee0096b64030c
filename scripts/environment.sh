# Sourced by the other scripts. It moves to the repository's root, and finds the tools.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Downloads and caches live outside the checkout, so a fresh clone starts warm.
dev_cache=$HOME/.cache/tilestitch-dev
if [[ ${XDG_CACHE_HOME:-} == /* ]]; then dev_cache=$XDG_CACHE_HOME/tilestitch-dev; fi
venv=$dev_cache/venv
llvm_versions=(22 21 20 19 18)

# Prints the newest version of LLVM that is installed with Clang's headers, if there is one.
installed_llvm() {
  local version
  for version in "${llvm_versions[@]}"; do
    if [[ -f /usr/lib/llvm-$version/include/clang/Frontend/CompilerInstance.h ]]; then
      echo "$version"
      return
    fi
  done
}

# Call this after scripts/setup.
use_tools() {
  PATH=$venv/bin:/usr/lib/llvm-$(installed_llvm)/bin:$PATH
  export PATH CC=${CC:-clang} CXX=${CXX:-clang++}
  export CCACHE_DIR=${CCACHE_DIR:-$dev_cache/ccache} CCACHE_BASEDIR=$PWD
  # Ninja's default of two more jobs than cores is slower on small machines.
  CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
  export CMAKE_BUILD_PARALLEL_LEVEL
}

install_package() {
  echo "Building the Python package (a few minutes the first time)..."
  python -m pip install --quiet --no-build-isolation --no-deps \
    --config-settings build-dir=build/python .
}
