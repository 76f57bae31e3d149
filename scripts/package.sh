# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: writes the packages to dist/.

package_dotnet() {
    need_compiler
    need_dotnet
    configure build
    compile build --target cupool
    # NuGet would go on using the last package of the same version.
    rm -rf dist/CuPool.*.nupkg .tools/nuget/cupool
    quietly dotnet pack bindings/dotnet/CuPool -c Release -o dist
}

package_python() {
    need_compiler
    need_python_tools
    mkdir -p build
    rm -f dist/cupool-*
    quietly "$python" -m build --no-isolation
}

command_package() {
    package_dotnet
    package_python
    ls dist
}
