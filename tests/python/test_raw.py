"""The generator, and the raw Python layer that it writes."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bindings/generator"))

import header  # noqa: E402
from cupool import _library, raw  # noqa: E402

ABI = header.read((ROOT / "include/cupool.h").read_text())


def run(*command, **settings):
    environment = {**os.environ, **settings}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


class Generator(unittest.TestCase):
    def test_what_may_not_cross_the_abi_is_refused(self):
        struct = "typedef struct s { uint32_t struct_size; uint32_t flags; } s;"
        for text, words in {
            "/* f */ CUPOOL_API int32_t f(bool b);": "may not cross",
            "/* f */ CUPOOL_API int32_t f(size_t n);": "may not cross",
            "/* f */ CUPOOL_API int32_t f(int32_t n, ...);": "cannot read",
            f"{struct} /* f */ CUPOOL_API int32_t f(s value);": "may not cross",
            "CUPOOL_API int32_t f(void);": "no comment",
            "typedef struct s { uint32_t struct_size; uint32_t b : 1; } s;": "cannot read",
            "typedef struct s { uint32_t struct_size; uint64_t n; } s;": "padding before n",
            "typedef struct s { uint64_t n; } s;": "begin with struct_size",
            "typedef union u { uint32_t a; } u;": "cannot read",
            "#define FLAG (1u << 3)": "one decimal number",
        }.items():
            with self.subTest(text), self.assertRaisesRegex(header.HeaderError, words):
                header.read(text)

    def test_check_fails_once_the_header_has_changed(self):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(ROOT / "include", Path(folder, "include"))
            generate = (sys.executable, ROOT / "bindings/generator/generate.py", "--root", folder)
            self.assertEqual(run(*generate).returncode, 0)
            self.assertEqual(run(*generate, "--check").returncode, 0)
            with Path(folder, "include/cupool.h").open("a") as file:
                file.write("#define CUPOOL_NEW 1 /* a < b & c */\n")
            self.assertEqual(run(*generate, "--check").stderr.count("out of date"), 3)
            run(*generate)
            self.assertIn(
                "a &lt; b &amp; c", Path(folder, "bindings/dotnet/CuPool/Raw.g.cs").read_text()
            )

    def test_the_library_exports_exactly_what_the_header_declares(self):
        symbols = run("nm", "-D", "--defined-only", "-j", _library.path).stdout
        names = [each.split("@")[0] for each in symbols.split() if not each.startswith("CUPOOL_")]
        self.assertEqual(sorted(names), sorted(f.name for f in ABI.functions))


class RawLayer(unittest.TestCase):
    def test_structs_are_laid_out_as_in_c(self):
        for struct in ABI.structs.values():
            ours = getattr(raw, struct.name)
            self.assertEqual(ctypes.sizeof(ours), struct.size)
            for field in struct.fields:
                self.assertEqual(getattr(ours, field.name).offset, field.offset)

    def test_a_callback_gets_64_bit_values(self):
        seen = []
        device, stream, buffer = raw.cupool_device(), raw.cupool_stream(), raw.cupool_buffer()
        options = raw.cupool_buffer_wrap_options(
            ctypes.sizeof(raw.cupool_buffer_wrap_options), user_data=9
        )
        options.release = raw.cupool_release_callback(lambda *values: seen.append(values))
        self.assertEqual(raw.cupool_device_open(raw.CUPOOL_HOST, device), raw.CUPOOL_OK)
        self.assertEqual(raw.cupool_device_default_stream(device, stream), raw.CUPOOL_OK)
        raw.cupool_buffer_wrap_ex(1 << 40, 1 << 33, stream, raw.CUPOOL_BORROWED, options, buffer)
        for handle in (device, stream, buffer):
            self.assertEqual(raw.cupool_release(handle), raw.CUPOOL_OK)
        self.assertEqual(seen, [(9, 1 << 40, 1 << 33)])
        self.assertEqual(raw.cupool_release(buffer), raw.CUPOOL_ERROR_STALE_HANDLE)
        self.assertIn(b"already released", raw.cupool_last_error())

    def test_the_demo_uses_the_gpu_and_says_when_there_is_none(self):
        demo = (sys.executable, ROOT / "examples/python/demo.py")
        if "no GPU" not in (output := run(*demo).stdout):
            self.assertRegex(output, "intact from (?!host)")
        self.assertRegex(run(*demo, CUPOOL_DRIVER="missing").stdout, "no GPU.*\n.*intact from host")

    def test_a_missing_library_is_an_import_error_with_the_remedy(self):
        result = run(sys.executable, "-c", "import cupool.raw", CUPOOL_LIBRARY="/nowhere.so")
        self.assertRegex(result.stderr, "ImportError: .*/nowhere.so.*CUPOOL_LIBRARY")
