"""Runs the launches of a slab plan on a GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from numbapool._elements import BFLOAT16, FLOAT16
from numbapool._formulas.extreme import ranked
from numbapool._slabs.frame import SlabVariant
from numbapool._slabs.plan import Launch, Sweep, plan_sweeps
from numbapool._slabs.task import SlabTask
from numbapool._trees import leaves, unbaked
from numbapool.cuda import driver, transfer
from numbapool.cuda.slab_tiling import THREADS, GpuMachine
from numbapool.cuda.slabs import BLANK_LANEWORK, Lanework, slab_kernel


def slab_source(variant: SlabVariant) -> driver.Source:
    """Describe the kernel of a variant."""
    numbers = leaves((variant.baked, BLANK_LANEWORK)).count(None)
    return driver.Source(slab_kernel, variant, len(leaves(variant.dtypes)), variant.index, numbers)


def gpu_sweeps(task: SlabTask) -> list[Sweep]:
    """Plan a task for a GPU."""
    return plan_sweeps(task, GpuMachine(ranked(task.formula, FLOAT16, BFLOAT16)))


def _launcher(task: SlabTask, sweep: Sweep, device: int) -> Launch:
    variant, frame, dtypes = sweep.variant, sweep.frame, sweep.variant.dtypes
    constants = [sweep.program, *sweep.padding]
    resident = transfer.Resident(constants, device)
    cells = -(-sweep.scratch // 8) * 8
    *starts, size = itertools.accumulate(
        (cells * one.itemsize for one in dtypes.scratch), initial=0
    )
    run = driver.launcher(
        slab_source(variant),
        device,
        math.prod(frame.tile_counts),
        task.parameter,
        unbaked((variant.baked, BLANK_LANEWORK), (frame, Lanework.of(frame))),
        [
            *sweep.extents,
            (task.weights.span, dtypes.weights) if variant.weighted else None,
            *((array.size, array.dtype) for array in constants),
            *((sweep.scratch, dtype) for dtype in dtypes.scratch),
        ],
        driver.Team(THREADS, size, len(starts)),
    )

    def launch(addresses: Sequence[int], weights: int, stream: int) -> None:
        run([*addresses, weights, *resident.addresses, *starts], stream)

    return launch


def prepare_slabs(task: SlabTask, device: int) -> list[tuple[Sweep, Launch]]:
    """Plan a task, and return each launch with the function that runs it."""
    return [(sweep, _launcher(task, sweep, device)) for sweep in gpu_sweeps(task)]
