"""Imports made-up DLPack capsules on the simulated driver. A model says which must be refused.

An import that is accepted must describe the producer's bytes, and export the same tensor again.
Either way, the producer's deleter runs exactly once, and not while the buffer lives. The capsule is
renamed only if the import is accepted.
"""

import ctypes
import io
import math
import os
import sys
import traceback
from ctypes import c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as address
from types import SimpleNamespace

import cupool

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
LEGACY, VERSIONED = b"dltensor", b"dltensor_versioned"
NAMES = [VERSIONED, LEGACY, VERSIONED, b"used_" + LEGACY, b"used_" + VERSIONED, None]
TYPES = {
    (code, bits, 1): name if name == "bool" else f"{name}{bits}"
    for code, name, widths in [
        (0, "int", (8, 16, 32, 64)),
        (1, "uint", (8, 16, 32, 64)),
        (2, "float", (16, 32, 64)),
        (4, "bfloat", (16,)),
        (5, "complex", (64, 128)),
        (6, "bool", (8,)),
    ]
    for bits in widths
}
FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
TYPES |= {(code, 8, 1): f"float8_{name}" for code, name in enumerate(FLOAT8, 7)}
CONTENTS = bytes(i % 251 for i in range(4096))


class Tensor(ctypes.Structure):
    _fields_ = (
        *[("data", c_uint64), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", address), ("strides", address), ("byte_offset", c_uint64)],
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", address), ("deleter", address))


class Versioned(ctypes.Structure):
    _fields_ = (
        *[("major", c_uint32), ("minor", c_uint32), ("context", address), ("deleter", address)],
        *[("flags", c_uint64), ("tensor", Tensor)],
    )


program = ctypes.PyDLL(None)


def bind(name, *types):
    return ctypes.PYFUNCTYPE(*types)((name, program))


malloc, free = bind("malloc", address, ctypes.c_size_t), bind("free", None, address)
new_capsule = bind("PyCapsule_New", ctypes.py_object, address, c_char_p, address)
open_capsule = bind("PyCapsule_GetPointer", address, ctypes.py_object, c_char_p)
is_named = bind("PyCapsule_IsValid", ctypes.c_int, address, c_char_p)

gpu = cupool.Device(0)
streams = [None, cupool.Stream(gpu), cupool.Device("host").stream, cupool.Device(1).stream]
foreign = ctypes.create_string_buffer(CONTENTS)
ours = [cupool.Pool(gpu, kind=kind).upload(CONTENTS) for kind in ("device", "pinned", "managed")]
# The address, the DLPack device type that is true of it, and whether cupool knows its end.
MEMORIES = [
    (ctypes.addressof(foreign), CPU, False),
    *zip((each.ptr for each in ours), (CUDA, PINNED, MANAGED), [True] * 3, strict=True),
    (0, CUDA, False),
    (0, CPU, False),
]


# ---- The producer ----


def describe(data):
    """Zeros give a valid array, and each other byte takes it a step away from that."""
    read = io.BytesIO(data).read

    def number(size=1, signed=False):
        return int.from_bytes(read(size), "little", signed=signed)

    def usually(value, size):
        return value if number() < 224 else number(size, signed=True)

    def mostly(choices):
        return choices[usually(0, 1) % len(choices)]

    it = SimpleNamespace(name=NAMES[number() % len(NAMES)], stream=mostly(streams))
    it.data, it.truth, it.bounded = MEMORIES[number() % len(MEMORIES)]
    it.claim = (usually(it.truth, 1), usually(0, 1))
    it.device = (usually(it.claim[0], 1), usually(it.claim[1], 1))
    it.version, it.flags, it.old = usually(1, 4) % 2**32, number(), number() >= 192
    code, bits, _ = list(TYPES)[number() % len(TYPES)]
    it.type = (usually(code, 1) % 256, usually(bits, 1) % 256, usually(1, 2) % 2**16)
    it.offset = usually(number(), 8) % 2**64
    it.ndim = usually(number() % 5, 1) if number() < 250 else number(4, signed=True)
    listed = range(it.ndim if it.ndim <= 64 else 0)
    it.shape = [usually((number() + 1) % 8, 8) for _ in listed]
    it.strides = [usually(math.prod(it.shape[i + 1 :]), 8) for i in listed]
    it.strides = [c_int64(each).value for each in it.strides]
    it.has_shape, it.has_strides = mostly([True, False]), number() % 2
    return it


class Producer:
    """Each part is a separate allocation, so that ASan sees any read past it or after its end."""

    def __init__(self, it):
        self.it, self.parts, self.made, self.deleted = it, [], 0, 0
        self.consumed = False
        self.callbacks = [ctypes.PYFUNCTYPE(None, address)(f) for f in (self.destroy, self.delete)]
        self.destructor, self.deleter = (ctypes.cast(f, address) for f in self.callbacks)

    def place(self, value):
        self.parts.append(malloc(ctypes.sizeof(value)))
        return ctypes.memmove(self.parts[-1], ctypes.byref(value), ctypes.sizeof(value))

    def destroy(self, capsule):
        if is_named(capsule, self.it.name):
            self.delete(None)
        else:
            self.consumed = bool(is_named(capsule, b"used_" + self.it.name))

    def delete(self, managed):
        self.deleted += 1
        while self.parts:
            free(self.parts.pop())

    def __dlpack_device__(self):
        return self.it.claim

    def __dlpack__(self, stream=None, **newer):
        it = self.it
        if newer and it.old:
            raise TypeError("max_version is unknown")
        shape, strides = (
            self.place((c_int64 * len(values))(*values)) if present else None
            for values, present in ((it.shape, it.has_shape), (it.strides, it.has_strides))
        )
        tensor = Tensor(it.data, *it.device, it.ndim, *it.type, shape, strides, it.offset)
        if it.name != VERSIONED:
            managed = Legacy(tensor, None, self.deleter)
        elif it.version == 1:
            managed = Versioned(1, 3, None, self.deleter, it.flags, tensor)
        else:
            # Nothing after the deleter is known of another major version.
            managed = (c_uint64 * 3)(it.version)
        self.made += 1
        return new_capsule(self.place(managed), it.name, self.destructor)


# ---- The model ----


def is_contiguous(it):
    return 0 in it.shape or all(
        it.shape[i] == 1 or it.strides[i] == math.prod(it.shape[i + 1 :]) for i in range(it.ndim)
    )


def must_be_refused(it):
    kinds = {it.claim[0], it.device[0]}
    if (
        it.name not in (LEGACY, VERSIONED)
        or (it.name == VERSIONED and it.version != 1)
        or not kinds <= {CPU, CUDA, PINNED, MANAGED}
        or (CUDA in kinds and bool(kinds & {CPU, PINNED}))
        or (kinds == {CUDA} and it.claim != it.device)
        or (it.claim[0] in (CUDA, MANAGED) and it.claim[1] < 0)
        or it.type not in TYPES
        or not 0 <= it.ndim <= 64
        or (it.ndim and not it.has_shape)
        or any(size < 0 for size in it.shape)
        or (it.has_strides and not is_contiguous(it))
    ):
        return True
    nbytes = math.prod(it.shape) * it.type[1] // 8
    return it.data + it.offset + nbytes >= 2**63 or bool(
        nbytes and (not it.data or (it.bounded and it.offset < 4096 < it.offset + nbytes))
    )


def must_be_accepted(it):
    """Between the two lie false addresses and devices, which an importer can only sometimes see."""
    nbytes = math.prod(it.shape) * it.type[1] // 8
    return (
        it.claim == it.device == (it.truth, 0)
        and it.stream in streams[:2]
        and it.offset + max(nbytes, 1) <= 4096
    )


def check_buffer(it, buffer):
    ptr, nbytes = it.data + it.offset, math.prod(it.shape) * it.type[1] // 8
    readonly = it.name == VERSIONED and it.flags % 2 == 1
    assert (buffer.ptr, buffer.nbytes, buffer.readonly) == (ptr, nbytes, readonly)
    assert (buffer.dtype, buffer.shape) == (TYPES[it.type], tuple(it.shape))
    assert buffer.kind != "device" or buffer.device.ordinal >= 0
    if not must_be_accepted(it):
        return
    assert buffer.tobytes() == CONTENTS[it.offset : it.offset + nbytes]
    misaligned = bool(nbytes and ptr % (it.type[1] // 8))
    try:
        capsule = buffer.__dlpack__(max_version=(1, 0), stream=-1)
    except BufferError:
        assert misaligned
        return
    assert not misaligned
    again = Versioned.from_address(open_capsule(capsule, VERSIONED))
    tensor = again.tensor
    assert (again.flags, tensor.data + tensor.byte_offset) == (readonly, ptr if nbytes else 0)
    assert (tensor.code, tensor.bits, tensor.lanes, tensor.ndim) == (*it.type, it.ndim)
    shape, strides = ((c_int64 * it.ndim).from_address(at) for at in (tensor.shape, tensor.strides))
    assert list(shape) == it.shape
    assert is_contiguous(SimpleNamespace(shape=shape, strides=strides, ndim=it.ndim))


def check(it):
    producer = Producer(it)
    sys.settrace(follow)
    try:
        buffer = cupool.from_dlpack(producer, it.stream)
    except cupool.Error as error:
        assert must_be_refused(it) or not must_be_accepted(it), error
        assert "; " in str(error), error
        accepted = False
    else:
        assert not must_be_refused(it), buffer
        accepted = True
        sys.settrace(None)
        check_buffer(it, buffer)
        assert not producer.deleted
        stream = buffer.stream
        buffer.close()
        stream.synchronize()
    sys.settrace(None)
    assert producer.made == producer.deleted <= 1
    assert producer.consumed == accepted


# ---- libFuzzer ----

counters = (c_uint8 * (1 << 14)).in_dll(program, "fuzz_counters")
steps = {}


def follow(frame, event, argument):
    """Counts each step from one line of the parser to another."""
    code, before = frame.f_code, 0
    if not code.co_filename.endswith("_imports.py") and "_interop" not in code.co_filename:
        return None

    def on_line(frame, event, argument):
        nonlocal before
        index = steps.setdefault((code, before, frame.f_lineno, event), len(steps))
        counters[index] = min(counters[index] + 1, 255)
        before = frame.f_lineno
        return on_line

    return on_line


@ctypes.CFUNCTYPE(None, address, ctypes.c_size_t)
def one_input(start, count):
    it = describe(ctypes.string_at(start, count))
    try:
        check(it)
    except BaseException:
        print(it, traceback.format_exc(), sep="\n", file=sys.stderr, flush=True)
        os.abort()


address.in_dll(program, "fuzz_one_input").value = ctypes.cast(one_input, address).value
