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


def require_row_major(shape: Sequence[int], strides: Sequence[int], step: int) -> None:
    """Refuses an array with gaps, or in another order. step is the stride of one element."""
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size > 1 and stride != step and 0 not in shape:
            raise refusal("the array is not contiguous in row-major order; pass a contiguous copy")
        step *= size
