"""Combines two arrays element by element on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._formulas.pairwise import Pairwise
from numbapool._jit.lanes import Lanes
from numbapool._kernels.pairwise import PairwiseTask, PairwiseVariant
from numbapool._kernels.trees import bind, leaves
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import store
from numbapool.cpu.runtime.pacing import Workload


def _lanes(formula: Pairwise) -> int:
    return REGISTER_BYTES // max(dtype.exact.itemsize for dtype in formula.dtypes)


def pairwise_kernel(variant: PairwiseVariant) -> Callable[..., None]:
    """Return the function that computes one band of elements."""
    formula, baked = variant.formula, (None, variant.broadcast)
    lanes, dtypes = _lanes(formula), [dtype.stored for dtype in formula.dtypes[:2]]
    inline = inliner_for(lanes)

    @inline
    def open_job(packet: Any) -> tuple[Any, Any]:
        arrays, _, numbers = driver.unpack(packet, 3, leaves(baked).count(None))
        return tuple(arrays), bind(baked, numbers, np.dtype(np.int64))

    @inline
    def compute(arrays: Any, numbers: Any, tile: Lanes) -> None:
        count, broadcast = numbers
        a, b = load_sources(variant, broadcast, arrays[:2], dtypes, count, tile * lanes, lanes)
        store(arrays[2], count, tile * lanes, formula.of(a, b))

    def pairwise(packet: Any, band: int, first: int, last: int) -> None:
        """Compute one register at a time. The result may replace either operand."""
        arrays, numbers = open_job(packet)
        for tile in range(first, last):
            compute(arrays, numbers, tile)

    return pairwise


def prepare(task: PairwiseTask, device: object) -> Launch:
    """Return a function that combines the arrays at some addresses."""
    work = Workload(-(-task.elements // _lanes(task.formula)), task.elements)
    return driver.launcher(pairwise_kernel, task.variant, work, 0.0, task.numbers, task.extents)
