"""Describes the arrays that a call is given, whatever they are."""

from __future__ import annotations

import mmap
import os
from typing import Any, Literal

import numpy as np

from numbapool._checks import MOST_AXES, has_graph, warn_if_lazy
from numbapool._elements import Element
from numbapool._layout import Shape, overlaps_itself
from numbapool._libraries import NUMPY, library_of
from numbapool._masks import check_out, is_masked, mask_error
from numbapool._operand import Operand

ELEMENT = ("footprint", "weights")
LABELS = ("indices", "offsets")
#: The parameters that take arrays, but for `out`.
ARRAYS = ("grad", "x", "y", *ELEMENT, *LABELS)


def _check_items(value: Any, name: str, depth: int = 1) -> None:
    """Look in nested lists for what becoming an ndarray would drop or compute."""
    if isinstance(value, list | tuple) and not {int, float, bool}.issuperset(map(type, value)):
        if depth > MOST_AXES:
            raise ValueError(f"{name} is a list that holds itself, or is over {MOST_AXES} deep")
        for item in value:
            if is_masked(item):
                raise TypeError(
                    f"{name} is a list with masked entries, whose masks would be lost; "
                    f"pass np.ma.array({name})"
                )
            warn_if_lazy(item, name)
            _check_items(item, name, depth + 1)


def _host_array(value: Any, name: str) -> Any:
    _check_items(value, name)
    if has_graph(value):
        raise TypeError(
            f"{name} is a lazy {type(value).__name__}, but only a dask.array.Array that has axes, "
            f"without array.query-planning, can stay lazy; pass {name}.compute(), or for xarray "
            f"{name}.data"
        )
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from None
    if array.dtype.kind in "OSU" and array.ndim == 0:
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    if array.dtype == object and hasattr(value, "to_numpy"):
        raise TypeError(
            f"{name} has nullable or mixed dtypes, which NumPy reads as objects; if they are "
            f"numbers, pass {name}.to_numpy(float, na_value=np.nan)"
        )
    return array


def read_array(
    value: Any, name: str, masks: Literal["refuse", "keep", "zero"] = "refuse"
) -> Operand:
    """Describe the input `name`. Whatever is not on a GPU or a tensor is read as an ndarray.

    `masks` says what becomes of a masked array: an error, an operand with a mask, or
    one with zeros in the masked cells.
    """
    if type(value) is np.ndarray and value.dtype.isnative:
        return NUMPY.read(value, name)
    library = library_of(value)
    if library is not None and library is not NUMPY:
        return library.read(value, name)
    given = _host_array(value, name)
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


def _file_map(array: Any) -> Any:
    """Return the memory map that an array is a view of, if there is one."""
    found = None
    while isinstance(array, np.ndarray):
        found, array = array if isinstance(array, np.memmap) else found, array.base
    return found if isinstance(array, mmap.mmap) else None


def may_overlap(out: Operand, other: Operand) -> bool:
    """Tell whether two arrays could share memory, even at other addresses as two maps of a file."""
    if out.address - other.address in out.overlapping_from(other):
        return True
    a, b = _file_map(out.array), _file_map(other.array)
    if a is None or b is None or a is b:
        return False
    try:
        return os.path.samefile(a.filename, b.filename)
    except (OSError, TypeError):  # A file that has no name, or none any more, could be any.
        return True


def read_out(value: Any, shape: Shape, element: Element, masked: bool) -> Operand:
    """Describe an `out` argument, if it can take a result of this shape and type."""
    library = library_of(value)
    if library is None:
        raise TypeError(
            f"out must be an array of NumPy, PyTorch or a GPU, not {type(value).__name__}"
        )
    check_out(value, masked)
    out = library.read(value, "out")
    if out.shape != shape:
        raise ValueError(f"out must have the result's shape {shape}, not {out.shape}")
    if out.element is not element:
        raise TypeError(f"out must have the result's dtype {element}, not {out.element}")
    if out.array is not value or not library.is_writable(value):
        raise ValueError("out must be writable, but it is read-only")
    if overlaps_itself(shape, out.strides, element.size):
        raise ValueError(
            "out must have memory for each element, but it is broadcast or overlaps itself: "
            f"strides {out.strides}"
        )
    return out
