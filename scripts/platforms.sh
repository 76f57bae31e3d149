# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: tries cupool where its users install it.

# Needs a whole build in build/.
test_install() {
    need c++:g++ git:git pkg-config:pkg-config
    need_cublas || die "CUDA's headers need micromamba; install it"
    tests/platform/install/run build "$cublas/include"
    cc -std=c11 -Wall -Wextra -Werror examples/cublas/multiply.c -Iinclude -isystem "$cublas/include" \
        -Lbuild -L"$cublas/lib/stubs" -L"$cublas/lib" -lcupool -lcublas -lcudart -o build/examples/multiply
    echo "dev: the cuBLAS example builds; running it needs a GPU and cuBLAS, and was skipped"
}

# MSVC runs only on Windows. Clang can imitate it, and Wine has headers for that.
check_as_msvc() {
    local wine=/usr/include/wine/wine
    ! sources src ':!src/os' | xargs grep -nE '__(attribute|builtin|typeof|asm|int128)' ||
        die "only src/os may use a compiler's extensions"
    # Wine's winnt.h defines a function that Clang has built in.
    sources 'src/*.c' 'bindings/python/native/*.c' ':!src/os/posix*' |
        xargs clang-cl-14 --target=x86_64-pc-windows-msvc /Zs /std:c11 /W4 /WX -Wpedantic -Wvla /Iinclude /Isrc \
            /imsvc "$wine/msvcrt" /imsvc "$wine/windows" /D_InterlockedCompareExchange128=wine_exchange
}

# need_for PLATFORM NAME PACKAGE...: conda-forge's packages for another platform, in .tools/NAME-PLATFORM.
need_for() {
    local -A conda_names=([linux-x64]=linux-64 [linux-arm64]=linux-aarch64 [win-x64]=win-64)
    from_conda_forge "$2-$1" --platform "${conda_names[$1]}" "${@:3}"
}

# A suite prints a line for each of its hundreds of tests, which would bury the one that failed.
hide_passes() { sed '/^PASS /d'; }

# Installs the emulators and what runs under them, and sets qemu and wine to their commands.
need_platforms() {
    local platform
    [ "$(uname -m)" = x86_64 ] || die "the emulators need an x86-64 machine"
    need_cross_compilers
    need clang-cl-14:clang-tools-14 wine/wine/windows/sal.h:libwine-dev qemu-aarch64:qemu-user \
        wine:wine /usr/lib/wine/wine64:wine64
    for platform in "${platforms[@]}"; do
        need_for "$platform" python python zlib libffi
    done
    need_for win-x64 dotnet dotnet-runtime=8
    # Debian's takes seconds to reserve the simulated devices' addresses, in every test.
    from_conda_forge qemu qemu-execve-aarch64
    qemu=$root/.tools/qemu/bin/qemu-execve-aarch64
    # Wine needs one page at a fixed address, and Debian's build does not reserve it. Linux places a
    # process's heap at random, and one process in several thousand then fails to start.
    wine=(setarch --addr-no-randomize wine)
    if ! setarch --addr-no-randomize true; then
        echo "dev: addresses stay random here, as in most containers, so Wine may fail to start a test"
        wine=(wine)
    fi
}

# configure_suites PLATFORM PREFIX [EMULATOR...]: adds the tests to the folder that ./dev package builds in.
configure_suites() {
    local emulator
    emulator=$(IFS=';' && echo "${*:3}")
    configure_platform "$1" -DCUPOOL_BUILD_TESTS=ON "-DCMAKE_PREFIX_PATH=$2" "-DCMAKE_CROSSCOMPILING_EMULATOR=$emulator"
}

build_platforms() {
    local x64_targets=(--target cupool cupool_static cupool_python cuda_sim)
    ! in_full || x64_targets=()
    need_platforms
    configure_suites linux-x64 "$root/.tools/python-linux-x64"
    compile build-linux-x64 "${x64_targets[@]}"
    configure_suites linux-arm64 "$root/.tools/python-linux-arm64" "$qemu"
    compile build-linux-arm64
    configure_suites win-x64 "$root/.tools/python-win-x64/Library" "${wine[@]}"
    compile build-win-x64
}

run_suites() {
    echo "dev: the suites on $1"
    # The other modes differ only in code that is the same everywhere.
    run_ctest "build-$1" --exclude-regex '_direct$|_cuda_12_0$|_expandable$' </dev/null | hide_passes
}

# run_wheel PLATFORM DRIVER PYTHON...
run_wheel() {
    local site=build-$1/wheel
    rm -rf "$site"
    quietly "$python" -m pip install --no-index --no-compile --target "$site" --only-binary :all: \
        --platform "${wheel_tags[$1]}" --find-links dist cupool
    # Under Wine, Python can write to a pipe but not to a file.
    CUPOOL_DRIVER=$2 CUPOOL_LIBRARY='' PYTHONPATH=$site "${@:3}" tests/platform/install/use_wheel.py </dev/null 2>&1 | cat
}

# run_nuget PLATFORM DRIVER DOTNET...: the demo, as built for any platform and as built for this one.
run_nuget() {
    local folder=build-$1/nuget runtime
    for runtime in '' "$1"; do
        rm -rf "$folder"
        quietly dotnet publish examples/dotnet/Demo -c Release -o "$folder" --force -p:UseAppHost=false \
            "-p:CuPoolPackages=$root/dist" ${runtime:+--runtime "$runtime"}
        CUPOOL_DRIVER=$2 "${@:3}" "$folder/Demo.dll" </dev/null | grep 'intact from Simulated GPU'
    done
}

test_linux_x64() {
    local driver=$root/build-linux-x64/tests/libcuda_sim.so
    # The suites have run on this processor in ./dev test, and run on glibc 2.28 under qemu.
    ! in_full || run_suites linux-x64
    run_wheel linux-x64 "$driver" "$python"
    run_nuget linux-x64 "$driver" dotnet
}

test_linux_arm64() {
    local prefix=$root/.tools/python-linux-arm64
    local driver=$root/build-linux-arm64/tests/libcuda_sim.so glibc=/usr/aarch64-linux-gnu page names
    run_suites linux-arm64
    run_wheel linux-arm64 "$driver" "$qemu" -L .tools/sysroot/aarch64-conda-linux-gnu/sysroot "$prefix/bin/python"

    # Only Debian's qemu can still change the size of a page, and glibc 2.28's loader crashes it then.
    # Its SVE stores then fault in the rest of the loader's last page, where thread-local data lies.
    for page in 16384 65536; do
        echo "dev: the host's memory and staging with pages of $page bytes"
        for names in _on_the_host regist every_size_arrives; do
            (cd tests && CUPOOL_DRIVER=$driver qemu-aarch64 -cpu max,sve=off -p $page \
                $glibc/lib/ld-linux-aarch64.so.1 --inhibit-rpath '' \
                --library-path "$glibc/lib:../build-linux-arm64:$prefix/lib" ../build-linux-arm64/tests/test_suites $names) |
                hide_passes
        done
    done
}

test_windows() {
    local prefix=$root/.tools/python-win-x64 driver=$root/build-win-x64/libcuda_sim.dll
    # A crash must end its test, and not wait for a debugger.
    export WINEPREFIX=$root/.tools/wine WINEPATH=$prefix/Library/bin WINEDEBUG=-all \
        WINEDLLOVERRIDES='winedbg.exe,winemenubuilder.exe,mshtml=d'
    # Wine sometimes fails to end .NET's diagnostic threads, and the process then never exits.
    export DOTNET_EnableDiagnostics=0
    quietly "${wine[@]}" winecfg -v win10
    run_suites win-x64
    run_wheel win-x64 "$driver" "${wine[@]}" "$prefix/python.exe"
    run_nuget win-x64 "$driver" "${wine[@]}" .tools/dotnet-win-x64/dotnet/dotnet.exe
}

# Both build the .NET demo, so they take turns.
test_on_x64() {
    test_linux_x64
    test_windows
}

command_platforms() {
    need_platforms
    command_package
    build_platforms
    check_as_msvc
    side_by_side test_on_x64 test_linux_arm64
}
