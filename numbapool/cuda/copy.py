"""Copies between arrays of any strides on a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from numbapool._arrays.operand import Form, Launch, from_lowest
from numbapool._kernels.moves import Digit, Move, simplified
from numbapool.cuda import moves


def prepare(source: Form, target: Form, shift: Sequence[int] | None, device: int) -> Launch:
    """Return a function that copies an array to one of the same shape that does not overlap it.

    With `shift`, one weight per axis, the arrays hold indices: the weighted sum
    of its own coordinates is added to each one that is not negative.
    """
    shifts = [] if shift is None else [shift]
    digits = map(Digit, source.shape, zip(source.strides, target.strides, *shifts, strict=True))
    lows, sizes = zip(source.span, target.span, strict=True)
    move = Move(
        *simplified(digits, 0 if shifts else source.dtype.size, lead=1),
        starts=(*(-low for low in lows), *[0] * len(shifts)),
        limits=sizes,
        shifts=(source.dtype.stored, target.dtype.stored) if shifts else None,
    )
    return from_lowest(moves.prepare(move, device), source, target)
