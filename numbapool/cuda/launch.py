"""Turns a task into launches of a CUDA kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from numbapool._operand import Launch
from numbapool._trees import unbaked
from numbapool._variant import Task, Variant, variant_of
from numbapool.cuda import driver
from numbapool.cuda.backward import backward_kernel
from numbapool.cuda.formulas import for_gpu
from numbapool.cuda.forward import forward_kernel
from numbapool.cuda.memory import WIDEST_ACCESS
from numbapool.cuda.tiling import ALONG, choose_tile, regrouped, upright

#: A GPU keeps no flag that says that a sum has overflowed.
FLAGS_OVERFLOW = False
#: With more cells, a slab kernel may need 64-bit positions, which take half as long again.
SLAB_CELLS = 2**26
#: With smaller portions, a GPU would wait for the host.
_LEAST_ROOM = 2**26


def room_for(size: int) -> int:
    """Return the bytes for arrays between launches, given those of the input."""
    return max(size, _LEAST_ROOM)


def variant_for(task: Task, aligned: bool) -> tuple[Task, Variant]:
    """Return a task with the same results, and its kernel.

    `aligned` says that the arrays allow the widest accesses.
    """
    task = upright(task)
    task, sideways = regrouped(task) if aligned else (task, ())
    tile = choose_tile(task, aligned, sideways)
    task = for_gpu(task, tile.channels)
    return task, variant_of(task, tile, ALONG)


def kernel_source(variant: Variant) -> driver.Source:
    """Describe the kernel of a variant."""
    build = backward_kernel if variant.tile.backward else forward_kernel
    return driver.Source(
        build, variant, len(variant.formula.elements), variant.index, variant.number_count
    )


def prepare(task: Task, device: int) -> Launch:
    """Return a function that runs a task on the arrays at some addresses, on a stream."""

    @cache
    def launcher(aligned: bool) -> Launch:
        own, variant = variant_for(task, aligned)
        tiles = math.prod(variant.tile.counts(own.result_shape, ALONG))
        numbers = unbaked(variant.baked, own.grid)
        return driver.launcher(
            kernel_source(variant), device, tiles, task.parameter, numbers, task.extents
        )

    def launch(addresses: Sequence[int], stream: int) -> None:
        launcher(math.gcd(*addresses) % WIDEST_ACCESS == 0)(addresses, stream)

    return launch
