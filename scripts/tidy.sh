# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: static analysis of the C sources, for each system.

# Takes files on its input, and clang-tidy's options. The analyzer's search of each function's paths
# takes nearly all of the time, so only a full run lets it go to its default depth.
tidy() {
    local depth=(--extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=10000})
    ! in_full || depth=()
    xargs -P "$(nproc)" -I {} clang-tidy-14 --quiet --extra-arg=-fno-caret-diagnostics "${depth[@]}" {} "$@"
}

# Needs the tests configured in build/.
tidy_c() {
    local windows=(--target=x86_64-w64-mingw32 -std=c11 -Iinclude -iquote src -Itests/support -Itests/support/runner)
    local native=(-p build --extra-arg=-Wno-ignored-optimization-argument)
    # Only a full run follows the paths of code that is not shipped. Without the analyzer, the build's
    # -Werror would apply to Clang's own warnings.
    local unshipped=('--checks=-clang-analyzer-*' --extra-arg=-Wno-error)
    ! in_full || unshipped=()
    need x86_64-w64-mingw32-gcc-win32:gcc-mingw-w64-x86-64-win32
    sources '*.c' ':!src/os/windows*' ':!tests' ':!bench' ':!examples/cublas' | tidy "${native[@]}"
    sources 'tests/*.c' 'bench/*.c' ':!tests/platform/windows' | tidy "${unshipped[@]}" "${native[@]}"
    sources 'src/os/windows*.c' | tidy -- "${windows[@]}"
    sources 'tests/platform/windows/*.c' tests/support/runner/criterion.c |
        tidy "${unshipped[@]}" -- "${windows[@]}" -include tests/platform/windows/posix.h
    need_cublas
    sources 'examples/cublas/*.c' | tidy -- -std=c11 -Iinclude -isystem "$cublas/include"
}

# One pass over each C++ file, with the oldest PyTorch's headers.
tidy_torch() {
    need_cublas
    need_libtorch
    sources 'bindings/*.cpp' 'tests/*.cpp' |
        tidy --header-filter=/bindings/ -- -std=c++17 -Iinclude -DTORCH_MINOR=9 -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE \
            -isystem "${libtorch[0]}/include" -isystem "$cublas/include"
}
