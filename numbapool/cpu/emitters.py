"""Operations on lanes that a CPU has no instruction for."""

from __future__ import annotations

import math

import numpy as np

from numbapool._lanes import Emitter, Lanes, Symbol


def _polynomial(x: Lanes, coefficients: list[float]) -> Lanes:
    """Evaluate by Horner's rule. The constant term comes first."""
    *rest, value = coefficients
    for coefficient in reversed(rest):
        value = value * x + coefficient
    return value


def _power(base: Lanes, exponent: Lanes) -> Lanes:
    """Raise float32 magnitudes to a positive power, by series that are summed in float64."""
    # Split into 2**whole times a fraction between the square roots of 1/2 and 2.
    bits, lowest = base.astype(np.float64).view(np.int64), np.float64(0.5**0.5).view(np.int64)
    whole = ((bits - lowest) >> 32).astype(np.int32) >> 20
    fraction = (bits - (whole.astype(np.int64) << 52)).view(np.float64)
    ratio = (fraction - 1) / (fraction + 1)
    series = _polynomial(ratio * ratio, [2 / math.log(2) / odd for odd in range(1, 13, 2)])
    logarithm = (whole.astype(np.float64) + ratio * series) * exponent.astype(np.float64)

    nearest = np.rint(logarithm)
    series = _polynomial(
        logarithm - nearest, [math.log(2) ** n / math.factorial(n) for n in range(9)]
    )
    biased = np.minimum(np.maximum(nearest.astype(np.int32), -200), 200) + 1023
    power = (series * (biased.astype(np.int64) << 52).view(np.float64)).astype(np.float32)
    return np.where((base > 0) & (base < np.inf), power, base)


class CpuEmitter(Emitter):
    """Takes float32 powers in all lanes at once; LLVM would call `powf` for each."""

    def math(self, name: str, *operands: Symbol) -> Lanes:
        if name == "pow" and operands[0].dtype == np.float32:
            return _power(*operands)
        return super().math(name, *operands)


class SoftwareHalves(CpuEmitter):
    """Also converts float16, with integer arithmetic."""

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
