# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: installs what a command lacks.

has_header() { echo "#include <$1>" | cc -E - >/dev/null 2>&1; }

# Checks run side by side, and none may install, or find a tool half installed, while another does.
# The lock is on this file, since no other is sure to exist.
one_at_a_time() {
    {
        flock 9
        "$@" 9<&-
    } 9<"$root/scripts/install.sh"
}

# Each argument is a program, a header or a full path, a colon, and the Debian package that has it.
need() { one_at_a_time install_from_debian "$@"; }

install_from_debian() {
    local item missing=() as_root=()
    for item in "$@"; do
        case ${item%:*} in
        *.h) has_header "${item%:*}" ;;
        /*) [ -e "${item%:*}" ] ;;
        *) has "${item%:*}" ;;
        esac || missing+=("${item#*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    local remedy="install these packages, or your system's equivalents: ${missing[*]}"
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    has apt-get || die "$remedy"
    has "${as_root[0]:-apt-get}" || die "$remedy"
    echo "dev: installing ${missing[*]}"
    { "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
            --no-install-recommends "${missing[@]}" >/dev/null; } ||
        die "$remedy"
}

# Installs conda-forge packages into .tools/NAME. It fails if there is no program to do it with.
from_conda_forge() { one_at_a_time install_from_conda_forge "$@"; }

install_from_conda_forge() {
    local prefix=$root/.tools/$1 tool output
    shift
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
    for tool in micromamba mamba conda; do
        has $tool || continue
        # A minimal Debian has no certificates, and micromamba brings none.
        ! has apt-get || install_from_debian /etc/ssl/certs/ca-certificates.crt:ca-certificates
        echo "dev: installing $*"
        rm -rf "$prefix"
        # With -q, micromamba would not say why it failed.
        output=$($tool create -y -p "$prefix" --override-channels -c conda-forge "$@" 2>&1) ||
            die "$tool could not install $*: $output"
        echo "$*" >"$prefix/.packages"
        return 0
    done
    return 1
}

need_compiler() {
    need cc:gcc stdio.h:libc6-dev make:make cmake:cmake
    # The library builds without these headers, but then cannot show its blocks to compute-sanitizer.
    from_conda_forge nvtx --no-deps cuda-nvtx-dev || return 0
    CUPOOL_NVTX_INCLUDE=$(echo "$root"/.tools/nvtx/targets/*/include)
    export CUPOOL_NVTX_INCLUDE
}

need_dotnet() {
    export DOTNET_NOLOGO=1 DOTNET_CLI_TELEMETRY_OPTOUT=1
    dotnet --list-sdks 2>/dev/null | grep -qE '^([89]|[1-9][0-9])\.' && return 0
    from_conda_forge dotnet dotnet-sdk ||
        die "C# needs the .NET SDK, 8 or later; install it, or install micromamba and run this again"
    export DOTNET_ROOT=$root/.tools/dotnet/lib/dotnet DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
    PATH=$DOTNET_ROOT:$PATH
}

need_linters() {
    need python3:python3
    need_dotnet
    # Pinned, since each version formats and warns a little differently.
    need clang-format-14:clang-format-14 clang-tidy-14:clang-tidy-14 shellcheck:shellcheck
    from_conda_forge lint ruff=0.16 mypy=2.3 || die "the linters need micromamba; install it"
}

need_python_tools() {
    # The oldest Python that the package supports.
    from_conda_forge python python=3.10 pip scikit-build-core python-build numpy pytest ||
        die "Python's build and test tools need micromamba; install it"
    python=$root/.tools/python/bin/python
}

# Sets cublas to a folder with cuBLAS's headers and a stub to link with. The library is 400 MB.
need_cublas() {
    from_conda_forge cublas --no-deps libcublas-dev cuda-cudart-dev_linux-64 cuda-cudart_linux-64 \
        cuda-crt-dev_linux-64 cuda-cccl_linux-64 || return
    cublas=$root/.tools/cublas/targets/x86_64-linux
}

# Sets libtorch to the folders of the oldest and newest PyTorch that the C++ allocator supports. The
# CPU builds have the CUDA allocator's headers too.
need_libtorch() {
    local version
    libtorch=()
    for version in 2.9 2.14; do
        from_conda_forge "libtorch-$version" --no-deps "libtorch=$version=cpu*" libstdcxx libgcc || return
        libtorch+=("$root/.tools/libtorch-$version")
    done
}
