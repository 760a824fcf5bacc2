"""Copies between host arrays of any strides."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numbapool._operand import Form, Launch


def prepare_copy(source: Form, target: Form, shift: Sequence[int] | None, device: object) -> Launch:
    """Return a function that copies an array to one of the same shape that does not overlap it.

    With `shift`, one weight per axis, the arrays hold indices: the weighted sum
    of its own coordinates is added to each one that is not negative.
    """

    def copy(addresses: Sequence[int], stream: object) -> None:
        result = target.at(addresses[1])
        np.copyto(result, source.at(addresses[0]), casting="unsafe")
        if shift is not None:
            found = result >= 0
            for weight, at in zip(shift, np.indices(target.shape, sparse=True), strict=True):
                if weight:
                    np.add(result, weight * at, out=result, where=found)

    return copy
