"""Runs the layer check, with this project's order, on small projects that each break one rule."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = "bindings/python/cupool"

# This project keeps every rule, and comes close to breaking several.
SOUND = {
    "include/cupool.h": "",
    "src/api/abi.c": '#include "cupool.h"\n#include "core/pool.h"\n\nint open_count;\n\n'
    "int abi_open(void) {\n    return pool_size(0);\n}\n",
    "src/core/pool.h": '#ifndef CUPOOL_POOL_H\n#include "core/stream.h"\n'
    "int pool_size(Pool *pool);\nint pool_peak(void);\n#endif\n",
    "src/core/pool.c": '#include "core/pool.h"\n/* #include "api/abi.h" */\n\n'
    'int pool_size(Pool *pool) {\n    puts("abi_open()");\n    return pool->open_count;\n}\n',
    "src/core/pool_stats.c": '#include "core/pool.h"\n\n'
    "int pool_peak(void) {\n    return pool_size(0);\n}\n",
    "src/core/stream.h": '#include "base/list.h"\n',
    "src/base/list.h": "#include <stddef.h>\n",
    "src/os/os.h": "#ifdef _WIN32\n#endif\n",
    "tests/support/rig.h": '#include "cupool.h"\n',
    "tests/sim/sim.h": '#include "rig.h"\n#include "base/list.h"\n',
    "tests/suites/pools.h": '#include "rig.h"\n',
    "tests/unit/pool.c": '#include "core/pool.h"\n',
    "tests/python/reports.py": "import manual\n",
    "bench/timing.h": '#include "rig.h"\n',
    "bench/scale/meter.h": '#include "timing.h"\n',
    f"{PACKAGE}/__init__.py": "from . import raw, _sharing\nfrom ._pool import Pool\n",
    f"{PACKAGE}/_sharing.py": "from . import _graphs\n",
    f"{PACKAGE}/_graphs.py": "from ._device import Device\n",
    f"{PACKAGE}/raw.py": "import ctypes\n",
    f"{PACKAGE}/_ffi/handle.py": "from .. import raw\n",
    f"{PACKAGE}/_device.py": "if TYPE_CHECKING:\n    from . import _pool, _stream\n",
    f"{PACKAGE}/_stream.py": "from ._device import Device\n",
    f"{PACKAGE}/_pool.py": "from ._stream import Stream\nfrom ._ffi.handle import Handle\n",
    f"{PACKAGE}/torch.py": "import torch\nfrom ._pool import Pool\n",
}


def check(files: dict[str, str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {
            "pyproject.toml": (ROOT / "pyproject.toml").read_text(),
            **files,
        }.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        command = [sys.executable, str(ROOT / "scripts/layers/check.py")]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)


class LayerCheck(unittest.TestCase):
    def refuses(self, path: str, added: str, *messages: str) -> None:
        result = check({**SOUND, path: f"{SOUND.get(path, '')}{added}\n"})
        self.assertEqual(result.returncode, 1)
        for message in messages:
            self.assertIn(message, result.stderr)

    def test_a_sound_project_passes(self) -> None:
        result = check(SOUND)
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_an_include_may_not_go_up(self) -> None:
        message = "src/base/list.h:2: includes src/core/pool.h, which is not below src/base"
        for name in ('"core/pool.h"', '"../core/pool.h"', '"pool.h"', "<core/pool.h>"):
            self.refuses("src/base/list.h", f"#include {name}", message)

    def test_an_include_names_its_folder(self) -> None:
        for name in ('"stream.h"', '"../core/stream.h"', "<core/stream.h>"):
            self.refuses("src/core/pool.c", f"#include {name}", f'write {name} as "core/stream.h"')

    def test_the_files_of_one_folder_may_use_each_other(self) -> None:
        result = check({**SOUND, "src/core/stream.c": '#include "core/pool.h"'})
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_a_prototype_does_not_hide_a_use_that_goes_up(self) -> None:
        for name in ("abi_open", "open_count"):
            table = f"static void *table[] = {{&{name}}};"
            self.refuses("src/core/event.c", table, f"uses {name} of src/api/abi.c, which is not")

    def test_only_os_asks_for_the_platform(self) -> None:
        for test in ("ifdef _WIN32", "ifndef _WIN32", "elif CUPOOL_A && \\\n defined(_WIN32)"):
            self.refuses("src/base/list.h", f"#{test}", "src/base/list.h:2: tests _WIN32")

    def test_every_file_lies_in_a_layer(self) -> None:
        for path in ("src/a.c", "src/new/a.c", "tests/new/a.c", f"{PACKAGE}/_new/a.py"):
            self.refuses(path, "", f"{path}: lies in no layer")

    def test_the_library_uses_no_test(self) -> None:
        self.refuses("src/api/abi.c", '#include "rig.h"', "includes tests/support/rig.h, which")

    def test_tests_include_neither_upward_nor_sideways(self) -> None:
        self.refuses("tests/support/rig.h", '#include "sim.h"', "not below tests/support")
        self.refuses("tests/unit/pool.c", '#include "../suites/pools.h"', "not below tests/unit")

    def test_the_suites_see_only_the_public_header(self) -> None:
        self.refuses("tests/suites/pools.h", '#include "base/list.h"', "not below tests/suites")

    def test_benchmarks_keep_their_layers(self) -> None:
        for name in ("scale/meter.h", "core/pool.h", "sim.h"):
            self.refuses(
                "bench/timing.h", f'#include "{name}"', f"{name}, which is not below bench"
            )

    def test_an_import_may_not_go_up(self) -> None:
        for statement in (
            "from .._pool import Pool",
            "from .. import _pool",
            "from cupool._pool import Pool",
            "import cupool._pool",
            "def f():\n    from .._pool import Pool",
        ):
            self.refuses(f"{PACKAGE}/_ffi/handle.py", statement, "_pool.py, which is not below")

    def test_imports_form_no_cycle(self) -> None:
        for statement in (
            "from ._sharing import send",
            "from . import _sharing",
            "from . import Pool",
            "def f():\n    from ._sharing import send",
        ):
            self.refuses(f"{PACKAGE}/_graphs.py", statement, "cycle")
        self.refuses("tests/python/manual.py", "import reports", "cycle")

    def test_only_an_import_that_never_runs_may_go_up(self) -> None:
        for statement in (
            "def f():\n    from ._pool import Pool",
            "if not TYPE_CHECKING:\n    from ._pool import Pool",
            "if TYPE_CHECKING:\n    pass\nelse:\n    from ._pool import Pool",
        ):
            self.refuses(f"{PACKAGE}/_device.py", statement, "_pool.py, which is not below")
