"""What a pool does when it is short of memory."""

import _thread
import gc
import threading
import weakref
from collections.abc import Callable

from .. import raw
from .._errors import check
from .handle import Handle, sized
from .native import native

PressureCallback = Callable[[int, int], object]

_states: "weakref.WeakValueDictionary[int, PoolState]" = weakref.WeakValueDictionary()


class PoolState:
    """The pressure settings and the export that all Pool objects for one native pool share."""

    def __init__(self, pool: Handle, pool_id: int) -> None:
        self.collects = True
        self.found_garbage = False  # in the last collection
        self.callbacks: list[PressureCallback] = []
        self.export: object = None
        self._hook = Handle()
        relieve = native().guard_pressure(_relieve)
        options = sized(raw.cupool_pressure_options, relieve=relieve, user_data=pool_id)
        check(raw.cupool_pool_on_pressure(pool, options, self._hook))


def state_of(pool: Handle, pool_id: int) -> PoolState:
    return _states.get(pool_id) or _states.setdefault(pool_id, PoolState(pool, pool_id))


def _run(pool_id: int, nbytes: int, attempt: int) -> None:
    """The pressure callback. ctypes passes any exception from it to sys.unraisablehook."""
    state = _states.get(pool_id)
    if state is None:
        return
    try:
        try:
            for callback in tuple(state.callbacks):
                callback(nbytes, attempt)
        finally:
            # A full collection is slow, and another can find more only if a callback or a finalizer
            # has dropped references since the last.
            if state.collects and (attempt == 0 or state.callbacks or state.found_garbage):
                state.found_garbage = gc.collect() > 0
    except KeyboardInterrupt:
        # An exception cannot unwind through the native allocation that called this. Raise it again
        # from a timer, by when that call has returned.
        threading.Timer(0.05, _thread.interrupt_main).start()


_relieve = raw.cupool_pressure_callback(_run)
