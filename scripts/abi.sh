# shellcheck shell=bash disable=SC2154
# Part of ./dev: holds the public names of C, Python and .NET to tests/compat/abi/frozen.

# With "record", adds what is new to them. Nothing takes a line out.
command_abi() {
    [[ $* =~ ^(record)?$ ]] || die "abi takes \"record\" or nothing, not \"$*\""
    need python3:python3 nm:binutils
    build_dotnet tests/compat/abi/dotnet
    compile build --target cupool_python
    dotnet build/dotnet/Facts.dll >build/dotnet/facts.txt
    PYTHONPATH=$PYTHONPATH:$root/bindings/generator \
        python3 tests/compat/abi/check.py build/libcupool.so build/dotnet/facts.txt ${1:+--record}
}
