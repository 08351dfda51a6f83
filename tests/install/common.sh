# shellcheck shell=bash
# Sourced by the checks here. Each takes a finished build folder (build/default if none is given),
# and works in a temporary folder outside the checkout.
set -euo pipefail

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
root=$(realpath "$here/../..")
build=$(realpath "${1:-$root/build/default}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() { echo "${0##*/}: $*" >&2 && exit 1; }

# Shows a command's output only if it fails.
quietly() { "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && fail "failed: $*"; }; }

[[ -f $build/lib/libpinyard.so ]] || fail "build pinyard in $build first: ./dev test"

# build_project SOURCE FOLDER [CMAKE ARGUMENT...]
build_project() {
  quietly cmake -G Ninja -S "$1" -B "$2" "${@:3}"
  quietly cmake --build "$2" --parallel "$(nproc)"
}

# Each user prints this line once it has done all three verbs.
run_users() {
  local user said
  for user in "$@"; do
    said=$(timeout 120 "$user") || fail "$user failed"
    [[ $said == "pinyard "[0-9]*": registered, allocated and shared" ]] || fail "$user said: $said"
  done
}

# run_users_of_package PREFIX
run_users_of_package() {
  cp -r "$here/users" users
  build_project users by-package -DCMAKE_PREFIX_PATH="$1"
  grep -q "^pinyard_DIR:PATH=$1/" by-package/CMakeCache.txt || fail "found another pinyard"
  run_users by-package/{c_user,c_static_user,cxx/cxx_user}
}

# expect_only_system_libraries LIBRARY
expect_only_system_libraries() {
  local others
  others=$(objdump -p "$1" | awk '$1 == "NEEDED" && $2 !~ /^(libc|libm|libstdc\+\+|libgcc_s)\.so|^ld-/')
  [[ -z $others ]] || fail "$1 needs more than libc and libstdc++: $others"
}
