# shellcheck shell=bash disable=SC2154
# Part of ./dev: the tests.

dotnet_tests=(tests/dotnet/Tests tests/dotnet/Manual examples/dotnet/{Demo,Ilgpu,ManagedCuda})

# run_pytest DRIVER [OPTION...]
run_pytest() {
    CUPOOL_DRIVER=$1 CUPOOL_LIBRARY=$python_library PYTHONPATH=$python_path "$python" -m pytest -q tests/python "${@:2}"
}

# The oldest Python runs every test, and builds PyTorch's allocator.
test_on_the_oldest_python() {
    if ! has_conda; then
        run_pytest "$simulator"
        return
    fi
    need_cublas
    need_libtorch
    TEST_LIBTORCH=${libtorch[*]} CUDA_HOME=$cublas run_pytest "$simulator"
}

# The same wheel on the newest Python and the newest free-threaded one. What differs there is how
# the built-in functions are called, so only a full run repeats the tests that are about other things.
test_on_newer_pythons() {
    local python options=(--ignore-glob=\*/test_{report\*,manual,info,leaks,raw}.py -k 'not test_sizes_pass_32_bits')
    ! in_full || options=()
    can_have "the newer Pythons" "install micromamba to fetch them" has_conda || return 0
    from_conda_forge python-newest 'python>=3.15' numpy pytest
    from_conda_forge python-free-threaded python-freethreading numpy pytest
    for python in "$root"/.tools/python-{newest,free-threaded}/bin/python; do
        "$python" -VV
        run_pytest "$simulator" "${options[@]}"
    done
}

test_adapters() {
    can_have "the .NET adapters" "install micromamba to fetch libtorch's headers" has_conda || return 0
    pack_adapters build/packages
    quietly dotnet build tests/dotnet/Adapters -c Release -o build/adapters --force -p:CreateHardLinksForCopyLocalIfPossible=true
    CUPOOL_DRIVER=$simulator tests/dotnet/Adapters/run build "$root/.tools/libtorch-$torchsharp_libtorch" "$cublas"
}

test_dotnet_and_newer_pythons() {
    if $dotnet; then
        build_dotnet "${dotnet_tests[@]}"
        CUPOOL_DRIVER=$simulator tests/dotnet/run build
        CUPOOL_DRIVER=$simulator tests/dotnet/newcomer
        test_adapters
    fi
    test_on_newer_pythons
}

# The tests use the wheel if it can be built, and otherwise the sources.
prepare_python() {
    python=python3 python_library=$CUPOOL_LIBRARY python_path=$PYTHONPATH
    if ! can_have "Python's packages and CUDA's headers" "install micromamba to fetch their tools" has_conda; then
        python3 -c 'import numpy, pytest' 2>/dev/null || python=/usr/bin/python3
        tests/platform/install/run build ''
        return
    fi
    test_install
    package_python
    rm -rf build/wheel
    quietly "$python" -m pip install --no-index --target build/wheel build/packages/cupool-*.whl
    python_library='' python_path=$root/build/wheel
    # It builds the library twice more. The wheel has shown that it can be optimized.
    local build_type=Debug
    ! in_full || build_type=Release
    SKBUILD_CMAKE_BUILD_TYPE=$build_type tests/python/newcomer "$python"
}

# All at once, so that whoever cannot install them is told of all.
need_test_packages() {
    local more=()
    has_conda || python3 -c 'import numpy, pytest' 2>/dev/null || more=(pytest-3:python3-pytest f2py3:python3-numpy)
    ! has_conda || more+=(ninja:ninja-build)
    # It is large, and the report's other tests need no browser.
    [ -z "${CI:-}" ] || more+=(chromium:chromium)
    need cc:gcc stdio.h:libc6-dev make:make cmake:cmake python3:python3 c++:g++ git:git pkg-config:pkg-config xz:xz-utils \
        "${test_libraries[@]}" "${more[@]}"
}

# test_real_driver HAS_DOTNET: the demos on the host device, beside NVIDIA's driver library.
test_real_driver() {
    local check=(tests/compat/real_driver "$root/.tools/driver/cuda-compat/libcuda.so.1")
    can_have "the demos beside NVIDIA's driver" "install micromamba to fetch it" has_conda || return 0
    from_conda_forge driver cuda-compat=13.2
    "${check[@]}" build/examples/demo
    "${check[@]}" python3 examples/python/demo.py
    ! $1 || "${check[@]}" dotnet build/dotnet/Demo.dll
}

# A few tests of each kind, run from a pack that has been unpacked elsewhere.
test_pack() {
    local folder
    folder=$(mktemp -d)
    command_pack --no-dotnet >/dev/null
    tar --extract -f "$pack.tar.xz" -C "$folder" --strip-components=1
    "$folder/dev" run c --simulated ffi/ abi/ examples/ cached/sharing/ cached/traces/gpt2_generate cached/model
    CUPOOL_DRIVER=$folder/build/tests/libcuda_sim.so PATH=$(dirname "$(command -v "$python")"):$PATH \
        "$folder/dev" run python -k test_raw
    rm -rf "$folder"
}

command_test() {
    local simulator=$root/build/tests/libcuda_sim.so dotnet=false
    need_test_packages
    configure_tests build
    compile build
    run_ctest build
    prepare_python
    if can_have_dotnet; then
        dotnet=true
        need_dotnet
    fi
    side_by_side test_on_the_oldest_python test_dotnet_and_newer_pythons
    test_real_driver $dotnet
    test_pack
    if [[ $(build/examples/demo) == *"no GPU"* ]]; then
        echo "dev: there is no GPU, so the run on a real one was skipped"
        return
    fi
    tests/on_gpu build
    # A Python that has the frameworks tests those too.
    ! python3 -c 'import numpy, pytest' 2>/dev/null || python=python3
    run_pytest ''
    ! $dotnet || CUPOOL_DRIVER='' tests/dotnet/run build
}

build_sanitized() {
    local name
    for name in address,undefined thread; do
        configure_tests "build-${name%,*}" -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCUPOOL_SANITIZE=$name
        compile "build-${name%,*}"
    done
}

command_sanitize() {
    build_sanitized
    run_ctest build-address
    run_ctest build-thread
}

command_mutate() {
    local choice=("$@")
    [ $# -gt 0 ] || in_full || choice=(--changed 60)
    need_compiler
    need python3:python3 git:git ninja:ninja-build "${test_libraries[@]}"
    python3 tests/stress/mutants/run.py build-mutants "${choice[@]}"
}
