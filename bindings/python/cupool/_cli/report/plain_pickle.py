"""Reads a pickle that holds only lists, dicts, strings and numbers.

The pickle module is not safe on a stranger's file, even with find_class overridden. A few bytes
can make it allocate gigabytes for its memo, or crash or hang while it hashes a nested tuple. So
pickletools splits the file into opcodes here, and this module builds the values from them. It
imports nothing, calls nothing and hashes only strings.
"""

import io
import pickletools
from typing import Any

from .problems import Refusal
from .source import Progress

# The kinds of opcode. A value's opcode has that value as its argument.
_VALUES = {
    *("NONE", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("SHORT_BINUNICODE", "BINUNICODE", "SHORT_BINBYTES", "BINBYTES"),
}
_CODE = {
    *("GLOBAL", "STACK_GLOBAL", "INST", "OBJ", "REDUCE", "BUILD", "NEWOBJ", "NEWOBJ_EX"),
    *("EXT1", "EXT2", "EXT4", "PERSID", "BINPERSID"),
}
_SEQUENCES = {"EMPTY_LIST": 0, "EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}

# An empty list takes one byte in a pickle and about 60 in memory. A real snapshot has 20 bytes or
# more for each container, so a file that is much denser is refused before it can fill the memory.
_MIN_BYTES_PER_CONTAINER = 10
_FREE_CONTAINERS = 10_000


class _Builder:
    """The pickle's stack machine. A tuple becomes a list, and a dict keeps only its string keys.

    A damaged pickle makes it raise IndexError or ValueError.
    """

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.memo: list[Any] = []
        self._marks: list[int] = []
        self._containers = 0

    def _pop(self, count: int | None) -> list[Any]:
        """Takes so many values off the stack, or with None all those since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if not 0 <= start <= len(self.stack):
            raise IndexError
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def _top(self, kind: type) -> Any:
        if not isinstance(self.stack[-1], kind):
            raise ValueError
        return self.stack[-1]

    def _push(self, container: Any, position: int) -> None:
        self._containers += 1
        if self._containers > _FREE_CONTAINERS + position // _MIN_BYTES_PER_CONTAINER:
            raise Refusal("it is a pickle of little but lists and dicts, not a PyTorch snapshot")
        self.stack.append(container)

    def step(self, name: str, argument: Any, position: int) -> None:
        if name in _VALUES:
            self.stack.append(argument)
        elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            # Writers number the memo's entries in order, so it never needs to have gaps.
            if argument not in (None, len(self.memo)):
                raise ValueError
            self.memo.append(self.stack[-1])
        elif name == "MARK":
            self._marks.append(len(self.stack))
        elif name == "EMPTY_DICT":
            self._push({}, position)
        elif name in _SEQUENCES or name == "TUPLE":
            self._push(self._pop(_SEQUENCES.get(name)), position)
        elif name in ("APPEND", "APPENDS"):
            values = self._pop(1 if name == "APPEND" else None)
            self._top(list).extend(values)
        elif name in ("SETITEM", "SETITEMS"):
            values = self._pop(2 if name == "SETITEM" else None)
            pairs = zip(values[::2], values[1::2], strict=True)
            self._top(dict).update([pair for pair in pairs if isinstance(pair[0], str)])
        elif name in ("NEWTRUE", "NEWFALSE"):
            self.stack.append(name == "NEWTRUE")
        elif name in _CODE:
            raise Refusal(
                "it is a pickle that names a class or a function, which a PyTorch memory snapshot "
                "never does; nothing in it was run"
            )
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise Refusal(f"it is a pickle with the opcode {name}, which no PyTorch snapshot has")


def load(data: bytes, progress: Progress) -> Any:
    builder = _Builder()
    push, memo, due = builder.stack.append, builder.memo, 0
    operations: Any = pickletools.genops(io.BytesIO(data))
    try:
        for opcode, argument, position in operations:
            # Most of a snapshot is references to the frames that its stack traces share.
            if opcode.name in ("BINGET", "LONG_BINGET"):
                push(memo[argument])
            else:
                builder.step(opcode.name, argument, position)
            if position > due:
                progress(position)
                due += 1 << 18
        return builder.stack[-1]
    except (IndexError, ValueError, OverflowError):
        raise Refusal("it is a pickle that is cut off or damaged") from None
