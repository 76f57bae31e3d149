# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: builds the packages. dist/ gets those to publish. The examples and tests use those
# in build/packages/, which are quick to make and fit only this machine.

platforms=(linux-x64 linux-arm64 win-x64)
declare -A wheel_tags=([linux-x64]=manylinux_2_28_x86_64 [linux-arm64]=manylinux_2_28_aarch64 [win-x64]=win_amd64)

# The libtorch of the TorchSharp that CuPool.TorchSharp names.
torchsharp_libtorch=2.10

# pack_dotnet PACKAGE FOLDER [OPTION...]
pack_dotnet() {
    need_dotnet
    # NuGet would go on using the last package of the same version.
    rm -rf "$2/$1".[0-9]*.nupkg ".tools/nuget/${1,,}"
    quietly dotnet pack "bindings/dotnet/$1" -c Release -o "${@:2}"
}

# build_for_torchsharp LIBTORCH_VERSION: the allocator, in build/torchsharp-VERSION.
build_for_torchsharp() {
    need c++:g++
    need_cublas
    from_conda_forge "libtorch-$1" --no-deps "libtorch=$1=cpu*" libstdcxx libgcc
    quietly cmake -S bindings/dotnet/CuPool.TorchSharp/native -B "build/torchsharp-$1" "-DVERSION=$1" \
        "-DLIBTORCH=$root/.tools/libtorch-$1" "-DCUDA=$cublas" "-DCUPOOL=$root/build/libcupool.so"
    compile "build/torchsharp-$1"
}

# pack_adapters FOLDER
pack_adapters() {
    has_conda || die "CuPool.TorchSharp is built against headers that micromamba fetches; install it"
    build_for_torchsharp $torchsharp_libtorch
    pack_dotnet CuPool.OnnxRuntime "$1"
    pack_dotnet CuPool.TorchSharp "$1"
}

package_dotnet() {
    need_compiler
    configure build
    compile build --target cupool
    pack_dotnet CuPool build/packages
}

need_wheel_tools() {
    need_compiler
    need ninja:ninja-build
    need_python_tools
}

# Builds the sdist, and the wheel from that, once for each run of ./dev.
package_python() {
    [ -z "${wheel_is_built:-}" ] || return 0
    wheel_is_built=true
    need_wheel_tools
    rm -f build/packages/cupool-*
    quietly "$python" -m build --no-isolation --outdir build/packages
}

need_cross_compilers() {
    need_compiler
    need x86_64-linux-gnu-gcc:gcc-x86-64-linux-gnu aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu \
        x86_64-w64-mingw32-gcc-win32:gcc-mingw-w64-x86-64-win32
    from_conda_forge sysroot sysroot_linux-64=2.28 sysroot_linux-aarch64=2.28 ||
        die "building for glibc 2.28 needs micromamba; install it"
}

# configure_platform PLATFORM [CMAKE OPTION...]
configure_platform() {
    configure "build-$1" "-DCMAKE_TOOLCHAIN_FILE=$root/cmake/platforms/$1.cmake" "-DCUPOOL_WERROR=${CI:-OFF}" "${@:2}"
}

# Builds in build-PLATFORM, and writes that platform's C archive and wheel.
package_platform() {
    local folder=build-$1 toolchain=CMAKE_TOOLCHAIN_FILE=$root/cmake/platforms/$1.cmake name
    configure_platform "$1" -DCUPOOL_BUILD_TESTS=OFF
    compile "$folder"
    name=libcupool-$(sed -n 's/^Version: //p' "$folder/cupool.pc")-$1
    rm -rf "${folder:?}/$name"
    quietly cmake --install "$folder" --prefix "$root/$folder/$name"
    case $1 in
    win-*) (cd "$folder" && cmake -E tar cf "$root/dist/$name.zip" --format=zip "$name") ;;
    *) tar -C "$folder" --owner=0 --group=0 --numeric-owner -czf "dist/$name.tar.gz" "$name" ;;
    esac
    quietly "$python" -m build --no-isolation --wheel "-Ccmake.define.$toolchain" \
        "-Cwheel.tags=py3-none-${wheel_tags[$1]}"
}

command_package() {
    local platform
    need_cross_compilers
    need_wheel_tools
    rm -rf dist
    mkdir dist
    for platform in "${platforms[@]}"; do
        package_platform "$platform"
    done
    quietly "$python" -m build --no-isolation --sdist
    package_dotnet
    pack_adapters dist
    pack_dotnet CuPool dist -p:CuPoolAllPlatforms=true
    tests/platform/install/check_packages dist
    ls dist
}
