"""NumPy's masked arrays: what a call makes of their masks, and how it returns one."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._base.checks import is_instance


def is_masked(value: Any) -> bool:
    """Tell whether a value is a masked array, without importing `numpy.ma`."""
    return is_instance(value, "numpy.ma", "MaskedArray")


def mask_error(
    name: str, why: str = "but only the data and their gradient can have a mask"
) -> TypeError:
    """Return the error for a mask that would be lost."""
    return TypeError(
        f"{name} is a masked array, {why}; "
        f"give the masked cells a value first, as {name}.filled(value) does"
    )


def _owner(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _needs_new_mask(out: Any, inputs: Iterable[Any]) -> bool:
    """Tell whether `out` has no mask yet, or has that of an input whose data are elsewhere."""
    return out.mask is np.ma.nomask or any(
        (_owner(out.mask) is _owner(one.mask) and _owner(out) is not _owner(one))
        or (np.may_share_memory(out.mask, one.mask) and not np.may_share_memory(out, one))
        for one in filter(is_masked, inputs)
    )


def check_out(out: Any, masked: bool, inputs: Iterable[Any]) -> None:
    """Refuse an `out` that is not masked just as the result is, or whose mask would be lost."""
    if is_masked(out) != masked:
        raise TypeError(
            "out must be a masked array, to take the result's mask"
            if masked
            else "out is a masked array, but the result has no mask; pass out.data"
        )
    if not masked:
        return
    if out.hardmask or not (out.mask is np.ma.nomask or out.mask.flags.writeable):
        raise ValueError("out must have a mask that can be changed, not a hard or read-only one")
    # A masked array is a view of its data. A slice of it is a view of a view of those.
    if isinstance(getattr(out.base, "base", None), np.ndarray) and _needs_new_mask(out, inputs):
        raise ValueError(
            "out is a view of an array that has no mask yet, or that shares its mask with an "
            "input, so the result's mask could not reach that array. Start from np.ma.masked_all, "
            "or give the whole array a mask of its own, as np.ma.array(a, mask=False) does for "
            "a plain one and a.copy() for one that is shared"
        )


def with_mask(data: NDArray[Any], mask: NDArray[np.bool_], source: Any) -> Any:
    """Return a masked array. It has the fill value that `source` was given, if its dtype can."""
    result = np.ma.MaskedArray(data, mask)
    # A default fill value may not fit its own dtype, and bfloat16 has none.
    with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
        given = source.view().fill_value
        kept: Any = np.array(given).astype(data.dtype)[()]
        if given != np.ma.array(np.zeros(1, source.dtype)).fill_value and (
            kept == given or (kept != kept and given != given)
        ):
            result.fill_value = kept
    return result


def set_mask(out: Any, mask: NDArray[np.bool_], inputs: Iterable[Any]) -> None:
    """Give `out` a mask, without changing that of an input whose data it has left alone."""
    if _needs_new_mask(out, inputs):
        # `unshare_mask` would miss that `-x` has the very mask of `x`.
        out._mask = np.zeros_like(out.data, bool)
    np.copyto(out.mask, mask)
