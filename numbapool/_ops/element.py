"""Checks the arguments of morphology: a structuring element, and how often it is applied."""

from __future__ import annotations

from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.dtypes import DType
from numbapool._geometry.parsing import pooled_axes, sliding_window
from numbapool._geometry.window import Window
from numbapool._ops.extremes import Extremes, extreme_dtype
from numbapool._ops.record import Arguments, Role
from numbapool._ops.roles import FOOTPRINT

ELEMENT = {"footprint": FOOTPRINT, "weights": Role(read_array, shared=True)}
MOST_ITERATIONS = 4096


def line_up(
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

    footprint_name = "footprint"

    def __init__(self, given: Arguments) -> None:
        super().__init__(given, self._box)
        self.iterations = checks.integer(given["iterations"], "iterations", 1, MOST_ITERATIONS)
        if self.iterations == 1:
            return
        placed = any(
            span.stride > 1
            or (span.before, span.after) != (span.extent // 2, (span.extent - 1) // 2)
            for span in self.window.spans
        )
        if placed or self.labels or "offsets" in given:
            raise ValueError(
                f"iterations={self.iterations} needs stride=1 and padding='same_lower', so that "
                "each step keeps the shape and the centre, and cannot be combined with offsets"
            )

    def cval_dtype(self, given: Arguments) -> DType:
        if given["x"].dtype is None:
            return super().cval_dtype(given)
        return extreme_dtype(given["x"], given.get("weights"))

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
            self.weight_axes, self.channel_axis = line_up(weights, shape, pooled)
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
        return sliding_window(shape, taps, *placing, *where, False, name, given["mode"])
