"""The steps of the slab kernel's two tries. A block that has loaded a huge cell makes the second.

The sums that one launch hands to the next may be out of range too. So those from `_Range.top` on
are *squeezed*: they give up their last bit, which fits twice as many exponents into the floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from numbapool._formulas.base import Reduction, State
from numbapool._formulas.total import most_terms
from numbapool._jit.lanes import Lanes
from numbapool._kernels.slabs.frame import Job, SlabVariant
from numbapool.cuda.runtime.rescue import after_overflow, rescued, scaled_down
from numbapool.cuda.slabs.steps import Steps, Target, look_up


def _top_word(values: Lanes) -> Lanes:
    """Return the first 32 bits of floats after the sign."""
    size = values.dtype.itemsize
    return (values.view(f"u{size}") >> 8 * size - 32).astype(np.uint32) << 1


def _reaches(values: Lanes, size: float) -> Lanes:
    """Find the finite values of at least some power of two. One integer comparison does that."""
    low, high = _top_word(np.array([size, np.inf], values.dtype))
    return _top_word(values) - low < high - low


class _Range:
    """The limits of sums of one dtype."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype, self._bits = dtype, np.dtype(f"u{dtype.itemsize}")
        self.scale = most_terms(dtype)
        self.top = 2.0 ** (np.finfo(dtype).maxexp - 1) / self.scale * 2
        #: No sum of smaller cells reaches the top. It is also the top, scaled down.
        self.huge = self.top / self.scale
        self._top_bits, self._huge_bits = np.array([self.top, self.huge], dtype).view(self._bits)

    def _with_sign(self, bits: Lanes, of: Lanes) -> Lanes:
        return np.where(of < 0, -bits.view(self._dtype), bits.view(self._dtype))

    def squeezed(self, scaled: Lanes) -> Lanes:
        """Return what stands for sums that are scaled down."""
        bits = self._top_bits + ((abs(scaled).view(self._bits) - self._huge_bits) >> 1)
        large = _reaches(scaled, self.huge)
        return np.where(large, self._with_sign(bits, scaled), scaled * self.scale)

    def scaled(self, squeezed: Lanes) -> Lanes:
        """Undo `squeezed`."""
        bits = self._huge_bits + ((abs(squeezed).view(self._bits) - self._top_bits) << 1)
        large = _reaches(squeezed, self.top)
        return np.where(large, self._with_sign(bits, squeezed), squeezed * (1 / self.scale))


class FirstTry(Steps):
    """The steps that add the cells as they are, and look out for huge ones."""

    def __init__(self, variant: SlabVariant) -> None:
        super().__init__(variant)
        self.range = _Range(self.dtypes.scratch[0])

    def loaded(self, state: State) -> tuple[State, Lanes]:
        sums, *rest = state
        huge = np.any(_reaches(sums, self.range.huge))
        if not self.variant.lifts:
            sums = np.where(_reaches(sums, self.range.top), np.inf, sums)
        return (sums, *rest), huge


class SecondTry(FirstTry):
    """The steps that add the cells scaled down."""

    def loaded(self, state: State) -> tuple[State, Lanes]:
        if self.variant.lifts:
            return scaled_down(state), np.False_
        return (self.range.scaled(state[0]), *state[1:]), np.False_

    def results(self, job: Job, state: State, windows: Sequence[Lanes], target: Target) -> State:
        first = self.access.gather(job.arrays.target[0], self.dtypes.target[0], *target, True)
        if not self.variant.finishes:
            fits = abs(first) < self.range.top
            return np.where(fits, first, self.range.squeezed(state[0])), *state[1:]
        formula = cast(Reduction, self.variant.rescue)
        whole = replace(self.variant, formula=formula)
        second = whole.finish(job, after_overflow(state), windows, look_up)
        return (rescued(formula, first, *second),)
