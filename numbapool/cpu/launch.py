"""Turns a task into a launch of a CPU kernel."""

from __future__ import annotations

import math

from numbapool._formulas.total import Spread
from numbapool._operand import Launch
from numbapool._trees import unbaked
from numbapool._variant import LONGEST_FOLD, Task, variant_of
from numbapool.cpu import driver
from numbapool.cpu.backward import backward_kernel
from numbapool.cpu.formulas import for_cpu
from numbapool.cpu.forward import forward_kernel
from numbapool.cpu.pacing import Workload
from numbapool.cpu.tiling import ALONG, choose_tile

#: A slab kernel takes any number of cells at one speed.
SLAB_CELLS = 2**63
#: The bytes for arrays between launches. So few stay in the cache, and need no fresh pages.
_ROOM = 2**25


def room_for(size: int) -> int:
    """Return the bytes for arrays between launches, given those of the input."""
    return _ROOM


def long_from(task: Task) -> int:
    """Return the taps along a row from which a walk is short of registers, and bins are faster."""
    if task.grid.inner > 1:
        return 48
    # Several rows share the shuffles along a strip, but a lone one does not.
    return 65 if task.backward else 48 if task.grid.height.taps > 1 else 20


def overlapping_from(task: Task) -> float:
    """Do as `long_from` for windows that overlap, whose gradients alone gain from bins.

    The cells between two windows' edges share a sum's gradient, so that gains soonest,
    if they are tall as well.
    """
    if not task.backward:
        return math.inf
    shared = type(task.formula) is Spread and task.grid.height.taps >= 24
    return 24 if shared else LONGEST_FOLD + 1


def prepare(task: Task, device: object) -> Launch:
    """Return a function that runs a task on the arrays at some addresses."""
    task = for_cpu(task)
    variant = variant_of(task, choose_tile(task), ALONG)
    build = backward_kernel if task.backward else forward_kernel
    work = Workload(math.prod(variant.tile.counts(task.result_shape, ALONG)), task.terms)
    numbers = unbaked(variant.baked, task.grid)
    return driver.launcher(build, variant, work, task.parameter, numbers, task.extents)
