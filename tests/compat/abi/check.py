"""Compares cupool's public names with the lists in frozen/.

Each list has one fact to a line. Facts are cut so that a compatible change only adds lines, and any
other change takes one away. A fact joins its list once the header or the manual shows its name, and
leaves only when the changelog has that name among the present version's breaks.
"""

import argparse
import re
import sys
from pathlib import Path

import c_facts
import names
import python_facts

FROZEN = Path(__file__).resolve().parent / "frozen"
ROOT = FROZEN.parents[3]
HEADING = re.compile(r"^/\* Since (\d+\.\d+) \*/$", re.MULTILINE)


def recorded(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("/*")]


def rewrite(path, gone, added, version):
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line not in gone]
    if added and HEADING.findall("\n".join(lines))[-1:] != [version]:
        lines += ["", f"/* Since {version} */"]
    path.write_text("".join(f"{line}\n" for line in lines + added), encoding="utf-8")


def complain(what, facts):
    if facts:
        print(what, *facts, sep="\n    ", file=sys.stderr)
    return bool(facts)


def compare(root, present, version, record):
    """present has the facts that now hold, for each list. Returns whether all is well."""
    words, breaks = names.shown_words(root), names.breaks_of(root, version)
    broken, changes = False, []
    for path, facts in present.items():
        old = recorded(path)
        gone = [fact for fact in old if fact not in facts]
        added = [fact for fact in dict.fromkeys(facts) if fact not in old]
        added = [fact for fact in added if names.is_shown(fact, words)]
        changes.append((path, gone, added))
        silent = [fact for fact in gone if not names.is_announced(fact, breaks, facts)]
        broken |= complain(
            f"{path.name}: programs rely on these. Put them back, or give their names among the "
            f"breaks of {version} in CHANGELOG.md:",
            [f"`{names.name_of(fact)}`, for {fact}" for fact in silent],
        )
        complain("  what is new there:", added if silent else [])
    if broken:
        return False

    for path, gone, added in changes:
        if record and (gone or added):
            rewrite(path, gone, added, version)
            print(f"{path.name}: recorded {len(added)}, and took out {len(gone)}")
        elif not record:
            complain(f"{path.name}: ./dev abi record will take out these announced breaks:", gone)
            broken |= complain(f"{path.name}: to guard these, run ./dev abi record:", added)
    return not broken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the built libcupool.so")
    parser.add_argument("dotnet", type=Path, help="what the program in dotnet/ printed")
    parser.add_argument("--record", action="store_true", help="bring the lists up to date")
    arguments = parser.parse_args()
    abi = c_facts.read(ROOT / "include/cupool.h")
    version, exports = c_facts.version_of(abi), c_facts.exports_of(arguments.library)
    present = {
        FROZEN / "c.inc": c_facts.of_header(abi, recorded(FROZEN / "c.inc")),
        FROZEN / "exports.txt": exports,
        FROZEN / "python.txt": python_facts.of_package(),
        FROZEN / "dotnet.txt": arguments.dotnet.read_text(encoding="utf-8").splitlines(),
    }
    added = [each for each in exports if each not in recorded(FROZEN / "exports.txt")]
    if complain("src/api/cupool.map:", c_facts.faults(abi, exports, added)):
        return 1
    return 0 if compare(ROOT, present, version, arguments.record) else 1


if __name__ == "__main__":
    sys.exit(main())
