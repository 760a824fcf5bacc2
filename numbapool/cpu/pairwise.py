"""Combines two arrays element by element on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbapool._formulas.pairwise import Pairwise
from numbapool._lanes import Lanes
from numbapool._operand import Launch
from numbapool.cpu import driver
from numbapool.cpu.instructions import REGISTER_BYTES, inliner_for
from numbapool.cpu.memory import load, store
from numbapool.cpu.pacing import Workload


def _lanes(formula: Pairwise) -> int:
    return REGISTER_BYTES // max(element.exact.itemsize for element in formula.elements)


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
            load(array, element.stored, count, tile * lanes, lanes)
            for array, element in zip(arrays[:2], formula.elements, strict=False)
        )
        store(arrays[2], count, tile * lanes, formula.of(a, b))

    def pairwise(packet: Any, band: int, first: int, last: int) -> None:
        """Compute one register at a time. The result may replace either operand."""
        arrays, count = open_job(packet)
        for tile in range(first, last):
            compute(arrays, count, tile)

    return pairwise


def prepare_pairwise(formula: Pairwise, count: int, device: object) -> Launch:
    """Return a function that combines arrays of `count` elements at some addresses."""
    tiles = -(-count // _lanes(formula))
    extents = [(count, element.stored) for element in formula.elements]
    return driver.launcher(pairwise_kernel, formula, Workload(tiles, count), 0.0, [count], extents)
