"""Combines two arrays element by element on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._formulas.pairwise import Pairwise
from numbapool._lanes import Lanes
from numbapool._operand import Launch
from numbapool.cuda import driver
from numbapool.cuda.memory import gather, scatter
from numbapool.cuda.sweep import strip_of, strips_in, sweep_kernel


def pairwise_kernel(formula: Pairwise, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes every element. The result may replace either operand."""

    def compute(arrays: Any, numbers: Any, item: Lanes) -> None:
        places = strip_of(item.astype(np.int64))
        exists = places < numbers[0]
        a, b = (
            gather(array, element.stored, places, exists, changes=True)
            for array, element in zip(arrays[:2], formula.elements, strict=False)
        )
        scatter(arrays[2], places, formula.of(a, b), exists)

    return sweep_kernel(compute, capability)


def prepare_pairwise(formula: Pairwise, count: int, device: int) -> Launch:
    """Return a function that combines arrays of `count` elements at some addresses."""
    source = driver.Source(pairwise_kernel, formula, 3, np.dtype(np.int64), 1)
    extents = [(count, element.stored) for element in formula.elements]
    return driver.launcher(source, device, strips_in(count), 0.0, [count], extents)
