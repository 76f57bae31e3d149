"""from_dlpack consumes a capsule as DLPack asks, and runs its deleter exactly once."""

import ctypes
import itertools
import sys

import numpy as np
import pytest

import cupool

pytestmark = pytest.mark.parametrize("name", ["dltensor", "dltensor_versioned"])

Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class SameCapsule:
    """The usual adapter for a bare capsule, which gives it to everyone who asks."""

    def __init__(self, buffer, name):
        self.versioned, self.name = name != "dltensor", name
        self.capsule = buffer.__dlpack__(max_version=(int(self.versioned), 0), stream=-1)
        self.place = buffer.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.capsule

    def __dlpack_device__(self):
        return self.place

    @property
    def used(self):
        return f'"used_{self.name}"' in repr(self.capsule)

    def replace_deleter(self, replacement):
        """Returns a function that runs the deleter that the capsule had."""
        tensor = open_capsule(self.capsule, self.name.encode())
        field = ctypes.c_void_p.from_address(tensor + (16 if self.versioned else 56))
        original, field.value = (
            Deleter(field.value),
            ctypes.cast(replacement, ctypes.c_void_p).value,
        )
        return lambda: original(tensor)


def test_a_second_consumer_is_refused(on_host, name):
    array = SameCapsule(on_host.pool.upload(b"mine"), name)
    buffer = cupool.from_dlpack(array)
    assert array.used
    with pytest.raises(cupool.ArgumentError, match="no unused DLPack capsule"):
        cupool.from_dlpack(array)
    with pytest.raises(ValueError, match="PyCapsule"):
        np.from_dlpack(array)
    assert (on_host.pool.upload(b"else").tobytes(), buffer.tobytes()) == (b"else", b"mine")
    buffer.close()
    assert on_host.pool.stats().live_blocks == 0


def test_the_deleter_runs_once_after_the_gpu_has_finished(on_gpu, gate, name):
    array, calls = SameCapsule(on_gpu.pool.buffer(64, on_gpu.a), name), []
    deleter = Deleter(calls.append)
    finish = array.replace_deleter(deleter)
    buffer = cupool.from_dlpack(array, on_gpu.b)
    gate.hold(on_gpu.b)
    buffer.fill(1, wait=False)
    del array, buffer
    assert not calls
    gate.open()
    on_gpu.b.synchronize()
    assert len(calls) == 1
    finish()


def test_a_capsule_may_have_no_deleter(on_host, name):
    array = SameCapsule(on_host.pool.upload(b"mine"), name)
    finish = array.replace_deleter(None)
    cupool.from_dlpack(array).close()
    del array
    assert on_host.pool.stats().live_blocks == 1
    finish()


def test_a_deleter_in_python_leaves_an_exception_on_its_way(on_host, name):
    array, calls = SameCapsule(on_host.pool.buffer(8), name), []
    deleter = Deleter(lambda tensor: calls.append(tensor))
    finish = array.replace_deleter(deleter)
    with pytest.raises(ZeroDivisionError):
        print(cupool.from_dlpack(array), 1 / 0)
    assert len(calls) == 1
    finish()


def test_a_refused_capsule_stays_unconsumed(on_gpu, name):
    array = SameCapsule(on_gpu.pool.upload(b"mine"), name)
    place, array.place = array.place, (1, 0)
    with pytest.raises(cupool.ArgumentError, match="its capsule says"):
        cupool.from_dlpack(array)
    array.place = place

    # This refusal comes later, when the memory is wrapped.
    def close_the_stream(**options):
        on_gpu.a.close()
        return array.capsule

    array.__dlpack__ = close_the_stream
    with pytest.raises(cupool.ClosedError):
        cupool.from_dlpack(array, on_gpu.a)
    assert not array.used
    assert cupool.from_dlpack(array).tobytes() == b"mine" and array.used


def interrupt_at(step, function, *arguments):
    """Raises KeyboardInterrupt before one of a call's instructions, and says if it had so many."""
    steps = itertools.count()

    def trace(frame, event, argument):
        frame.f_trace_opcodes = True
        if frame.f_code.co_name == "__del__":
            return None
        if event == "opcode" and next(steps) == step:
            raise KeyboardInterrupt
        return trace

    # Python 3.12 reports no instructions unless some frame asks for them before tracing starts.
    sys._getframe().f_trace_opcodes = True
    sys.settrace(trace)
    try:
        function(*arguments)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def test_ctrl_c_at_any_instruction_leaves_the_capsule_one_owner(on_host, name):
    outcomes, calls = set(), []
    deleter = Deleter(calls.append)
    for step in itertools.count():
        array = SameCapsule(on_host.pool.buffer(8), name)
        finish = array.replace_deleter(deleter)
        if not interrupt_at(step, cupool.from_dlpack, array, on_host.a):
            finish()
            break
        assert len(calls) == array.used, step
        outcomes.add(array.used)
        if calls:
            calls.clear()
            finish()
    assert outcomes == {False, True} and on_host.pool.stats().live_blocks == 0
