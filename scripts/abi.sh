# shellcheck shell=bash disable=SC2154
# Part of ./dev: holds the names that the header and the manual show to tests/compat/abi/frozen.

# With "record", adds what is new to them, and takes out the breaks that the changelog names.
command_abi() {
    [[ $* =~ ^(record)?$ ]] || die "abi takes \"record\" or nothing, not \"$*\""
    need python3:python3 nm:binutils
    build_dotnet tests/compat/abi/dotnet
    compile build --target cupool_python
    dotnet build/dotnet/Facts.dll >build/dotnet/facts.txt
    PYTHONPATH+=:$root/bindings/generator
    quietly python3 -m unittest discover -s tests/compat/abi
    python3 tests/compat/abi/check.py build/libcupool.so build/dotnet/facts.txt ${1:+--record}
}
