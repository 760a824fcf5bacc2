"""The supported dtypes, and how kernels turn their stored bits into numbers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from numbapool._base import checks
from numbapool._base.memo import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """One dtype. NumPy's dtypes will not do, because they lack bfloat16."""

    name: str
    #: "b", "i", "u" or "f", as in NumPy.
    kind: str
    #: What kernels load and store.
    stored: np.dtype[Any]
    #: What holds every value exactly and supports arithmetic.
    exact: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def size(self) -> int:
        """Bytes per element."""
        return self.stored.itemsize

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and the highest value, as Python numbers."""
        if self.kind == "f":
            return -np.inf, np.inf
        if self.kind == "b":
            return 0, 1
        return int(np.iinfo(self.stored).min), int(np.iinfo(self.stored).max)

    def decode(self, stored: Any) -> Any:
        """Turn stored lanes into values of the `exact` dtype."""
        if self is BFLOAT16:
            return (stored.astype(np.uint32) << 16).view(np.float32)
        if self is BOOL:
            # A view of other bytes can hold a true that is not 1.
            return np.minimum(stored, 1)
        if self is WHERE:
            return 1 - np.minimum(stored, 1)
        return stored.astype(self.exact)

    def encode(self, values: Any) -> Any:
        """Round lanes to the nearest stored value. Integers must be in range already."""
        if self.kind == "f" and self.size == 2 and values.dtype == np.float64:
            values = _rounded_to_odd(values)
        if self is not BFLOAT16:
            return (1 - values if self is WHERE else values).astype(self.stored)
        single = values.astype(np.float32)
        bits = single.view(np.uint32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return np.where(single != single, 0x7FC0, nearest_even).astype(np.uint16)


def _rounded_to_odd(values: Any) -> Any:
    """Cut float64 to float32, with the last bit set if any were lost.

    Halves are made from float32. The nearest one could be a tie that the value itself is not.
    """
    single = values.astype(np.float32)
    back = single.astype(np.float64)
    towards_zero = single.view(np.uint32) - (abs(back) > abs(values)).astype(np.uint32)
    return (towards_zero | (back != values).astype(np.uint32)).view(np.float32)


def _dtype(name: str, stored: str = "", exact: str = "", kind: str = "") -> DType:
    kind = kind or np.dtype(name).kind
    return DType(name, kind, np.dtype(stored or name), np.dtype(exact or stored or name))


BOOL = _dtype("bool", stored="uint8")
#: A bool that kernels read as its opposite. So `where`, like a mask, tells them what is missing.
WHERE = _dtype("where", stored="uint8", kind="b")
BFLOAT16 = _dtype("bfloat16", stored="uint16", exact="float32", kind="f")
FLOAT16 = _dtype("float16", exact="float32")
FLOAT32 = _dtype("float32")
FLOAT64 = _dtype("float64")
SIGNED = tuple(_dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UNSIGNED = tuple(_dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
INT64, UINT64 = SIGNED[-1], UNSIGNED[-1]
DTYPES = {one.name: one for one in (BOOL, *SIGNED, *UNSIGNED, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)}


@lru_cache(maxsize=256, typed=True)
def _find(dtype: Any) -> DType | None:
    if type(dtype).__module__ == "torch":
        return DTYPES.get(str(dtype).removeprefix("torch."))
    return DTYPES.get(dtype if dtype in DTYPES else np.dtype(dtype).name)


def dtype_named(dtype: Any) -> DType | None:
    """Return the dtype that a NumPy or PyTorch dtype, or its name, stands for, if any."""
    try:
        return _find(dtype)
    except (TypeError, ValueError, SyntaxError):  # NumPy parses a string with a comma as Python.
        return None


def dtype_of(dtype: Any, argument: str) -> DType:
    """Return the dtype of an array's dtype."""
    found = dtype_named(dtype)
    if found is None:
        raise TypeError(
            f"{argument} must be bool, an integer type, float16, bfloat16, float32 or float64, "
            f"not {dtype}"
        )
    return found


def result_dtype(dtype: Any) -> DType | None:
    """Validate the `dtype` that a caller asks for."""
    if dtype is None:
        return None
    if (found := dtype_named(dtype)) and found.kind != "b":
        return found
    named = isinstance(dtype, np.dtype) or checks.is_instance(dtype, "torch", "dtype")
    given = dtype if named else getattr(dtype, "__name__", checks.show(dtype))
    raise TypeError(
        f"dtype must be an integer type, float16, bfloat16, float32 or float64, not {given}"
    )
