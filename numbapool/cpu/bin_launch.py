"""Plans and runs bin kernels on the CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from numbapool._bins.task import BinTask, Share, Stage, cut_up, planes_for
from numbapool._elements import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from numbapool._formulas.extreme import ranked
from numbapool._grid import ceil_divide
from numbapool._slabs.plan import StageLaunch
from numbapool.cpu import driver
from numbapool.cpu.bins import Layout, reduce_kernel, spread_kernel
from numbapool.cpu.threads import band_count
from numbapool.cpu.tiling import lanes_in_register, registers_for

#: A window with more elements is cut up, for the sake of the threads and of their caches.
PART_ELEMENTS = 2**16
_LEAST_PART_CELLS = 64
STRETCH_BYTES = 2**16
UNITS = 8
ROWF = 4


def _share(task: BinTask, row: int) -> Share:
    """Fill up to half of the registers: with a window's row if that is long, then with planes."""
    formula, backward, in_row = task.task.formula, task.task.backward, task.inner == 1
    per_register = lanes = lanes_in_register(formula)
    units = 1
    if task.task.worth_specialising:
        units = 2 ** int(math.log2(max(1, UNITS // registers_for(formula))))
    while units > 1 and (row // ROWF if in_row else task.inner) >= 2 * lanes:
        units, lanes = units // 2, lanes * 2
    planes = planes_for(task, units)
    plane_bytes = math.prod(task.task.grid.cell_shape) // task.outer * formula.elements[0].size
    # An odd distance keeps the planes out of each other's cache sets.
    apart = STRETCH_BYTES // plane_bytes | 1
    short = in_row and not backward and row <= lanes and task.task.worth_specialising
    extent = (1, lanes if backward else 1, 1) if in_row else (1, 1, lanes)
    return Share(planes, apart, extent, lanes, Layout(per_register, lanes, in_row, short))


def _launcher(task: BinTask, stage: Stage) -> StageLaunch:
    build, extents = (
        (spread_kernel, task.task.extents) if task.task.backward else (reduce_kernel, stage.extents)
    )
    items, variant = stage.items, stage.variant
    terms = math.prod(variant.source_shape(stage.frame)) + 8 * items * variant.planes
    run = driver.launcher(build, variant, items, task.task.parameter, stage.numbers, extents)
    return lambda addresses, weights, stream: run(addresses, band_count(items, terms))


def _stages(task: BinTask) -> Sequence[Stage]:
    whole = [side.longest for side in task.sides]
    cells = max(PART_ELEMENTS // task.inner, min(_LEAST_PART_CELLS, PART_ELEMENTS))
    wanted = 1 if task.task.backward else math.prod(whole) // cells
    part = cut_up(task, max(wanted, 1), min(cells, _LEAST_PART_CELLS))
    if list(part) == whole:
        return [Stage.of(task, whole, True, True, _share(task, whole[2]))]
    return [
        Stage.of(task, part, True, False, _share(task, part[2])),
        Stage.of(task, part, False, True, _share(task, ceil_divide(whole[2], part[2]))),
    ]


def prepare_bins(task: BinTask, device: object = None) -> list[tuple[Stage, StageLaunch]]:
    """Plan a task, and return each launch with the function that runs it."""
    formula = ranked(task.task.formula, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
    task = replace(task, task=replace(task.task, formula=formula))
    return [(stage, _launcher(task, stage)) for stage in _stages(task)]
