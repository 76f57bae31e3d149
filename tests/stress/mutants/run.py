"""Takes each safeguard in mutants.txt out of a copy of the library, and sees its test fail."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from recent import History

ROOT = Path(__file__).resolve().parents[3]
LIST = "tests/stress/mutants/mutants.txt"
FOLDERS = ("cmake", "include", "src", "tests", "bench", "examples")
FOLDERS += ("bindings/python/native", "bindings/torch")
PROGRAMS = {"unit": "test_unit", "ffi": "test_ffi"}
NEAR_LINES = 10


class Mutant(NamedTuple):
    name: str
    file: str
    test: str
    source: str
    mutated: str
    entry_lines: range
    nearby_lines: range


def read_mutants():
    """Exits if any entry's text no longer matches its file, whether or not it would be run."""
    text = re.sub(r"(?m)^#.*", "", (ROOT / LIST).read_text())
    for entry in re.finditer(r"(?:.+\n?)+", text):
        name, file, old, new, test = entry[0].splitlines()
        file = f"src/{file}"
        source = (ROOT / file).read_text()
        found = list(re.finditer(r"\s*".join(map(re.escape, old[1:].split())), source))
        if len(found) != 1:
            sys.exit(f"{name}: its text is in {file} {len(found)} times, not once")
        mutated = source[: found[0].start()] + new[1:] + source[found[0].end() :]
        places = lines_of(entry), lines_of(found[0], NEAR_LINES)
        yield Mutant(name, file, test, source, mutated, *places)


def lines_of(match, margin=0):
    first = match.string.count("\n", 0, match.start())
    return range(first - margin, first + len(match[0].splitlines()) + margin)


def changed(mutants):
    """Those whose file or entry has changed lately, with the newest change near one first."""
    history = History(ROOT)

    def entry_age(each):
        return history.age_of(LIST, each.entry_lines)

    def place(each):
        # A header's mutant rebuilds the library twice, in the time of some twenty others.
        goes_last = each.file.endswith(".h") and entry_age(each) == History.OLD
        return goes_last, min(entry_age(each), history.age_of(each.file, each.nearby_lines))

    def has_changed(each):
        return history.has_changed(each.file) or entry_age(each) < History.OLD

    return sorted(filter(has_changed, mutants), key=place)


def must(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)


class Copy:
    """The tree, and a build of it for each sanitizer."""

    def __init__(self, folder):
        self.folder, self.tree, self.built = folder, folder / "tree", set()
        for name in FOLDERS:
            shutil.rmtree(self.tree / name, ignore_errors=True)
            shutil.copytree(ROOT / name, self.tree / name)
        shutil.copy2(ROOT / "CMakeLists.txt", self.tree)
        # An earlier run may have left a mutant's object newer than its source.
        for source in (self.tree / "src").glob("*/*.[ch]"):
            source.touch()

    def folder_for(self, test):
        return self.folder / ("with-thread" if "thread" in test.split() else "with-undefined")

    def build(self, test):
        build = self.folder_for(test)
        targets = ["test_unit" if test.split()[-1] == "unit" else "cupool"]
        if build not in self.built:
            self.built.add(build)
            targets += ["suites", "test_ffi", "cuda_sim"]
            targets += ["exit_child", "import_child", "send_child"]
            sanitizer = build.name.removeprefix("with-")
            options = ["-GNinja", "-DCMAKE_BUILD_TYPE=None", f"-DCUPOOL_SANITIZE={sanitizer}"]
            must("cmake", "-S", self.tree, "-B", build, *options)
        must("cmake", "--build", build, "--parallel", str(os.cpu_count()), "--target", *targets)

    def failure_of(self, test):
        """Names what failed, or gives None if the test passed."""
        *settings, name = test.split()
        build = self.folder_for(test)
        environment = os.environ | dict(each.split("=") for each in settings if "=" in each)
        environment["CUPOOL_DRIVER"] = str(build / "tests/libcuda_sim.so")
        environment["CUPOOL_LIBRARY"] = str(build / "libcupool.so")
        command = [build / "tests" / PROGRAMS.get(name, "test_suites"), "--fail-fast"]
        command += [] if name in PROGRAMS else ["--filter", name]
        result = subprocess.run(
            command, cwd=self.tree / "tests", env=environment, capture_output=True, check=False
        )
        if result.returncode == 0:
            return None
        failed = re.search(r"\[FAIL\] (\w+)::(\w+)", result.stderr.decode(errors="replace"))
        return "/".join(failed.groups()) if failed else "a crash"

    def catches(self, mutant):
        path = self.tree / mutant.file
        path.write_text(mutant.mutated)
        self.build(mutant.test)
        failure = self.failure_of(mutant.test)
        path.write_text(mutant.source)
        print(f"{mutant.name}: {failure or 'NO TEST FAILED'}", flush=True)
        return failure is not None

    def require_passes(self, tests):
        """A test that fails anyway has caught nothing."""
        for test in tests:
            self.build(test)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for test, failure in zip(tests, pool.map(self.failure_of, tests), strict=True):
                if failure:
                    sys.exit(f"{test} fails with nothing taken out")


def run(mutants, folder, seconds):
    """Returns whether each was caught, for as many as there was time for after the first."""
    copy = Copy(folder.resolve())
    caught = [copy.catches(mutants[0])]
    start = time.monotonic()
    for mutant in mutants[1:]:
        if seconds is not None and time.monotonic() - start > seconds:
            break
        caught.append(copy.catches(mutant))
    copy.require_passes(sorted({each.test for each in mutants[: len(caught)]}))
    return caught


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to build")
    parser.add_argument("words", nargs="*", help="only the entries whose names have any of these")
    parser.add_argument(
        "--changed", type=int, metavar="SECONDS", help="only those of changed files, for so long"
    )
    arguments = parser.parse_args()
    mutants = list(read_mutants())
    chosen = [each for each in mutants if any(w in each.name for w in arguments.words or [""])]
    if not chosen:
        sys.exit("no mutant has any of those words in its name")
    if arguments.changed is not None:
        chosen = changed(chosen)
    caught = run(chosen, arguments.folder, arguments.changed) if chosen else []
    print(
        f"{sum(caught)} of {len(caught)} were caught; {len(mutants) - len(chosen)} were not "
        f"chosen, and there was no time for {len(chosen) - len(caught)}"
    )
    return not all(caught)


if __name__ == "__main__":
    sys.exit(main())
