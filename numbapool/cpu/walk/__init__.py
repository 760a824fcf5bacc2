"""Plans and runs walks on the CPU."""

from __future__ import annotations

import math
from dataclasses import replace

from numbapool._arrays.operand import address_of
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.task import Task
from numbapool._kernels.walk.variant import as_walked, can_walk, variant_of
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.memory import PREFETCH_DISTANCE, distance_ahead
from numbapool.cpu.runtime.pacing import Workload
from numbapool.cpu.walk.backward import backward_kernel
from numbapool.cpu.walk.formulas import for_cpu
from numbapool.cpu.walk.forward import forward_kernel
from numbapool.cpu.walk.tiling import ALONG, choose_tile

#: In units of `SPECIALISE_FROM`. A smaller crop shares the kernel of a dense array.
_SKIPS_GAPS_FROM = 2**7


def _prepare(task: Task, device: object) -> Plan:
    row, size = task.grid.width.cells * task.grid.inner, task.formula.dtypes[0].size
    ahead = distance_ahead(row * size, task.pitches.row * size)
    extents, task = task.extents, as_walked(for_cpu(task))
    variant = variant_of(task, choose_tile(task), ALONG)
    if ahead != int(PREFETCH_DISTANCE) and task.worth_a_compile(_SKIPS_GAPS_FROM):
        variant = replace(variant, skips_gaps=True)
    build = backward_kernel if task.backward else forward_kernel
    work = Workload(math.prod(variant.tile.counts(task.result_shape, ALONG)), task.terms)
    tables = variant.tables(task)
    extents += [(table.size, table.dtype) for table in tables]
    numbers = [ahead, *variant.numbers(task)]
    run = driver.launcher(build, variant, work, task.parameter, numbers, extents)
    if not tables:
        return single(run)
    return single(lambda addresses, stream: run([*addresses, address_of(tables[0])], stream))


WALK = Family("walk", can_walk, lambda task: True, _prepare, reads_views=True)
