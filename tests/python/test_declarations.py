"""Holds our declarations of CPython and DLPack against the real headers.

Each test has the compiler check static assertions beside our own sources. Python.h is that of the
running Python. dlpack.h is that of the last libtorch in TEST_LIBTORCH.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from cupool._ffi import native
from cupool._interop import dlpack, dtypes

ROOT = Path(__file__).resolve().parents[2]
NATIVE = ROOT / "bindings/python/native"

# Our struct, theirs, and every field. A field that we name differently is ours=theirs.
PYTHON_STRUCTS = [
    (
        "View",
        "Py_buffer",
        "address=buf exporter=obj bytes=len item_bytes=itemsize readonly dimensions=ndim format "
        "shape strides suboffsets internal",
    ),
    ("Member", "PyMemberDef", "name type offset flags doc"),
    ("Property", "PyGetSetDef", "name get set doc closure"),
    ("Slot", "PyType_Slot", "number=slot value=pfunc"),
    ("Spec", "PyType_Spec", "name bytes=basicsize item_bytes=itemsize flags slots"),
    (
        "__typeof__(((Builtin *)0)->definition)",
        "PyMethodDef",
        "name=ml_name entry=ml_meth flags=ml_flags doc=ml_doc",
    ),
]
PYTHON_CONSTANTS = {
    "VIEW_ANY": "PyBUF_FULL_RO",
    "FAST_CALL": "METH_FASTCALL | METH_KEYWORDS",
    "SLOT_GET_BUFFER": "Py_bf_getbuffer",
    "SLOT_GET_ATTRIBUTE": "Py_tp_descr_get",
    "SLOT_END": "Py_tp_dealloc",
    "SLOT_VISIT": "Py_tp_traverse",
    "SLOT_MEMBERS": "Py_tp_members",
    "SLOT_PROPERTIES": "Py_tp_getset",
    "MAY_BE_BASE": "Py_TPFLAGS_BASETYPE",
    "IS_COLLECTED": "Py_TPFLAGS_HAVE_GC",
    "MEMBER_OBJECT": "T_OBJECT",
    "MEMBER_BOOL": "T_BOOL",
    "MEMBER_UINT64": "T_ULONGLONG",
}

TENSOR_FIELDS = (
    "data device_type=device.device_type device_id=device.device_id dimensions=ndim "
    "type_code=dtype.code type_bits=dtype.bits type_lanes=dtype.lanes shape strides byte_offset"
)
DLPACK_STRUCTS = [
    ("Tensor", "DLTensor", TENSOR_FIELDS),
    ("Legacy", "DLManagedTensor", "tensor=dl_tensor context=manager_ctx deleter"),
    (
        "Versioned",
        "DLManagedTensorVersioned",
        "major=version.major minor=version.minor context=manager_ctx deleter flags "
        "tensor=dl_tensor",
    ),
]

# Ours<T> is a type of Python's as python.h spells it, where most structs are opaque.
SPELLING = """
#include <Python.h>
#include <type_traits>
#define _Thread_local thread_local
#include "python.h"

template <class T> struct Spelling { using Type = T; };
template <class T> using Ours = typename Spelling<T>::Type;
template <class T> struct Spelling<T *> { using Type = Ours<T> *; };
template <class T> struct Spelling<const T> { using Type = const Ours<T>; };
template <class R, class... A> struct Spelling<R(A...)> { using Type = Ours<R>(Ours<A>...); };
template <class R, class... A> struct Spelling<R(A..., ...)> {
    using Type = Ours<R>(Ours<A>..., ...);
};

#define SPELL(theirs, ours) template <> struct Spelling<theirs> { using Type = ours; };
SPELL(PyObject, Object) SPELL(PyTypeObject, Object) SPELL(PyFrameObject, Object)
SPELL(PyCodeObject, Object) SPELL(Py_buffer, View)
SPELL(PyThreadState, void) SPELL(PyInterpreterState, void)
SPELL(PyMethodDef, void) SPELL(PyType_Spec, void)
SPELL(PyGILState_STATE, int) SPELL(PyLockStatus, int)
static_assert(sizeof(PyGILState_STATE) == sizeof(int) && sizeof(PyLockStatus) == sizeof(int));

/* The collector's calls take an object as a void pointer. */
template <class Theirs, class Declared> constexpr bool fits =
    std::is_same_v<Ours<Theirs>, Declared>;
template <> constexpr bool fits<void(void *), void(Object *)> = true;

#define X(name, symbol, result, parameters) \\
    static_assert(fits<decltype(symbol), result parameters>, #symbol);
"""


def require(header):
    if not header.exists():
        pytest.skip(f"it needs {header}")
    return header


def python_h():
    return require(Path(sysconfig.get_path("include"), "Python.h"))


def dlpack_h():
    if prefixes := os.environ.get("TEST_LIBTORCH", "").split():
        return Path(prefixes[-1], "include/ATen/dlpack.h")
    pytest.skip("it needs dlpack.h, from a libtorch in TEST_LIBTORCH")


def complaints(header, lines, sources=NATIVE, language="c"):
    """Compiles the lines beside a real header and our sources, and returns the errors."""
    compiler, standard = {"c": ("cc", "c11"), "c++": ("c++", "c++17")}[language]
    if not shutil.which(compiler):
        pytest.skip(f"it needs the compiler {compiler}")
    command = [compiler, f"-std={standard}", "-fsyntax-only", "-x", language, "-"]
    command += ["-I", ROOT / "include", "-isystem", header.parent, "-iquote", require(sources)]
    text = "\n".join(lines)
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    return result.stderr if result.returncode else ""


def equal(ours, theirs):
    return f'_Static_assert((long long)({ours}) == (long long)({theirs}), "{ours} is {theirs}");'


def pairs(fields):
    return [(each.split("=")[0], each.split("=")[-1]) for each in fields.split()]


def layouts(structs):
    for ours, theirs, fields in structs:
        yield equal(f"sizeof({ours})", f"sizeof({theirs})")
        for our, their in pairs(fields):
            yield equal(f"offsetof({ours}, {our})", f"offsetof({theirs}, {their})")
            yield equal(f"sizeof((({ours} *)0)->{our})", f"sizeof((({theirs} *)0)->{their})")


def check_python_structs(sources):
    lines = [
        "#include <Python.h>",
        "#include <structmember.h>",
        # Python 3.15 renumbers some slots, and still accepts the older stable ABI's numbers.
        "#undef _Py_SLOT_COMPAT_VALUE",
        "#define _Py_SLOT_COMPAT_VALUE(older, newer) older",
        '#include "builtin.c"',
        '#include "types.c"',
        *layouts(PYTHON_STRUCTS),
        *(equal(ours, theirs) for ours, theirs in PYTHON_CONSTANTS.items()),
        # fields_of and type_of rely on the header's size, and on the type being its last field.
        equal(object.__basicsize__, "sizeof(PyObject)"),
        equal("sizeof(PyObject) - sizeof(Object *)", "offsetof(PyObject, ob_type)"),
    ]
    return complaints(python_h(), lines, sources)


def check_python_calls(sources):
    lines = [SPELLING, "PYTHON_CALLS(X)"]
    # This hides any call outside the stable ABI, which has had the buffer protocol since 3.11.
    if sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED"):
        lines.insert(0, "#define Py_LIMITED_API 0x030b0000")
    return complaints(python_h(), lines, sources, "c++")


def check_dlpack_structs(sources):
    lines = ["#include <dlpack.h>", '#include "dlpack.c"', *layouts(DLPACK_STRUCTS)]
    return complaints(dlpack_h(), lines, sources)


@pytest.mark.parametrize("check", [check_python_structs, check_python_calls, check_dlpack_structs])
def test_the_native_library_agrees_with_the_header(check):
    errors = check(NATIVE)
    assert not errors, errors


@pytest.mark.parametrize(
    ("check", "file", "right", "wrong", "named"),
    [
        (check_python_structs, "python.h", "bytes, item_bytes", "item_bytes, bytes", "itemsize"),
        (check_python_structs, "types.c", "SLOT_END = 52", "SLOT_END = 53", "Py_tp_dealloc"),
        (check_python_calls, "python.h", "long long, int)", "int, int)", "acquire_lock_timed"),
        (check_python_calls, "python.h", "Size, ptrdiff_t,", "Size, int,", "PyTuple_Size"),
        (check_dlpack_structs, "dlpack.c", "uint64_t flags;", "uint32_t flags;", "->flags"),
    ],
)
def test_a_wrong_declaration_is_found(tmp_path, check, file, right, wrong, named):
    sources = shutil.copytree(require(NATIVE), tmp_path / "native")
    (sources / file).write_text((NATIVE / file).read_text().replace(right, wrong))
    assert any("static" in line and named in line for line in check(sources).splitlines())


def test_the_calls_through_ctypes_agree_with_the_header(monkeypatch):
    names = {ctypes.c_void_p: "void *", ctypes.c_int64: "int64_t"}
    make_type, lines = ctypes.PYFUNCTYPE, []

    def recording(result, *parameters):
        def bind(where):
            listed = ", ".join(names[each] for each in parameters)
            lines.append(f"X(, {where[0]}, {names[result]}, ({listed}))")
            return make_type(result, *parameters)(where)

        return bind

    monkeypatch.setattr(ctypes, "PYFUNCTYPE", recording)
    native._require_main_interpreter()
    errors = complaints(python_h(), [SPELLING, *lines], language="c++")
    assert lines and not errors, errors


def dlpack_code_of(name):
    """Returns DLPack's name for the code of one of our dtypes."""
    if name.startswith("float8_"):
        return f"kDL{name.capitalize()}"
    family = name.rstrip("0123456789")
    return "kDLUInt" if family == "uint" else f"kDL{family.capitalize()}"


def test_the_package_agrees_with_dlpack():
    lines = [
        "#include <dlpack.h>",
        equal(1, "DLPACK_MAJOR_VERSION"),
        equal(dlpack.CPU, "kDLCPU"),
        equal(dlpack.CUDA, "kDLCUDA"),
        equal(dlpack.PINNED, "kDLCUDAHost"),
        equal(dlpack.MANAGED, "kDLCUDAManaged"),
        equal(dlpack._READ_ONLY, "DLPACK_FLAG_BITMASK_READ_ONLY"),
        equal(dlpack._COPIED, "DLPACK_FLAG_BITMASK_IS_COPIED"),
        *(equal(each.dlpack_code, dlpack_code_of(name)) for name, each in dtypes.ALL.items()),
        equal(ctypes.sizeof(native.Tensor), "sizeof(DLTensor)"),
    ]
    for ours, theirs in pairs(TENSOR_FIELDS):
        field = getattr(native.Tensor, ours)
        lines.append(equal(field.offset, f"offsetof(DLTensor, {theirs})"))
        lines.append(equal(field.size, f"sizeof(((DLTensor *)0)->{theirs})"))
    errors = complaints(dlpack_h(), lines)
    assert not errors, errors
