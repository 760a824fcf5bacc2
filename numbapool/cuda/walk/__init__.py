"""Plans and runs walks on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from numbapool._arrays.operand import Launch
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.task import Task
from numbapool._kernels.walk.variant import WalkVariant, as_walked, can_walk, variant_of
from numbapool.cuda.runtime import driver, transfer
from numbapool.cuda.runtime.memory import WIDEST_ACCESS
from numbapool.cuda.walk.backward import backward_kernel
from numbapool.cuda.walk.formulas import for_gpu
from numbapool.cuda.walk.forward import forward_kernel
from numbapool.cuda.walk.groups import regrouped
from numbapool.cuda.walk.tiling import ALONG, choose_tile, upright


def variant_for(task: Task, aligned: bool) -> tuple[Task, WalkVariant]:
    """Return a task with the same results, and its kernel.

    `aligned` says that the arrays allow the widest accesses.
    """
    task = upright(task)
    task, sideways = regrouped(task) if aligned else (task, None)
    task = as_walked(task)
    tile = choose_tile(task, aligned, sideways)
    task = for_gpu(task, tile.channels)
    return task, variant_of(task, tile, ALONG)


def _prepare(task: Task, device: int) -> Plan:
    build = backward_kernel if task.backward else forward_kernel

    @cache
    def launcher(aligned: bool) -> Launch:
        own, variant = variant_for(task, aligned)
        tiles = math.prod(variant.tile.counts(own.result_shape, ALONG))
        source, tables = driver.Source(build, variant, variant.index), variant.tables(own)
        extents = [*task.extents, *((table.size, table.dtype) for table in tables)]
        run = driver.launcher(source, device, tiles, task.parameter, variant.numbers(own), extents)
        if not tables:
            return run
        resident = transfer.Resident(tables, device)
        return lambda addresses, stream: run([*addresses, *resident.addresses(stream)], stream)

    # In a dense array, the tile's channels divide each pitch.
    strides = [one * task.formula.dtypes[0].size for one in task.pitches[:4] if task.work.steps]

    def launch(addresses: Sequence[int], stream: int) -> None:
        launcher(math.gcd(*addresses, *strides) % WIDEST_ACCESS == 0)(addresses, stream)

    return single(launch)


WALK = Family("walk", can_walk, lambda task: True, _prepare, reads_views=True)
