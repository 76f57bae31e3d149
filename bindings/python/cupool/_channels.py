"""Finds the pipe or socket by which multiprocessing is about to send what it is pickling.

A buffer's descriptor is tied to that channel, so that a receiver which dies before reading it leaks
nothing. multiprocessing does not tell a reducer where the pickle goes, so this asks the call stack.
"""

import functools
import inspect
import os
import weakref
from collections.abc import Callable
from multiprocessing import context
from types import CodeType
from typing import Any

_stand_ins: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


@functools.cache
def _senders() -> dict[CodeType, Callable[[dict[str, Any]], Any]]:
    """Each function that pickles and sends, and how to find its Connection among its variables."""
    from multiprocessing.connection import Connection
    from multiprocessing.queues import Queue, SimpleQueue

    return {
        Connection.send.__code__: lambda variables: variables["self"],
        SimpleQueue.put.__code__: lambda variables: variables["self"]._writer,
        Queue._feed.__code__: lambda variables: variables["send_bytes"].__self__,  # type: ignore[attr-defined]
    }


def _stand_in_for(popen: Any) -> int:
    """A new process's arguments are pickled before their pipe exists. So they are tied to another
    pipe, which breaks when the process has ended and the program has let go of it."""
    # Importing this registers an exit handler, whose place in the order is the program's affair.
    from multiprocessing import util

    if popen not in _stand_ins:
        reader, _stand_ins[popen] = os.pipe()
        for end in (reader, _stand_ins[popen]):
            # weakref.finalize would also run at exit, before multiprocessing joins the process.
            util.Finalize(popen, os.close, (end,))
    return _stand_ins[popen]


def current_channel() -> int | None:
    """The channel's file descriptor, or None if the program has called the pickler itself."""
    if popen := context.get_spawning_popen():
        return _stand_in_for(popen)
    frame = inspect.currentframe()
    while frame and frame.f_code not in _senders():
        frame = frame.f_back
    if not frame:
        return None
    variables = frame.f_locals
    connection = _senders()[frame.f_code](variables)
    # Before Python 3.13 this is a copy that the frame keeps, and it would keep the buffer alive.
    if isinstance(variables, dict):
        variables.clear()
    return int(connection.fileno())
