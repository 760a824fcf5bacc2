"""Describes the arrays that a call is given, whatever they are."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from numbapool._arrays.libraries import NUMPY, is_plain, library_of
from numbapool._arrays.masks import is_masked, mask_error
from numbapool._arrays.operand import Operand
from numbapool._arrays.unwrapping import unwrapped
from numbapool._base.carried import carried_by, unit_error
from numbapool._base.dtypes import DType
from numbapool._geometry.layout import Shape, overlaps_itself


def read_array(
    value: Any, name: str, masks: Literal["refuse", "keep", "zero"] = "refuse"
) -> Operand:
    """Describe the input `name`. Whatever is not on a GPU or a tensor is read as an ndarray.

    `masks` says what becomes of a masked array: an error, an operand with a mask, or
    one with zeros in the masked cells. Only the data keep their mask, or may have a unit.
    """
    if type(value) is np.ndarray and value.dtype.isnative:
        return NUMPY.read(value, name)
    takes_unit = name == "x" or masks == "keep"
    given = value if is_plain(value) else unwrapped(value, name, takes_unit)
    library = library_of(given)
    if library is not None and library is not NUMPY:
        return library.read(given, name)
    array = np.asarray(given, None if given.dtype.isnative else given.dtype.newbyteorder())
    operand = NUMPY.read(array, name)
    if not is_masked(given):
        return operand
    if masks == "refuse":
        raise mask_error(name)
    mask = np.ma.getmaskarray(given)
    if masks == "keep":
        return operand._replace(mask=NUMPY.read(mask, name), given=given)
    return NUMPY.read(np.where(mask, np.zeros((), array.dtype), array), name)._replace(given=given)


def read_out(value: Any, shape: Shape, dtype: DType) -> Operand:
    """Describe an `out` argument, if it can take a result of this shape and type."""
    library = library_of(value)
    if library is None:
        raise TypeError(
            f"out must be an array of NumPy, PyTorch or a GPU, not {type(value).__name__}"
        )
    if not is_plain(value):
        mask, unit = carried_by(value, "out")
        if unit:
            raise unit_error("out", unit)
        if mask is not None and not is_masked(value):
            raise TypeError(
                f"out is a {type(value).__name__}, whose mask cannot be written; "
                "pass a plain array, or one of numpy.ma if the result is masked"
            )
    out = library.read(value, "out")
    if out.shape != shape:
        raise ValueError(f"out must have the result's shape {shape}, not {out.shape}")
    if out.dtype is not dtype:
        raise TypeError(f"out must have the result's dtype {dtype}, not {out.dtype}")
    if out.array is not value or not library.is_writable(value):
        raise ValueError("out must be writable, but it is read-only")
    if overlaps_itself(shape, out.strides, dtype.size):
        raise ValueError(
            "out must have memory for each element, but it is broadcast or overlaps itself: "
            f"strides {out.strides}"
        )
    return out
