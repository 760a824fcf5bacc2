"""Adds up the shares that windows pass to their cells, in slabs.

The gradient of a window sum is a window sum of the divided gradients, with zeros between
them if there is a stride. In slabs, its cost hardly grows with the window.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._base.dtypes import DTYPES, DType
from numbapool._engine.call import Call
from numbapool._engine.portions import Portion
from numbapool._formulas.base import BackwardArrays, ForwardArrays
from numbapool._formulas.total import Gathered, Total, float_work, spread
from numbapool._geometry.stencil import BOX, Stencil
from numbapool._geometry.window import Modes, Window
from numbapool._kernels.task import Pass
from numbapool._kernels.walk.variant import LONGEST_FOLD

#: Slabs are worth an extra pass, as for a stride, where a cell lies in more windows than this.
SPACED_FROM = 48


def _mirrored_modes(window: Window, stencil: Stencil) -> Modes:
    """Return the modes that the shares can take in place of being folded, or else "ignore"."""
    return tuple(
        span.mode if span.shares_take_mode(stencil.is_symmetric(window, axis)) else "ignore"
        for axis, span in enumerate(window.spans)
    )


def _to_fold(window: Window, modes: Modes) -> Window:
    """Return a window without the borders that its shares take."""
    kept = zip(window.modes, modes, strict=True)
    return window.under(tuple(own if mode == "ignore" else "ignore" for own, mode in kept))


def _transposed(window: Window, modes: Modes) -> Window:
    return cast(Window, window.transposed).under(modes)


def summing_pass(
    window: Window,
    stencil: Stencil,
    shares: DType,
    dx: DType,
    work: np.dtype[Any],
    by: float | None = None,
) -> Pass | None:
    """Return a pass that adds up each cell's shares as a forward one would, if there is one."""
    if not window.transposed:
        return None
    formula = Total(shares, dx, work, work, "fixed" if by else "none")
    mirrored = Stencil(stencil.footprint and stencil.footprint[::-1])
    modes = _mirrored_modes(window, stencil)
    return Pass(formula, _transposed(_to_fold(window, modes), modes), by or 1.0, stencil=mirrored)


def folded(
    call: Call, window: Window, dtype: DType, write: Callable[[Window, Operand], None], dx: Operand
) -> None:
    """Get a gradient from kernels that know no borders. They `write` it for some window.

    If the padding repeats cells, they write its gradient too, in some dtype. That is folded in.
    """
    if not window.repeats_cells:
        write(window.unfolded, dx)
        return
    unfolded = call.allocate(window.unfolded.shape, dtype)
    write(window.unfolded, unfolded)
    formula = Gathered(dtype, float_work(BOX.most_shares(window.folding), dtype), dx.dtype)
    call.run(Pass(formula, window.folding), BackwardArrays(unfolded, None, None, dx))


def pays(call: Call, summing: Pass | None) -> bool:
    """Tell whether a `summing_pass` beats a walk."""
    if not summing:
        return False
    window, starts = call.window, call.window.spacing.shape
    if starts != window.result_shape:
        # A walk is not held up by the zeros, but by many windows on a cell, or by long ones.
        long = any(span.taps > LONGEST_FOLD and span.most_windows > 2 for span in window.spans)
        if not (long or window.most_windows > SPACED_FROM):
            return False
        if math.prod(starts) > 2 * math.prod(window.unfolded.shape):
            return False
    return call.takes_slabs(summing)


def _work(summing: Pass) -> DType:
    return DTYPES[cast(Total, summing.formula).accumulator.name]


def _for_portion(summing: Pass, window: Window) -> Pass:
    return summing._replace(window=_transposed(window, summing.window.modes))


def _portions(
    call: Call, summing: Pass, per_window: int, per_cell: int
) -> Iterable[tuple[Portion, Portion]]:
    """Cut up a gradient that needs some bytes for each window and cell, besides the sum's own.

    Return the windows of each portion: over all of their cells, and over the portion's own.
    """

    def spare(window: Window) -> int:
        window, starts = _to_fold(window, summing.window.modes), window.spacing.shape
        spaced = summing.formula.dtypes.x.size if starts != window.result_shape else 0
        unfolded = _work(summing).size * window.repeats_cells, window.unfolded.shape
        arrays = (
            (per_window, window.result_shape),
            (per_cell, window.shape),
            (spaced, starts),
            unfolded,
        )
        own = sum(size * math.prod(shape) for size, shape in arrays)
        return int(own + call.plan(_for_portion(summing, window)).spare)

    count = call.portion_count(call.window, "backward", spare)
    shares, own = (call.portions(call.window, view, count) for view in ("shares", "backward"))
    return zip(shares, own, strict=True)


def _add_up(call: Call, summing: Pass, window: Window, shares: Operand, dx: Operand) -> None:
    """Add up a portion's shares, after putting zeros between them if there is a stride."""
    spacing, dtype = window.spacing, shares.dtype
    if spacing.shape != shares.shape:
        spaced = call.allocate(spacing.shape, dtype)
        work = Pass(spread(dtype, 1, "none", 1.0), spacing)
        call.run(work, BackwardArrays(shares, None, None, spaced))
        shares = spaced

    def add_up(window: Window, sums: Operand) -> None:
        formula = replace(cast(Total, summing.formula), result=sums.dtype)
        call.run(
            _for_portion(summing, window)._replace(formula=formula), ForwardArrays(shares, sums)
        )

    folded(call, _to_fold(window, summing.window.modes), _work(summing), add_up, dx)


def sum_in_slabs(
    call: Call,
    summing: Pass | None,
    grad: Operand,
    dx: Operand,
    divide: Callable[[Portion, Operand], None] | None,
    finish: Callable[[Portion, Operand], None] | None = None,
) -> bool:
    """Compute a gradient by way of a `summing_pass`, a portion at a time. Tell whether that paid.

    `divide` writes a portion's shares, and `finish` turns their sums into its gradient.
    Without them, the shares are `grad`, and the sums are `dx`.
    """
    if not (summing and pays(call, summing)):
        return False
    source, result = summing.formula.dtypes[:2]
    sizes = source.size if divide else 0, result.size if finish else 0
    for whole, own in _portions(call, summing, *sizes):
        shares, sums = own.windows(grad), own.cells(dx)
        if divide:
            shares = call.allocate(shares.shape, source)
            divide(whole, shares)
        sums = call.allocate(sums.shape, result) if finish else sums
        _add_up(call, summing, own.window, shares, sums)
        if finish:
            finish(own, sums)
    return True
