"""Checks the arguments of morphology: a structuring element, and a border."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.carried import check_bare
from numbapool._base.dtypes import DType
from numbapool._engine.call import host_values
from numbapool._geometry.parsing import pooled_axes, sliding_window
from numbapool._geometry.stencil import MODES, Border
from numbapool._geometry.window import Window
from numbapool._ops.extremes import Extremes, extreme_dtype
from numbapool._ops.record import Arguments, Role


def _read_footprint(footprint: Any, name: str) -> Operand:
    operand = read_array(footprint, name)
    values = operand.dtype.decode(host_values(operand))
    if not operand.shape or (
        len(operand.shape) == 1 and operand.dtype.kind != "b" and (values > 1).any()
    ):
        given = checks.show(values.tolist())
        raise (ValueError if operand.shape else TypeError)(
            f"footprint must be an array whose non-zero cells belong to the element, not {given}; "
            f"for a box, give size={given}"
        )
    if not values.any():
        raise ValueError(
            f"footprint must have a non-zero cell, but this one of shape {operand.shape} has none; "
            "for a box, give size="
        )
    return operand._replace(values=values != 0)


ELEMENT = {
    "footprint": Role(
        _read_footprint, shared=True, by_value=True, instead="to learn one, give weights"
    ),
    "weights": Role(read_array, shared=True),
}


def _line_up(
    weights: tuple[int, ...], shape: tuple[int, ...], pooled: tuple[int, ...]
) -> tuple[tuple[int, ...], int | None]:
    """Return the array's axis for each of the weights', and the unpooled one they vary along."""
    if len(weights) == len(pooled):
        return pooled, None
    axes = tuple(range(len(shape) - len(weights), len(shape)))
    if axes[0] < 0 or axes[0] > min(pooled) or len(weights) < len(pooled):
        raise ValueError(
            f"weights of shape {weights} must have one axis for each of the pooled axes {pooled}, "
            f"or line up with trailing axes of the array's shape {shape} that include them all"
        )
    varying = {
        axis: n for axis, n in zip(axes, weights, strict=True) if axis not in pooled and n != 1
    }
    if len(varying) > 1 or any(length != shape[axis] for axis, length in varying.items()):
        raise ValueError(
            f"weights of shape {weights} line up with the trailing axes of the array's shape "
            f"{shape}. Along the axes that are not pooled they must have length 1, except that "
            "one may have the array's length"
        )
    return axes, next(iter(varying), None)


class Morphology(Extremes):
    """The arguments of morphology."""

    def __init__(self, given: Arguments) -> None:
        super().__init__(given, self._box)
        dtype = given["x"].dtype and extreme_dtype(given["x"], given.get("weights"))
        self.border = _border(given.get("mode", "ignore"), given.get("cval", 0), dtype)
        if self.labels and self.border != Border():
            raise ValueError(
                f"return_offsets needs mode='ignore', not {self.border.mode!r}: "
                "gradients know no other border"
            )

    def _box(self, given: Arguments) -> Window:
        """Check all that the shapes of an element decide."""
        shape, taps, name = given["x"].shape, given["size"], "size"
        footprint, weights = (
            tuple(map(int, given[key].shape)) if key in given else None for key in ELEMENT
        )
        if weights is not None and given["weights"].dtype.kind == "b":
            raise TypeError("weights must be numbers, not bool; give a mask as footprint=")
        if weights == ():
            raise TypeError("weights must have an axis for each pooled axis, not be one number")
        box = footprint if weights is None else weights
        if (box is None) == (taps is None):
            raise (TypeError if box is None else ValueError)(
                "give the element as size, or footprint, or weights, or footprint with weights"
                + ("" if box is None else "; size cannot be combined with the others")
            )
        where = given["axes"], given["layout"]
        if box is not None:
            taps, name = box, f"the shape of {'footprint' if weights is None else 'weights'}"
            pooled = pooled_axes(len(shape), box, *where, name)
        if weights is not None:
            self.weight_axes, self.channel_axis = _line_up(weights, shape, pooled)
            taps = tuple(weights[self.weight_axes.index(axis)] for axis in pooled)
        if footprint is not None and len(footprint) != len(pooled):
            raise ValueError(
                f"footprint must have one axis for each of the pooled axes {pooled}, "
                f"not the shape {footprint}"
            )
        if footprint is not None and footprint != taps:
            raise ValueError(
                f"footprint must have the shape {taps} that weights have along the pooled axes, "
                f"not {footprint}"
            )
        placing = given.get("stride", 1), given.get("padding", "same_lower"), given["dilation"]
        return sliding_window(shape, taps, *placing, *where, False, name)


def _border(mode: Any, cval: Any, dtype: DType) -> Border:
    """Check `mode` and `cval`, for a result of some dtype."""
    mode = checks.choice(mode, "mode", MODES)
    check_bare(cval, "cval")
    if isinstance(cval, np.ndarray | np.generic) and cval.ndim == 0 and cval.dtype.kind not in "mM":
        cval = cval.item()
    whole = checks.is_number(cval, numbers.Integral)
    number = int(cval) if whole else checks.real(cval, "cval")
    if mode == "ignore" and number != 0:
        raise ValueError(
            f"cval={checks.show(cval)} has no effect under mode='ignore', which reads nothing "
            "beyond the border; give mode='constant' with it, or leave it out"
        )
    if mode != "constant":
        return Border(mode)
    low, high = dtype.limits
    if dtype.kind == "f":
        number = checks.real(number, "cval")
    elif not low <= number <= high or number % 1:
        raise ValueError(
            f"cval must be a whole number from {low} to {high} for {dtype}, "
            f"not {checks.show(number)}"
        )
    with np.errstate(over="ignore"):
        value = np.array([number], np.float64 if dtype.kind == "f" else dtype.stored)
        return Border(mode, dtype.encode(value).tobytes())
