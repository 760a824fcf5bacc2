"""A structuring element: `size`, `footprint` and `weights` in, one validated `Structure` out."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Operand
from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.carried import check_bare
from numbapool._base.dtypes import FLOAT64, DType
from numbapool._engine.call import check_place, host_values
from numbapool._geometry.layout import Shape
from numbapool._geometry.parsing import pooled_axes, window_on
from numbapool._geometry.stencil import MODES, Border, Stencil, Weights
from numbapool._geometry.window import Window


class Shaping(NamedTuple):
    """The arguments that describe an element and where it goes, as the caller gave them."""

    footprint: Any
    size: Any
    weights: Any
    dilation: Any
    axes: Any
    layout: Any
    stride: Any = 1
    padding: Any = "same_lower"


def morphed_dtype(source: DType, weights: DType | None) -> DType:
    """Return the type of a dilation or an erosion, given those of `x` and of any weights."""
    return FLOAT64 if weights and weights.kind == "f" and source.kind != "f" else source


def required(weights: Any) -> Any:
    """Return the weights of a gradient for them."""
    if weights is None:
        raise TypeError("weights must be given, to have a gradient; for a flat element, give zeros")
    return weights


class Structure(NamedTuple):
    """An element on an array of one shape."""

    window: Window
    #: As a `Stencil` has it.
    footprint: bytes | None = None
    weights: Operand | None = None
    #: The axis of the array that each axis of the weights lies along.
    weight_axes: tuple[int, ...] = ()
    #: The unpooled axis along which the weights vary, if there is one.
    channel_axis: int | None = None

    def result_dtype(self, source: DType) -> DType:
        """Return the type of a dilation or an erosion."""
        return morphed_dtype(source, self.weights.dtype if self.weights else None)

    def stencil(self, weights: Operand | None, border: Border, mirrored: bool = False) -> Stencil:
        """Describe the taps to a kernel, which reads these dense `weights`."""
        footprint = self.footprint and self.footprint[:: -1 if mirrored else 1]
        if weights is None:
            return Stencil(footprint, None, border)
        strides, origin = [0] * len(self.window.shape), 0
        for axis, length, stride in zip(
            self.weight_axes, weights.shape, weights.strides, strict=True
        ):
            strides[axis] = stride // weights.dtype.size if length > 1 else 0
            if mirrored and axis in self.window.pooled:
                origin, strides[axis] = origin + (length - 1) * strides[axis], -strides[axis]
        located = Weights(
            weights.dtype, tuple(strides), origin, math.prod(weights.shape), self.channel_axis
        )
        return Stencil(footprint, located, border)


def _read_footprint(footprint: Any, lead: Operand, lead_name: str) -> NDArray[np.bool_]:
    operand = read_array(footprint, "footprint")
    if operand.device is not None:
        check_place("footprint", operand, lead_name, lead)
    values = (
        operand.dtype.decode(host_values(operand))
        if operand.dtype.kind != "b"
        else host_values(operand)
    )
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
    return values != 0  # type: ignore[no-any-return]


def _read_weights(weights: Any) -> Operand:
    operand = read_array(weights, "weights")
    if operand.dtype.kind == "b":
        raise TypeError("weights must be numbers, not bool; give a mask as footprint=")
    if not operand.shape:
        raise TypeError(
            f"weights must have an axis for each pooled axis, not be the number {weights}"
        )
    return operand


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


def box_on(
    shape: Shape, given: Shaping, footprint: Shape | None, weights: Shape | None
) -> Structure:
    """Validate what the shapes of an element decide. The result has neither cells nor weights."""
    shaped = footprint is not None or weights is not None
    if shaped == (given.size is not None):
        raise (ValueError if shaped else TypeError)(
            "give the element as size, or footprint, or weights, or footprint with weights"
            + ("; size cannot be combined with the others" if shaped else "")
        )
    where = given.axes, given.layout
    geometry = given.stride, given.padding, given.dilation, *where, False
    weight_axes, channel_axis = tuple[int, ...](), None
    if weights is not None:
        name = "the shape of weights"
        pooled = pooled_axes(len(shape), weights, *where, name)
        weight_axes, channel_axis = _line_up(weights, shape, pooled)
        taps = tuple(weights[weight_axes.index(axis)] for axis in pooled)
    elif footprint is not None:
        name, taps = "the shape of footprint", footprint
        pooled = pooled_axes(len(shape), taps, *where, name)
    else:
        return Structure(window_on(shape, given.size, *geometry, "size"))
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
    return Structure(window_on(shape, taps, *geometry, name), None, None, weight_axes, channel_axis)


def structure_on(shape: Shape, given: Shaping, lead: Operand, lead_name: str) -> Structure:
    """Validate an element for a shape. `lead` is the array that picks the backend."""
    footprint = (
        None if given.footprint is None else _read_footprint(given.footprint, lead, lead_name)
    )
    weights = None if given.weights is None else _read_weights(given.weights)
    box = box_on(shape, given, getattr(footprint, "shape", None), getattr(weights, "shape", None))
    if footprint is None or footprint.all():
        cells = b"\1" * box.window.taps if weights else None
    else:
        cells = footprint.transpose(np.argsort(box.window.named)).tobytes()
    return box._replace(footprint=cells, weights=weights)


def checked_cval(mode: Any, cval: Any) -> float:
    """Validate `mode` and `cval`, and return that number. A whole one stays exact."""
    checks.choice(mode, "mode", MODES)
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
    return number


def border_of(mode: Any, cval: Any, dtype: DType) -> Border:
    """Validate `mode` and `cval` for a result of some type."""
    number = checked_cval(mode, cval)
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
        value = (
            np.array([number], np.float64)
            if dtype.kind == "f"
            else np.array([int(number)], dtype.stored)
        )
        return Border(mode, dtype.encode(value).tobytes())
