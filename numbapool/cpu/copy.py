"""Copies between host arrays of any strides."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbapool._arrays.operand import Form, Launch
from numbapool._geometry.grid import ceil_divide
from numbapool._geometry.layout import memory_order

_SLICE_ELEMENTS = 2**24


def _slices(form: Form) -> list[Any]:
    """Cut an array along its slowest axes, so that Python sees Ctrl-C between the parts."""
    cuts, count = [[slice(None)] for _ in form.shape], math.prod(form.shape) // _SLICE_ELEMENTS
    for axis in memory_order(form.shape, form.strides, form.dtype.size):
        if count > 1:
            step = ceil_divide(form.shape[axis], count)
            cuts[axis] = [slice(at, at + step) for at in range(0, form.shape[axis], step)]
            count //= len(cuts[axis])
    return [(*part, ...) for part in itertools.product(*cuts)]


def prepare(source: Form, target: Form, shift: Sequence[int] | None, device: object) -> Launch:
    """Return a function that copies an array to one of the same shape that does not overlap it.

    With `shift`, one weight per axis, the arrays hold indices: the weighted sum
    of its own coordinates is added to each one that is not negative.
    """
    parts = _slices(target)

    def copy(addresses: Sequence[int], stream: object) -> None:
        result = target.at(addresses[1])
        given = source.at(addresses[0])
        for part in parts:
            np.copyto(result[part], given[part], casting="unsafe")
        if shift is not None:
            found = result >= 0
            for weight, at in zip(shift, np.indices(target.shape, sparse=True), strict=True):
                if weight:
                    np.add(result, weight * at, out=result, where=found)

    return copy
