"""Copies between host arrays of any strides."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numbapool._operand import Operand


def copy(
    source: Operand, target: Operand, stream: object, shift: Sequence[int] | None = None
) -> None:
    """Copy an array to one of the same shape that does not overlap it.

    With `shift`, one weight per axis, the arrays hold indices: the weighted sum
    of its own coordinates is added to each one that is not negative.
    """
    result = target.ndarray()
    np.copyto(result, source.ndarray(), casting="unsafe")
    if shift is not None:
        found = result >= 0
        for weight, coordinates in zip(shift, np.indices(target.shape, sparse=True), strict=True):
            if weight:
                np.add(result, weight * coordinates, out=result, where=found)
