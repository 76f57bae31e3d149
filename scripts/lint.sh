# shellcheck shell=bash disable=SC2154
# Part of ./dev: checks and rewrites the sources.

command_lint() {
    need_linters
    configure_tests build
    python3 bindings/generator/generate.py --check
    python3 scripts/chart.py --check
    quietly .tools/lint/bin/python -m unittest discover -s tests/lint
    .tools/lint/bin/python scripts/layers/check.py
    sources '*.c' '*.h' '*.cpp' | xargs clang-format-14 --dry-run --Werror
    tidy_c
    tidy_torch
    .tools/lint/bin/ruff check --quiet
    .tools/lint/bin/ruff format --check --quiet
    .tools/lint/bin/mypy
    package_dotnet
    pack_adapters build/packages
    dotnet format CuPool.sln --verify-no-changes
    quietly dotnet build bench/dotnet
    quietly dotnet build bench/adapters
    sources | xargs grep -lIs '^#!/usr/bin/env bash\|^# shellcheck shell' | xargs shellcheck
}

command_format() {
    need_linters
    sources '*.c' '*.h' '*.cpp' | xargs clang-format-14 -i
    .tools/lint/bin/ruff format --quiet
    package_dotnet
    pack_adapters build/packages
    dotnet format CuPool.sln
}

command_generate() {
    need python3:python3
    python3 bindings/generator/generate.py
    python3 scripts/chart.py
}
