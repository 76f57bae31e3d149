# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: tries cupool where its users install it.

# Needs a whole build in build/.
test_install() {
    local cuda=$root/.tools/cuda/targets/x86_64-linux/include
    need c++:g++ git:git pkg-config:pkg-config
    [ -e "$cuda" ] || cuda=
    tests/install/run build "$cuda"
}
