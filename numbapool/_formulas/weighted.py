"""Morphology with weights: the extreme of ``x + w``, or of ``x - w``."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._formulas.base import Links, State
from numbapool._formulas.extreme import Extreme, SlidingWinner
from numbapool._jit.lanes import Lanes


@dataclass(frozen=True)
class Weighted(Extreme):
    """Adds a weight to each cell before comparing it. Integers saturate.

    With a weight added, no value could stand for padding. So the state's second
    part has its top bit set where there is no cell.
    """

    weights: DType

    @property
    def marks_padding(self) -> bool:
        """Whether that mark is needed. A missing NaN is still one after a weight is added."""
        return not self.missing.nan

    def _worst(self, count: int) -> Lanes:
        return np.full(count, self.worst(self.result), self.result.exact)

    def empty(self, count: int) -> State:
        return self._worst(count), np.full(count, 0x80, np.uint8)

    @property
    def cval_dtype(self) -> DType:
        return self.result

    def constant(self, stored: Lanes, parameter: Lanes) -> State:
        return self.result.decode(stored), self.empty(len(stored))[1] * 0

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return self.source.decode(stored).astype(self.result.exact), self.empty(len(stored))[1] * 0

    def addend(self, stored: Lanes) -> State:
        """Prepare weights for `at_tap`.

        For integers it is the range to clip a cell to, and what to add then. So
        nothing is widened, and any weight is exact.
        """
        weight, result = self.weights.decode(stored), self.result
        if result.kind == "f":
            weight = result.decode(result.encode(weight))
            return (weight if self.largest else -weight,)
        low, high = result.limits
        bits = weight.astype(np.uint64)
        size = np.minimum(np.where(weight < 0, ~bits + 1, bits), np.uint64(high - low))
        up = np.where(weight < 0 if not self.largest else weight > 0, size, np.uint64(0))
        down = size - up
        parts = down + np.uint64(low % 2**64), np.uint64(high) - up, up - down
        return tuple(part.astype(f"u{result.size}").view(result.exact) for part in parts)

    def _added(self, value: Lanes, addend: State) -> Lanes:
        if self.result.kind == "f":
            return value + addend[0]
        low, high, step = addend
        unsigned = f"u{self.result.size}"
        clipped = np.minimum(np.maximum(value, low), high)
        return (clipped.view(unsigned) + step.view(unsigned)).view(self.result.exact)

    def at_tap(self, state: State, label: Lanes, addend: State, padded: bool) -> State:
        value, tag = self._added(state[0], addend), state[1]
        worst, none = self.empty(len(value))
        marked = padded and self.marks_padding
        state = (np.where(tag >= none, worst, value), tag) if marked else (value, none * 0)
        return super().at_tap(state, label, addend, padded)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return super().combine(a, b, parameter)[0], self.empty(len(a[0]))[1]

    def combine_numbers(self, a: State, b: State) -> State:
        """Do as `combine`, knowing that there is no NaN."""
        return np.where(a[0] > b[0] if self.largest else a[0] < b[0], a[0], b[0]), self.empty(
            len(a[0])
        )[1]


@dataclass(frozen=True)
class WeightedWinner(Weighted, SlidingWinner):
    """Also finds the tap that won."""

    def empty(self, count: int) -> State:
        return self._worst(count), SlidingWinner.empty(self, count)[1]

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return super().lift(stored, links, parameter)[0], np.zeros(len(stored), self.carried)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return SlidingWinner.combine(self, a, b, parameter)
