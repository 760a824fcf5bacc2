"""Plans and runs walks on the CPU."""

from __future__ import annotations

import math

from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.task import Task
from numbapool._kernels.trees import unbaked
from numbapool._kernels.walk.variant import can_walk, variant_of
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.pacing import Workload
from numbapool.cpu.walk.backward import backward_kernel
from numbapool.cpu.walk.formulas import for_cpu
from numbapool.cpu.walk.forward import forward_kernel
from numbapool.cpu.walk.tiling import ALONG, choose_tile


def _prepare(task: Task, device: object) -> Plan:
    task = for_cpu(task)
    variant = variant_of(task, choose_tile(task), ALONG)
    build = backward_kernel if task.backward else forward_kernel
    work = Workload(math.prod(variant.tile.counts(task.result_shape, ALONG)), task.terms)
    numbers = unbaked(variant.baked, task.grid)
    return single(driver.launcher(build, variant, work, task.parameter, numbers, task.extents))


WALK = Family("walk", can_walk, lambda task: True, _prepare)
