# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: tries cupool where its users install it.

# Needs a whole build in build/.
test_install() {
    need c++:g++ git:git pkg-config:pkg-config
    need_cublas || die "CUDA's headers need micromamba; install it"
    tests/install/run build "$cublas/include"
    cc -std=c11 -Wall -Wextra -Werror examples/cublas/multiply.c -Iinclude -isystem "$cublas/include" \
        -Lbuild -L"$cublas/lib/stubs" -L"$cublas/lib" -lcupool -lcublas -lcudart -o build/examples/multiply
    echo "dev: the cuBLAS example builds; running it needs a GPU and cuBLAS, and was skipped"
}
