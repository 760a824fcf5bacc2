"""Weighted sums: what a cell adds to them, and how they become results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._formulas.base import NONE_MISSING, Missing, State
from numbapool._formulas.missing import is_missing
from numbapool._formulas.total import rounded
from numbapool._jit.lanes import Lanes, either, quick_divide

#: What is added up: the weighted cells, the weights of those that are there, or both.
Sums = Literal["cells", "weights", "both"]


class Scalars(NamedTuple):
    """The numbers of a weighted sum that may change between launches."""

    #: The state of constant padding. A state of one part is the first.
    cval: Lanes = 0.0
    cval_presence: Lanes = 0.0
    #: Cells are scaled down by this power of two, so that no sum overflows on the way.
    shrink: Lanes = 1.0
    #: The sums are multiplied by it in the end, or divided if the formula `divides`.
    scale: Lanes = 1.0
    #: A mean that rounds to more than the largest float is held to that. Other sums have none.
    limit: Lanes = np.inf


def _held(means: Lanes, sums: Lanes, limit: Lanes) -> Lanes:
    """Hold some means to a limit, unless their sums are infinite themselves."""

    def held() -> Lanes:
        return np.where(abs(sums) < np.inf, np.minimum(limit, np.maximum(-limit, means)), means)

    return either(~np.any(abs(means) > limit), lambda: means, held)


@dataclass(frozen=True)
class Linear:
    """One stage of a weighted sum. A state has a part for each of its `sums`."""

    source: DType
    result: DType
    work: np.dtype[Any]
    missing: Missing = NONE_MISSING
    #: With both, the result is their ratio. For the weights alone, the source may be a mask.
    sums: Sums = "cells"
    #: A division gives the exact mean of whole numbers, which a multiplication may miss.
    divides: bool = False
    #: Whether results are held to the `limit`.
    limited: bool = False
    #: Whether it reads cells, and whether it writes results. Otherwise these are states.
    lifts: bool = True
    finishes: bool = True

    @property
    def parts(self) -> int:
        """The length of a state."""
        return 1 + (self.sums == "both")

    @property
    def read(self) -> tuple[np.dtype[Any], ...]:
        """The dtype of each array that it reads. A mask comes last."""
        if not self.lifts:
            return (self.work,) * self.parts
        return tuple(one.stored for one in (self.source, self.missing.mask) if one)

    @property
    def written(self) -> tuple[np.dtype[Any], ...]:
        """The dtype of each array that it writes."""
        return (self.result.stored,) if self.finishes else (self.work,) * self.parts

    def empty(self, count: int) -> State:
        """Return the state of `count` sums without a term."""
        return (np.zeros(count, self.work),) * self.parts

    def lift(self, loaded: list[Lanes]) -> State:
        """Return the state of some cells, given lanes of each array that it reads."""
        if not self.lifts:
            return tuple(loaded)
        cells = self.source.decode(loaded[0]).astype(self.work)
        if self.sums == "cells":
            return (cells,)
        dtypes = self.source if self.missing.nan or self.sums == "weights" else None
        first, *others = (
            is_missing(dtype, marks)
            for dtype, marks in zip((dtypes, self.missing.mask), loaded, strict=False)
            if dtype
        )
        absent = first | others[0] if others else first
        presence = np.where(absent, self.work.type(0), self.work.type(1))
        return (presence,) if self.sums == "weights" else (np.where(absent, 0, cells), presence)

    def finish(
        self, state: State, gain: Lanes, gains: Lanes, scalars: Scalars
    ) -> tuple[Lanes, ...]:
        """Return the lanes to store, given a factor for all of the sums and one for each."""
        if not self.finishes:
            return tuple(part * (gain * gains) for part in state)
        if self.sums == "both":
            values = quick_divide(*state)
        elif self.divides:
            values = quick_divide(state[0], scalars.scale)
        else:
            values = state[0] * (gain * scalars.scale * gains)
        if self.limited and self.result.kind == "f":
            values = _held(values, state[0], scalars.limit)
        return (rounded(values, self.result),)


def add_term(state: State, weight: Lanes, term: Any) -> State:
    """Add a weighted state to another."""
    return tuple(total + weight * part for total, part in zip(state, term, strict=False))
