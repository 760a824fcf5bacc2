"""Half-precision floats on a CPU, which has no arithmetic for them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from numbapool._elements import BFLOAT16, FLOAT16
from numbapool._formulas.base import Formula, State, Windows
from numbapool._formulas.extreme import Extreme
from numbapool._lanes import Emitter, Lanes, Symbol


class SoftwareHalves(Emitter):
    """Converts float16 with integer arithmetic."""

    _REBIAS = (127 - 15) << 23
    _SMALLEST_NORMAL = np.float32(2.0**-14)

    def widen_half(self, halves: Symbol) -> Lanes:
        bits: Lanes = halves.view(np.uint16).astype(np.uint32)
        magnitude = bits & 0x7FFF
        subnormal = (magnitude.view(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
        normal = (magnitude << 13) + self._REBIAS
        finite: Lanes = np.where(magnitude < 0x0400, subnormal, normal)
        unsigned: Lanes = np.where(magnitude < 0x7C00, finite, normal | 0x7F800000)
        return (unsigned | (bits & 0x8000) << 16).view(np.float32)

    def narrow_half(self, floats: Symbol) -> Lanes:
        magnitude: Lanes = abs(floats)
        bits = magnitude.view(np.uint32)
        # Adding a half leaves the subnormal's digits, already rounded, in the low bits.
        subnormal = (magnitude + 0.5).view(np.uint32) & 0x07FF
        normal = np.minimum((bits - self._REBIAS + 0x0FFF + (bits >> 13 & 1)) >> 13, 0x7C00)
        number = np.where(magnitude < self._SMALLEST_NORMAL, subnormal, normal)
        unsigned: Lanes = np.where(floats != floats, 0x7E00, number)
        return (unsigned | floats.view(np.uint32) >> 16 & 0x8000).astype(np.uint16).view(np.float16)


@dataclass(frozen=True)
class HalfExtreme(Extreme):
    """Compares halves as integers in the same order: twice the lanes, and no test for NaN."""

    def value(self, stored: Lanes) -> Lanes:
        bits = stored.view(np.int16) if self.largest else stored.view(np.int16) ^ -0x8000
        # As integers, negative numbers lie below negative NaNs, which thus rank with positive ones.
        minus_infinity = self.source.encode(np.array([-np.inf], np.float32)).view(np.int16)[0]
        return (bits & 0x7FFF) ^ -(bits <= minus_infinity).astype(np.int16)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return (np.maximum(a[0], b[0]),)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        (rank,) = state
        bits = rank ^ (rank >> 15 & 0x7FFF)
        return ((bits if self.largest else bits ^ -0x8000).view(self.result.stored),)


def for_cpu(formula: Formula) -> Formula:
    """Return a formula with the same results that suits a CPU better, if there is one."""
    if type(formula) is Extreme and formula.source in (FLOAT16, BFLOAT16):
        return HalfExtreme(formula.source, formula.result, formula.largest)
    return formula
