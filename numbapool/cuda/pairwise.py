"""Combines two arrays element by element on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbapool._arrays.operand import Launch
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import element_of
from numbapool._kernels.pairwise import PairwiseTask, PairwiseVariant
from numbapool._kernels.trees import bind
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.memory import gather, scatter
from numbapool.cuda.runtime.sweep import strip_of, strips_in, sweep_kernel


def pairwise_kernel(variant: PairwiseVariant, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes every element. The result may replace either operand."""
    formula = variant.formula

    def compute(arrays: Any, numbers: Any, item: Lanes) -> None:
        count, broadcast = bind((None, variant.broadcast), numbers, variant.index)
        places = strip_of(item.astype(variant.index))
        exists = places < count
        a = gather(arrays[0], formula.a.stored, places, exists, changes=True)
        b = gather(arrays[1], formula.b.stored, element_of(broadcast, places), exists, changes=True)
        scatter(arrays[2], places, formula.of(a, b), exists)

    return sweep_kernel(compute, capability)


def prepare(task: PairwiseTask, device: int) -> Launch:
    """Return a function that combines the arrays at some addresses."""
    source = driver.Source(pairwise_kernel, task.variant, task.variant.index)
    return driver.launcher(
        source, device, strips_in(task.elements), 0.0, task.numbers, task.extents
    )
