"""The types whose fields the built-in functions read. native/types.h describes them."""

from typing import Any

from .builtin import builtin_type


@builtin_type
class ResourceBase:
    _handle: Any
    _default_stream: Any
    _kind: str


@builtin_type
class BufferBase:
    """It releases its handle when it is freed."""

    _handle: Any
    _items: Any
    _kind: str
    _nbytes: int
    _readonly: bool
    _stream: Any

    @property
    def ptr(self) -> int:
        """The address. It keeps nothing alive."""


@builtin_type
class Exporter:
    """Gives a memoryview the memory that these fields describe."""

    _address: int
    _holder: object
    _items: Any  # the dtype and shape, where the view stands for a whole array
    _nbytes: int
    _readonly: bool
