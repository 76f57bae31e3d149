# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: builds the packages. dist/ gets those to publish. The examples and tests use those
# in build/packages/, which are quick to make and fit only this machine.

platforms=(linux-x64 linux-arm64 win-x64)
declare -A wheel_tags=([linux-x64]=manylinux_2_28_x86_64 [linux-arm64]=manylinux_2_28_aarch64 [win-x64]=win_amd64)

# pack_dotnet FOLDER [OPTION...]
pack_dotnet() {
    need_dotnet
    # NuGet would go on using the last package of the same version.
    rm -rf "$1"/CuPool.*.nupkg .tools/nuget/cupool
    quietly dotnet pack bindings/dotnet/CuPool -c Release -o "$@"
}

package_dotnet() {
    need_compiler
    configure build
    compile build --target cupool
    pack_dotnet build/packages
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
    pack_dotnet dist -p:CuPoolAllPlatforms=true
    tests/platform/install/check_packages dist
    ls dist
}
