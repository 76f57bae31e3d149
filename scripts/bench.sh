# shellcheck shell=bash disable=SC2154
# Part of ./dev: the benchmarks.

# PyTorch's allocator is C++, and is built against whichever PyTorch is installed.
build_torch_contender() {
    local torch toolkit=${CUDA_HOME:-/usr/local/cuda}
    torch=$(python3 -c 'import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)' 2>/dev/null) &&
        [ -e "$torch/lib/libc10_cuda.so" ] && [ -e "$toolkit/include/cuda_runtime_api.h" ] || return 1
    need c++:g++
    c++ -std=c++17 -O2 -shared -fPIC -Wall -Wextra bench/torch_contender.cpp -Itests/support \
        -isystem "$torch/include" -isystem "$toolkit/include" -L"$torch/lib" -Wl,--no-as-needed \
        -ltorch_cuda -ltorch_cpu -lc10_cuda -lc10 \
        -Wl,-rpath,"$torch/lib" -o "$1" || die "PyTorch's allocator did not build"
}

# run_benchmarks DOTNET_FUNCTION [ARGUMENT...]: needs them built, except .NET's, which the function runs.
run_benchmarks() {
    local bench_dotnet=$1 torch=(--torch "$root/build/bench/libtorch_contender.so")
    shift
    build_torch_contender "${torch[1]}" || torch=()
    [ $# -gt 0 ] || set -- --transfers --contention --allocation --expandable --loads "$root"/bench/traces/*.csv.gz
    (cd "$caller" && "$root/build/bench/cupool_bench" "${torch[@]}" "$@")
    [ "$1" = --transfers ] || return 0
    echo
    build/bench/scale/cupool_scale
    python3 bench/python/bench.py
    python3 bench/python/torch_bench.py
    python3 bench/python/sharing_bench.py
    "$bench_dotnet"
}

bench_dotnet_from_source() {
    if has dotnet && [ -n "$(dotnet --list-sdks)" ]; then
        build_dotnet bench/dotnet
        dotnet build/dotnet/Bench.dll
        can_have "the .NET adapters" "install micromamba to fetch libtorch's headers" has_conda || return 0
        pack_adapters build/packages
        quietly dotnet build bench/adapters -c Release -o build/adapter-bench --force -p:ForGpu=true
        dotnet build/adapter-bench/AdapterBench.dll
    else
        printf '\n%s\n' ".NET was not measured, since its SDK is not installed"
    fi
}

command_bench() {
    need_compiler
    need zlib.h:zlib1g-dev
    configure build
    compile build --target bench cupool_scale cupool_python
    run_benchmarks bench_dotnet_from_source "$@"
}
