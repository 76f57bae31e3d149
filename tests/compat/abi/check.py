"""Compares cupool's public names with the lists in frozen/, which only ever grow.

Each list has one fact to a line. Facts are cut so that a compatible change only adds lines, and any
other change takes one away.
"""

import argparse
import re
import sys
from pathlib import Path

import c_facts
import python_facts

FROZEN = Path(__file__).resolve().parent / "frozen"
HEADER = FROZEN.parents[3] / "include/cupool.h"
HEADING = re.compile(r"^/\* Since (\d+\.\d+) \*/$", re.MULTILINE)


def recorded(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("/*")]


def append(path, facts, version):
    text = path.read_text(encoding="utf-8")
    if HEADING.findall(text)[-1:] != [version]:
        text += f"\n/* Since {version} */\n"
    path.write_text(text + "".join(f"{fact}\n" for fact in facts), encoding="utf-8")


def complain(what, facts):
    if facts:
        print(what, *facts, sep="\n    ", file=sys.stderr)
    return bool(facts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the built libcupool.so")
    parser.add_argument("dotnet", type=Path, help="what the program in dotnet/ printed")
    parser.add_argument("--record", action="store_true", help="add what is new to the lists")
    arguments = parser.parse_args()
    abi = c_facts.read(HEADER)
    version, exports = c_facts.version_of(abi), c_facts.exports_of(arguments.library)
    present = {
        FROZEN / "c.inc": c_facts.of_header(abi, recorded(FROZEN / "c.inc")),
        FROZEN / "exports.txt": exports,
        FROZEN / "python.txt": python_facts.of_package(),
        FROZEN / "dotnet.txt": arguments.dotnet.read_text(encoding="utf-8").splitlines(),
    }

    broken, added = False, {}
    for path, facts in present.items():
        old = recorded(path)
        gone = [fact for fact in old if fact not in facts]
        added[path] = [fact for fact in dict.fromkeys(facts) if fact not in old]
        broken |= complain(f"{path.name}: programs rely on these, so put them back:", gone)
        complain("  what is new there:", added[path] if gone else [])
    faults = c_facts.faults(abi, exports, added[FROZEN / "exports.txt"])
    if complain("src/api/cupool.map:", faults) or broken:
        return 1

    status = 0
    for path, facts in added.items():
        if facts and arguments.record:
            append(path, facts, version)
            print(f"{path.name}: recorded {len(facts)} for good")
        elif complain(f"{path.name}: to keep these for good, run ./dev abi record:", facts):
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
