"""Division by a number that is known at a launch, as a multiplication and a shift."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbapool._jit.lanes import Lanes

DIVIDES_BELOW = 2**31


class Divider(NamedTuple):
    """A divisor with its reciprocal, which divides numbers below `DIVIDES_BELOW` exactly."""

    divisor: Lanes
    #: The bits of an unsigned number, to fit in the signed ones that a kernel is passed.
    reciprocal: Lanes
    shift: Lanes

    @classmethod
    def of(cls, divisor: int) -> Divider:
        """Work out the reciprocal."""
        shift = 31 + (divisor - 1).bit_length()
        return cls(divisor, -(-(1 << shift) // divisor) - 2**32, shift)

    def split(self, number: Lanes) -> tuple[Lanes, Lanes]:
        """Return the quotient and the remainder."""
        a, b, shift = (one.astype(np.uint32).astype(np.uint64) for one in (number, *self[1:]))
        quotient = (a * b >> shift).astype(number.dtype)
        return quotient, number - quotient * self.divisor.astype(number.dtype)

    def divide(self, number: Lanes) -> tuple[Lanes, Lanes]:
        """Do as `split` for an int32. A wider number may be too large, and takes a division."""
        if number.dtype == np.int32:
            return self.split(number)
        quotient = number // self.divisor
        return quotient, number - quotient * self.divisor


UNKNOWN_DIVIDER = Divider(None, None, None)


def split_up(number: Lanes, dividers: Sequence[Divider]) -> list[Lanes]:
    """Do as `position_of`, given a divider for each length but the first."""
    positions = []
    for divider in dividers[::-1]:
        number, rest = divider.divide(number)
        positions.append(rest)
    return [number, *positions[::-1]]
