"""Missing cells: which ones an input has, and what a result says of windows with too few."""

from __future__ import annotations

import itertools
from functools import lru_cache

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._arrays.reading import read_array
from numbapool._base.dtypes import BOOL, DType
from numbapool._engine.call import Call
from numbapool._formulas.base import NONE_MISSING, ForwardArrays, Missing
from numbapool._formulas.extreme import Extreme
from numbapool._formulas.pairwise import Fallback
from numbapool._geometry.grid import taps_between
from numbapool._geometry.stencil import BOX, Border, Stencil
from numbapool._geometry.window import Span, Window
from numbapool._kernels.task import Pass


def cells_of(call: Call, omit: bool) -> Operand:
    """Return the input `x`. If it has a mask, that marks all of its missing cells from now on."""
    x = call.inputs["x"]
    if x.mask and omit and x.dtype.kind == "f":
        marks = np.isnan(x.array)
        marks |= x.mask.array
        x = call.inputs["x"] = x._replace(mask=read_array(marks, "the mask of x"))
    return x


def missing_in(x: Operand, omit: bool, compared: DType | None = None) -> Missing:
    """Tell a formula what is missing. With weights, it `compared` another type than that of `x`."""
    if not (omit or x.mask):
        return NONE_MISSING
    return Missing(omit and (compared or x.dtype).kind == "f", x.mask is not None)


def _taps_on_cells(span: Span) -> set[tuple[int, int]]:
    """Return ranges of taps, at least one of which lies wholly on cells in any window."""
    ends = (taps_between(span, window, 0, span.cells) for window in (0, span.windows - 1))
    first, last = ((tap, tap + count) for tap, count in ends)
    if (span.taps - 1) * span.dilation < span.cells:  # Then no window is cut at both ends.
        return {first, last}
    return {(first[0], last[1])}


@lru_cache(maxsize=256)
def _may_lack_cells(window: Window, footprint: bytes | None) -> bool:
    """Tell whether some window could hold only padding. It errs towards yes."""
    for ranges in itertools.product(*map(_taps_on_cells, window.spans)):
        if any(first >= stop for first, stop in ranges):
            return True
        if footprint:
            taps = np.frombuffer(footprint, np.bool_).reshape(window.tap_shape)
            if not taps[tuple(itertools.starmap(slice, ranges))].any():
                return True
    return False


def mask_of_windows(call: Call, mask: Operand, window: Window, stencil: Stencil = BOX) -> Operand:
    """Mark the windows that have no cell left, which is an erosion of the cells' mask."""
    footprint, _, (mode, constant), _ = stencil
    flat = Stencil(
        footprint if footprint and 0 in footprint else None, None, Border(mode, constant and b"\0")
    )
    result = call.per_window(BOOL)
    call.run(Pass(Extreme(BOOL, BOOL, False), window, stencil=flat), ForwardArrays(mask, result))
    return result


def settled(
    call: Call, formula: Extreme, x: Operand, y: Operand, window: Window, stencil: Stencil = BOX
) -> Operand:
    """Finish the extremes `y` of an `x` that may have missing cells."""
    if x.mask and formula.missing.nan:  # Then NaN is where nothing was left, whatever the cause.
        mask = call.per_window(BOOL)
        np.isnan(np.asarray(y.array), out=mask.array)
        return y._replace(mask=mask)
    if x.mask:
        return y._replace(mask=mask_of_windows(call, x.mask, window, stencil))
    if (
        formula.missing.nan
        and stencil.border == Border()
        and _may_lack_cells(window, stencil.footprint)
    ):
        # Kernels take padding for NaN, which is wrong only in the rare window with nothing else.
        plain = call.per_window(y.dtype)
        call.run(
            Pass(Extreme(x.dtype, y.dtype, formula.largest), window, stencil=stencil),
            ForwardArrays(x, plain),
        )
        call.pairwise(Fallback, y, plain, y)
    return y
