"""Missing cells: which ones an input has, and what a result says of windows with too few.

These steps come before and after any operation's own pass, so they serve all operations alike.
"""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import Any

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._arrays.reading import read_array
from numbapool._base.dtypes import BOOL, DTYPES, WHERE, DType
from numbapool._engine.call import Call
from numbapool._formulas.base import NONE_MISSING, ForwardArrays, Missing
from numbapool._formulas.extreme import Extreme
from numbapool._formulas.missing import Counting, TooFew
from numbapool._formulas.pairwise import Cleared, Filled
from numbapool._geometry.grid import taps_between
from numbapool._geometry.stencil import Stencil
from numbapool._geometry.window import Span, Window
from numbapool._kernels.task import Pass
from numbapool._ops.arguments import Pooling


def _where_of(call: Call) -> Operand | None:
    """Return `where` as a mask for kernels. It keeps length 1 along any axis that only repeats."""
    if (where := call.inputs.get("where")) is None:
        return None
    more = len(call.window.shape) - len(where.shape)
    strides = (0,) * more + where.strides
    pairs = zip((1,) * more + where.shape, strides, strict=True)
    shape = tuple(length if step else min(length, 1) for length, step in pairs)
    return call.dense(where._replace(shape=shape, strides=strides))._replace(dtype=WHERE)


def cells_of(call: Call, omit: bool) -> Operand:
    """Return the input `x`, with `where` as its mask. A masked array's marks every gap."""
    x, where = call.inputs["x"], call.inputs.get("where")
    if not x.mask:
        return x._replace(mask=_where_of(call)) if where else x
    marks = x.mask.array
    if omit and x.dtype.kind == "f":
        marks = marks | np.isnan(x.array)
    if where:
        marks = marks | (where.form.at(where.address, where.array) == 0)
    if marks is not x.mask.array:
        x = call.inputs["x"] = x._replace(mask=read_array(marks, "the mask of x"))
    return x


def missing_in(x: Operand, omit: bool, compared: DType | None = None) -> Missing:
    """Tell a formula what is missing. With weights, it `compared` another type than that of `x`."""
    if not (omit or x.mask):
        return NONE_MISSING
    return Missing(omit and (compared or x.dtype).kind == "f", x.mask and x.mask.dtype)


def is_sparse(parsed: Pooling, missing: Missing) -> bool:
    """Tell whether it matters which of each window's cells are there."""
    return missing != NONE_MISSING or parsed.min_count > 1


def _unmarked(x: Operand) -> Operand:
    """Return the cells as marks that say that none is missing."""
    return x._replace(dtype=DTYPES[f"uint{8 * x.dtype.size}"], mask=None)


def marks_of(call: Call, x: Operand | None, omit: bool) -> Operand | None:
    """Return the least that tells which cells are missing: a mask, or the values with any mask."""
    if x is None:
        return _where_of(call)
    if omit and x.dtype.kind == "f" and not call.spec.masked:
        return x
    return x.mask or _unmarked(x)


def gradient_marks(call: Call, parsed: Pooling) -> Operand | None:
    """Return what tells a gradient which cells are missing, if that matters."""
    x = cells_of(call, parsed.omit) if "x" in call.inputs else None
    if x and not is_sparse(parsed, missing_in(x, parsed.omit)):
        return None
    marks = marks_of(call, x, parsed.omit)
    return marks and call.dense(marks)


def counting_pass(
    kind: type[Counting], window: Window, stencil: Stencil, min_count: int, **fields: Any
) -> Pass:
    """Return a pass of a formula that counts missing cells, given its fields but the counter."""
    most = stencil.most_cells(window)
    fields = {"counts_padding": False, "divisor": None} | fields
    formula = kind(counter=np.dtype(np.int32 if most < 2**31 - 1 else np.int64), **fields)
    least = float(min(min_count, most + 1))
    return Pass(formula, window, least, formula.counts_padding, stencil=stencil)


def over_marks(parsed: Pooling, stencil: Stencil, marks: DType) -> Stencil:
    """Return the stencil for a pass that reads marks in place of cells."""
    footprint, _, cval, _ = stencil
    if cval and marks.kind != "f":
        cval = marks.encode(np.array([parsed.cval_is_missing], marks.exact)).tobytes()
    return Stencil(footprint if footprint and 0 in footprint else None, cval=cval)


def _taps_on_cells(span: Span) -> set[tuple[int, int]]:
    """Return ranges of taps, at least one of which lies wholly on cells in any window."""
    ends = (taps_between(span, window, 0, span.cells) for window in (0, span.windows - 1))
    first, last = ((tap, tap + count) for tap, count in ends)
    if (span.taps - 1) * span.dilation < span.cells:  # Then no window is cut at both ends.
        return {first, last}
    return {(first[0], last[1])}


@lru_cache(maxsize=256)
def may_lack_cells(window: Window, footprint: bytes | None) -> bool:
    """Tell whether some window could hold only padding that is no data. It errs towards yes."""
    if window.adaptive:
        return False
    for ranges in itertools.product(*map(_taps_on_cells, window.extended.spans)):
        if any(first >= stop for first, stop in ranges):
            return True
        if footprint:
            taps = np.frombuffer(footprint, np.bool_).reshape(window.tap_shape)
            if not taps[tuple(itertools.starmap(slice, ranges))].any():
                return True
    return False


def _marked_windows(
    call: Call, kind: type[Counting], marks: Operand, window: Window, stencil: Stencil, least: int
) -> Operand:
    result = call.per_window(BOOL)
    if marks.dtype.kind == "b" and least <= 1 and kind is Counting:  # It is an erosion of the mask.
        work = Pass(Extreme(marks.dtype, BOOL, False), window, stencil=stencil)
    else:
        dtypes = {"source": marks.dtype, "result": BOOL, "missing": missing_in(marks, False)}
        work = counting_pass(kind, window, stencil, least, **dtypes)
    call.run(work, ForwardArrays(marks, result, mask=marks.mask))
    return result


def too_few(
    call: Call,
    parsed: Pooling,
    x: Operand,
    window: Window,
    stencil: Stencil,
    as_mask: bool,
    least: int = 1,
) -> Operand:
    """Mark the windows of `x` that have fewer cells than `min_count`, or than `least`.

    Unless this is to serve `as_mask`, a window of only padding counts as having one.
    """
    marks: Any = marks_of(call, x, parsed.omit)
    kind = Counting if as_mask or not may_lack_cells(window, stencil.footprint) else TooFew
    stencil, least = over_marks(parsed, stencil, marks.dtype), max(parsed.min_count, least)
    return _marked_windows(call, kind, marks, window, stencil, least)


def without_cells(
    call: Call, parsed: Pooling, x: Operand, window: Window, stencil: Stencil
) -> Operand:
    """Mark the windows that hold only padding which is no data."""
    marks = _unmarked(x)
    stencil = over_marks(parsed, stencil, marks.dtype)
    return _marked_windows(call, Counting, marks, window, stencil, 1)


def fill(call: Call, array: Operand, marks: Operand, value: float) -> None:
    """Put a value into a dense array wherever some marks say so."""
    stored = array.dtype.encode(np.array([value], array.dtype.exact))
    call.pairwise(Filled, array, marks, array, stored.tobytes())


def clear_missing(call: Call, dx: Operand, marks: Operand) -> None:
    """Take any gradient from the cells that `marks_of` says are missing."""
    for one in marks, marks.mask:
        if one and one.dtype.kind in "bf":
            call.pairwise(Cleared, dx, one, dx)
