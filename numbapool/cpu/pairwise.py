"""Combines two arrays element by element on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbapool._arrays.operand import Launch
from numbapool._formulas.pairwise import Pairwise
from numbapool._jit.lanes import Lanes
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for
from numbapool.cpu.runtime.memory import load, store
from numbapool.cpu.runtime.pacing import Workload


def _lanes(formula: Pairwise) -> int:
    return REGISTER_BYTES // max(dtype.exact.itemsize for dtype in formula.dtypes)


def pairwise_kernel(formula: Pairwise) -> Callable[..., None]:
    """Return the function that computes one band of elements."""
    lanes = _lanes(formula)
    inline = inliner_for(lanes)

    @inline
    def open_job(packet: Any) -> tuple[Any, Lanes]:
        arrays, _, (count,) = driver.unpack(packet, 3, 1)
        return tuple(arrays), count

    @inline
    def compute(arrays: Any, count: Lanes, tile: Lanes) -> None:
        a, b = (
            load(array, dtype.stored, count, tile * lanes, lanes)
            for array, dtype in zip(arrays[:2], formula.dtypes, strict=False)
        )
        store(arrays[2], count, tile * lanes, formula.of(a, b))

    def pairwise(packet: Any, band: int, first: int, last: int) -> None:
        """Compute one register at a time. The result may replace either operand."""
        arrays, count = open_job(packet)
        for tile in range(first, last):
            compute(arrays, count, tile)

    return pairwise


def prepare(formula: Pairwise, count: int, device: object) -> Launch:
    """Return a function that combines arrays of `count` elements at some addresses."""
    tiles = -(-count // _lanes(formula))
    extents = [(count, dtype.stored) for dtype in formula.dtypes]
    return driver.launcher(pairwise_kernel, formula, Workload(tiles, count), 0.0, [count], extents)
