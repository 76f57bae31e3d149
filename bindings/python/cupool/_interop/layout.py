"""What every exchange protocol says about an array."""

from collections.abc import Sequence
from typing import NamedTuple

from .._errors import refusal
from .dtypes import DType


class Layout(NamedTuple):
    """An array that is contiguous in row-major order."""

    ptr: int
    dtype: DType
    shape: tuple[int, ...]
    readonly: bool


def for_export(layout: Layout) -> Layout:
    """Checks an array for a consumer that may run kernels on it. An empty one gets no address.

    A kernel faults on a misaligned element, and the whole context is then lost.
    """
    if 0 in layout.shape:
        return layout._replace(ptr=0)
    if excess := layout.ptr % layout.dtype.itemsize:
        raise BufferError(
            f"the buffer is not aligned for {layout.dtype.name}: its address is {excess} past a "
            f"multiple of {layout.dtype.itemsize}; export a copy, which Pool.upload makes"
        )
    return layout


def require_row_major(shape: Sequence[int], strides: Sequence[int], step: int) -> None:
    """Refuses an array with gaps, or in another order. step is the stride of one element."""
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size > 1 and stride != step and 0 not in shape:
            raise refusal("the array is not contiguous in row-major order; pass a contiguous copy")
        step *= size
