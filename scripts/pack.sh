# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: takes the tests and benchmarks, already built, to a machine that has a GPU but may
# lack our tools and a network.

pack=build/cupool-pack
pack_limit_mib=60

# The programs in test_* need Criterion, and on_gpu has its own builds of them.
pack_programs() {
    configure_tests build
    compile build --target on_gpu bench cupool_scale cupool_python
    cp -a --parents build/libcupool*.so* build/cupool.h build/torch_allocator "$pack"
    find build/{tests,examples,bench} -name CMakeFiles -prune -o -type f -executable ! -name 'test_*' -print0 |
        xargs -0 cp -a --parents -t "$pack"
    mkdir "$pack/build/lib"
    ldd build/tests/gpu_ffi build/tests/gpu_suites | grep -oE '/[^ ]*/lib(ffi|z)\.so[^ ]*' | sort -u |
        xargs cp -t "$pack/build/lib"
}

# The tests and benchmarks use the wheel if it can be built, and otherwise the sources.
pack_wheel() {
    has_conda || return 0
    package_python
    quietly "$python" -m pip install --no-index --no-compile --target "$pack/build/wheel" build/packages/cupool-*.whl
}

pack_dotnet_programs() {
    local home runtime
    build_dotnet "${dotnet_tests[@]}" bench/dotnet
    cp -a --parents build/dotnet "$pack"
    # A line reads: Microsoft.NETCore.App VERSION [HOME/shared/Microsoft.NETCore.App]
    runtime=$(dotnet --list-runtimes | sed -nE 's|^Microsoft.NETCore.App (\S+) \[(.*)\]$|\2/\1|p' | tail -1)
    home=${runtime%/shared/*}
    mkdir "$pack/build/runtime"
    (cd "$home" && cp -rL --parents dotnet host "${runtime#"$home"/}" "$root/$pack/build/runtime")
}

command_pack() {
    [[ $* == '' || $* == --no-dotnet ]] || die "pack takes only --no-dotnet"
    need git:git xz:xz-utils
    [ $# -gt 0 ] || has_dotnet || die "install the .NET SDK, or micromamba to fetch it; or pack with --no-dotnet"
    rm -rf "$pack" "$pack.tar.xz"
    mkdir -p "$pack"
    # Git also lists a file that has been deleted since the last commit.
    sources -z | tar --create --null --files-from - --ignore-failed-read --warning=no-failed-read |
        tar --extract -C "$pack"
    pack_programs
    pack_wheel
    [ $# -gt 0 ] || pack_dotnet_programs
    tar --create -C build --owner=0 --group=0 --numeric-owner "${pack#build/}" | xz -3 -T0 >"$pack.tar.xz"
    rm -rf "$pack"
    local mib=$((($(stat -c %s "$pack.tar.xz") >> 20) + 1))
    [ $mib -le $pack_limit_mib ] || die "$pack.tar.xz takes $mib MiB, and should be under $pack_limit_mib"
    echo "dev: $pack.tar.xz is under $mib MiB; unpack it, and use ./dev run in its folder"
}

# ---- On the other machine ----

# The programs look for their libraries where they were built, unless they are told otherwise.
with_packed_libraries() { LD_LIBRARY_PATH=$root/build:$root/build/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$@"; }

use_packed_dotnet() {
    export DOTNET_ROOT=$root/build/runtime
    PATH=$DOTNET_ROOT:$PATH
    [ -d "$DOTNET_ROOT" ]
}

bench_dotnet_from_pack() {
    if use_packed_dotnet; then
        dotnet build/dotnet/Bench.dll
        printf '\n%s\n' "ONNX Runtime and TorchSharp were not measured, since their libraries are too large to pack"
    else
        printf '\n%s\n' ".NET was not measured, since this pack was made with --no-dotnet"
    fi
}

command_run() {
    [ -d build/lib ] || die "run is for the folder that ./dev pack makes; here, use ./dev test or ./dev bench"
    [ ! -d build/wheel ] || export CUPOOL_LIBRARY='' PYTHONPATH=$root/build/wheel
    case ${1:-} in
    c) with_packed_libraries tests/on_gpu build "${@:2}" ;;
    python) python3 -m pytest -q tests/python "${@:2}" ;;
    dotnet)
        use_packed_dotnet || die "this pack was made with --no-dotnet"
        tests/dotnet/run build "${@:2}"
        ;;
    bench) with_packed_libraries run_benchmarks bench_dotnet_from_pack "${@:2}" ;;
    *) die "run takes c, python, dotnet or bench" ;;
    esac
}
