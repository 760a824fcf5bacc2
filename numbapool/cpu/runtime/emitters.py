"""Operations on lanes that an x86 CPU has no instruction for."""

from __future__ import annotations

import numpy as np

from numbapool._jit.lanes import Emitter, Lanes, Symbol


class X86(Emitter):
    """Its max and min give the second operand if either is NaN."""

    def float_extreme(self, largest: bool, a: Lanes, b: Lanes) -> Lanes:
        # With AVX-512 this is a test and a masked instruction. LLVM's own form takes a third.
        return np.where(a == a, np.where(a > b if largest else a < b, a, b), a)


class SoftwareHalves(X86):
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
