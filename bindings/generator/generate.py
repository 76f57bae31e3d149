"""Writes the raw layers from include/cupool.h, or with --check, fails if they are out of date."""

import argparse
import sys
from pathlib import Path

import emit_csharp
import emit_description
import emit_python
import header

OUTPUTS = {
    "bindings/python/cupool/raw.py": emit_python.emit,
    "bindings/dotnet/CuPool/Raw.g.cs": emit_csharp.emit,
    "tests/compat/ffi/abi.inc": emit_description.emit,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare, and write nothing")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parents[2])
    arguments = parser.parse_args()
    try:
        abi = header.read((arguments.root / "include/cupool.h").read_text(encoding="utf-8"))
    except header.HeaderError as error:
        print(f"include/cupool.h: {error}", file=sys.stderr)
        return 1
    status = 0
    for name, emit in OUTPUTS.items():
        path = arguments.root / name
        text = emit(abi)
        if not arguments.check:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            print(f"{name} is out of date; run ./dev generate", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
