"""Combines two arrays element by element on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._formulas.pairwise import Pairwise
from numbapool._jit.lanes import Lanes
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.memory import gather, scatter
from numbapool.cuda.runtime.sweep import strip_of, strips_in, sweep_kernel


def pairwise_kernel(formula: Pairwise, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes every element. The result may replace either operand."""

    def compute(arrays: Any, numbers: Any, item: Lanes) -> None:
        places = strip_of(item.astype(np.int64))
        exists = places < numbers[0]
        a, b = (
            gather(array, dtype.stored, places, exists, changes=True)
            for array, dtype in zip(arrays[:2], formula.dtypes, strict=False)
        )
        scatter(arrays[2], places, formula.of(a, b), exists)

    return sweep_kernel(compute, capability)


def prepare(formula: Pairwise, count: int, device: int) -> Launch:
    """Return a function that combines arrays of `count` elements at some addresses."""
    source = driver.Source(pairwise_kernel, formula, np.dtype(np.int64))
    extents = [(count, dtype.stored) for dtype in formula.dtypes]
    return driver.launcher(source, device, strips_in(count), 0.0, [count], extents)
