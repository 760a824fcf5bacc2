"""Scans one block of windows on the CPU, with a state for each of them in scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._formulas.base import Reduction, State
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels.scan import ScanPlan
from numbapool._kernels.task import Task
from numbapool._kernels.trees import unbaked
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek, poke
from numbapool.cpu.runtime.pacing import Workload

#: The most windows in a block.
LONGEST_BLOCK = 256
LANES = REGISTER_BYTES // 4
inline = inliner_for(LANES)


def block_length(taps: int, most: int | None = None) -> int:
    """Cut a window into the fewest equal blocks that scratch memory holds."""
    return int(ceil_divide(taps, ceil_divide(taps, min(most or taps, LONGEST_BLOCK))))


def state_at(formula: Reduction, scratch: Sequence[Lanes], slot: Lanes) -> State:
    """Load the lanes in one slot of scratch memory, which has an array for each part of a state."""
    pairs = zip(scratch, formula.empty(1), strict=True)
    return tuple(peek(array, part.dtype, slot * LANES, LANES) for array, part in pairs)


def keep(scratch: Sequence[Lanes], slot: Lanes, state: State) -> None:
    """Store them."""
    for array, part in zip(scratch, state, strict=True):
        poke(array, slot * LANES, part)


def block_scanner(
    formula: Reduction,
    cells: Callable[..., State],
    add: Callable[[State, State, Lanes], State],
    emit: Callable[..., None],
) -> Callable[..., None]:
    """Return the part of a kernel that computes some windows of a block.

    `cells` gives the state at a tap of the first window or beyond it, and `add` adds that to
    another. `emit` takes each window's.
    """

    @inline
    def empty_state() -> State:
        return formula.empty(LANES)

    @inline
    def add_cells(job: Any, block: Any, tap: Lanes, state: State) -> State:
        return add(state, cells(job, block, tap), job.parameter)

    @inline
    def emit_window(job: Any, block: Any, scratch: Any, step: Lanes, rest: State) -> None:
        first = state_at(formula, scratch, step)
        emit(job, block, step, formula.combine(first, rest, job.parameter))

    keep_state = inline(keep)

    @part_of_kernel
    def scan_block(job: Any, block: Any, scratch: Any, taps: int, windows: int) -> None:
        """Go down through the block's first window, and then up beyond it."""
        state = empty_state()
        for tap in range(taps - 1, -1, -1):
            state = add_cells(job, block, tap, state)
            if tap < windows:
                keep_state(scratch, tap, state)
        state = empty_state()
        for step in range(windows):
            emit_window(job, block, scratch, step, state)
            state = add_cells(job, block, taps + step, state)

    return scan_block


def with_scratch(
    task: Task,
    build: driver.Build,
    plan: ScanPlan,
    work: Workload,
    more: Sequence[int],
    scratch: Sequence[tuple[int, np.dtype[Any]]],
) -> tuple[ScanPlan, Launch]:
    """Prepare a launch that takes `more` numbers, and scratch arrays for each band."""
    variant, extents = plan.variant, [*plan.read, *plan.written, *scratch]
    numbers = [*unbaked(variant.baked, plan.frame), *more]
    return plan, driver.launcher(
        build, variant, work, task.parameter, numbers, extents, len(scratch)
    )
