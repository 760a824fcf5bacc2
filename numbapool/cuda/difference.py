"""Subtracts one array from another on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbapool._formulas.difference import Difference
from numbapool._lanes import Lanes
from numbapool.cuda import driver
from numbapool.cuda.instructions import inliner_for
from numbapool.cuda.memory import gather, scatter

#: The elements that a thread has in flight, and the distance between them.
_LANES, _GAP = 8, driver.WARP


def difference_kernel(formula: Difference, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that subtracts every element."""

    @inliner_for(capability)
    def subtract(arrays: Any, count: Lanes, item: Lanes) -> None:
        item = item.astype(np.int64)
        places = item // _GAP * (_GAP * _LANES) + item % _GAP + _GAP * np.arange(_LANES)
        a, b = (
            gather(array, element.stored, places, places < count, changes=True)
            for array, element in zip(arrays[:2], formula.elements, strict=False)
        )
        scatter(arrays[2], places, formula.of(a, b), places < count)

    def difference(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        """Subtract a few elements in each turn. The result may replace either operand."""
        item = cuda.grid(1)
        while item < items:
            subtract(arrays, numbers[0], item)
            item += cuda.gridsize(1)

    return difference


def difference_source(formula: Difference) -> driver.Source:
    """Describe the kernel for some types."""
    return driver.Source(difference_kernel, formula, 3, np.dtype(np.int64), 1)


def prepare_difference(formula: Difference, count: int, device: int) -> driver.Launch:
    """Return a function that subtracts arrays of `count` elements at some addresses."""
    items = -(-count // (_GAP * _LANES)) * _GAP
    extents = [(count, element.stored) for element in formula.elements]
    return driver.launcher(difference_source(formula), device, items, 0.0, [count], extents)
