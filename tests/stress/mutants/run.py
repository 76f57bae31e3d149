"""Takes each safeguard in mutants.txt out of a copy of the library, and sees its test fail.

usage: run.py FOLDER [WORDS...]   builds in FOLDER; with words, only the entries that have any
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
FOLDERS = ("cmake", "include", "src", "tests", "bench", "examples", "bindings/python/native")
PROGRAMS = {"unit": "test_unit", "ffi": "test_ffi"}


class Mutant(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    test: str

    def apply(self, source):
        pattern = r"\s*".join(map(re.escape, self.old[1:].split()))
        changed, count = re.subn(pattern, lambda _: self.new[1:], source)
        if count != 1:
            sys.exit(f"{self.name}: its text is in src/{self.file} {count} times, not once")
        return changed


def read_mutants():
    text = re.sub(r"(?m)^#.*\n", "", (HERE / "mutants.txt").read_text())
    return [Mutant(*entry.splitlines()) for entry in re.split(r"\n\n+", text.strip())]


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

    def passes(self, test):
        *settings, name = test.split()
        sanitizer = "thread" if "thread" in settings else "undefined"
        build = self.folder / sanitizer
        targets = ["test_unit" if name == "unit" else "cupool"]
        if build not in self.built:
            self.built.add(build)
            targets += ["suites", "test_ffi", "cuda_sim", "exit_child", "import_child"]
            options = ["-DCMAKE_BUILD_TYPE=None", f"-DCUPOOL_SANITIZE={sanitizer}"]
            must("cmake", "-S", self.tree, "-B", build, *options)
        must("cmake", "--build", build, "--parallel", str(os.cpu_count()), "--target", *targets)
        environment = os.environ | dict(each.split("=") for each in settings if "=" in each)
        environment["CUPOOL_DRIVER"] = str(build / "tests/libcuda_sim.so")
        environment["CUPOOL_LIBRARY"] = str(build / "libcupool.so")
        command = [build / "tests" / PROGRAMS.get(name, "test_suites"), "--fail-fast"]
        command += [] if name in PROGRAMS else ["--filter", name]
        result = subprocess.run(
            command, cwd=self.tree / "tests", env=environment, capture_output=True, check=False
        )
        self.failures = re.findall(r"\[FAIL\] (\w+)::(\w+)", result.stderr.decode(errors="replace"))
        return result.returncode == 0


def main(folder, *words):
    mutants = [each for each in read_mutants() if not words or any(w in each.name for w in words)]
    copy = Copy(Path(folder).resolve())
    sources = {each.file: (copy.tree / "src" / each.file).read_text() for each in mutants}
    mutated = [each.apply(sources[each.file]) for each in mutants]
    for test in sorted({each.test for each in mutants}):
        if not copy.passes(test):
            sys.exit(f"{test} fails with nothing taken out")
    survivors = 0
    for mutant, text in zip(mutants, mutated, strict=True):
        path = copy.tree / "src" / mutant.file
        path.write_text(text)
        survived = copy.passes(mutant.test)
        path.write_text(sources[mutant.file])
        survivors += survived
        failure = "/".join(copy.failures[0]) if copy.failures else "a crash"
        print(f"{mutant.name}: {'NO TEST FAILED' if survived else failure}", flush=True)
    print(f"{len(mutants) - survivors} of {len(mutants)} were caught")
    return survivors > 0 or not mutants


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
