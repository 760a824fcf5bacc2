"""The variance of narrow cells, from the sums of the cells and of their squares.

That textbook formula cancels where cells are close together. But there a float64 holds these sums
exactly, and nothing is rounded before they have cancelled. Where they are not exact, the cells are
far apart, and an error is as small beside the result as that of `Variance`. A merge only adds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from numbapool._base.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from numbapool._formulas.base import Links, Reduction, State
from numbapool._formulas.variance import Moments, Variance
from numbapool._jit.lanes import Lanes

_F64, _WHOLE, _BITS = np.dtype(np.float64), np.dtype(np.int32), np.dtype(np.int64)
#: The bits of a float's significand. Close cells may lie on both sides of a power of two.
_DIGITS = {BFLOAT16: 8 + 1, FLOAT16: 11 + 1, FLOAT32: 24 + 1}
#: The most cells whose count times the sum of 24 bits of their squares is exact, with 2 to spare.
_MOST_SPLIT = int(2**13.5)


def _leading(values: Lanes, digits: int) -> Lanes:
    """Keep so many bits of each significand."""
    return (values.view(_BITS) & -(1 << (53 - digits))).view(_F64)


@dataclass(frozen=True)
class PowerSums(Variance):
    """Its state is the sum of the cells, their count, and the sum of their squares."""

    accumulator: np.dtype[Any]
    #: Whether the leading 24 bits of the squares and their other bits have a sum each.
    splits: bool

    @property
    def adds_exactly(self) -> bool:
        return self.source.kind != "f"

    def empty(self, count: int) -> State:
        zeros = np.zeros(count, self.accumulator)
        return zeros, np.zeros(count, _WHOLE), *[zeros] * (1 + self.splits)

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        cell, there = self._present(stored)
        cell = cell.astype(self.accumulator)
        square = cell * cell
        if not self.splits:
            return cell, there.astype(_WHOLE), square
        high = _leading(square, 24)
        return cell, there.astype(_WHOLE), high, square - high

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return tuple(one + other for one, other in zip(a, b, strict=True))

    add_cell = Reduction.add_cell

    def _excess(self, state: State) -> Lanes:
        total, count, squares, *rest = (part.astype(_F64) for part in state)
        if not self.splits:
            return squares * count - total * total
        # For close cells, each of these products is exact.
        high = _leading(total, 26)
        return (squares * count - high * high) + rest[0] * count - (total - high) * (total + high)


class PowerMoments(Moments, PowerSums):
    """The same for a gradient."""

    def mean(self, state: State) -> Lanes:
        return state[0].astype(_F64) / state[1].astype(_F64)


def exact_sums(source: DType, cells: int) -> dict[str, Any] | None:
    """Return the fields of `PowerSums` for windows of up to so many cells, if any will do."""
    if source.kind != "f" and source.size <= 2:
        largest = max(-source.limits[0], source.limits[1])
    elif source in _DIGITS:
        largest = 2 ** _DIGITS[source]
    else:
        return None
    if cells * largest <= 2**26.5:
        is_short = source.kind != "f" and cells * largest**2 < 2**31
        return {"accumulator": _WHOLE if is_short else _F64, "splits": False}
    return {"accumulator": _F64, "splits": True} if cells <= _MOST_SPLIT else None
