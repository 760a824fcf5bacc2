"""Copies between host arrays of any strides."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._operand import Operand


def _ndarray(operand: Operand) -> NDArray[Any]:
    interface = {
        "version": 3,
        "data": (operand.address, False),
        "shape": operand.shape,
        "strides": operand.strides,
        "typestr": operand.element.stored.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def copy(
    source: Operand, target: Operand, stream: object, shift: Sequence[int] | None = None
) -> None:
    """Copy an array to one of the same shape that does not overlap it.

    With `shift`, one weight per axis, the arrays hold indices: the weighted sum
    of its own coordinates is added to each one that is not negative.
    """
    result = _ndarray(target)
    np.copyto(result, _ndarray(source), casting="unsafe")
    if shift is not None:
        found = result >= 0
        for weight, coordinates in zip(shift, np.indices(target.shape, sparse=True), strict=True):
            if weight:
                np.add(result, weight * coordinates, out=result, where=found)
