"""Plans and runs segmented kernels on the CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from numbapool._arrays.operand import Launch
from numbapool._base.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from numbapool._formulas.extreme import ranked
from numbapool._formulas.total import Spread
from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.family import Family, Plan, chained, single
from numbapool._kernels.segmented.plan import Share, Stage, cut_up, planes_for
from numbapool._kernels.segmented.task import SegmentTask, can_segment, segment_task, segments_pay
from numbapool._kernels.task import Task
from numbapool._kernels.walk.variant import LONGEST_FOLD
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.pacing import Workload
from numbapool.cpu.segmented.backward import spread_kernel
from numbapool.cpu.segmented.forward import Layout, reduce_kernel
from numbapool.cpu.walk.tiling import lanes_in_register, registers_for

#: A window with more elements is cut up, for the sake of the threads and of their caches.
PART_ELEMENTS = 2**16
_LEAST_PART_CELLS = 64
#: About how far apart an item's planes are: each is read as a stream, but all share a few pages.
_BYTES_APART = 2**16
#: The registers that hold an item's states, and the rows in a backward item.
_STATE_REGISTERS, _ROWS = 8, 16
#: With this few channels, a register of a forward kernel holds several pixels.
_FEW_CHANNELS = 4
_LONG_ROW = 1024


def _lanes(task: SegmentTask, row: int) -> tuple[int, int, int]:
    """Return the planes, the columns and the channels that an item has in registers.

    They are filled with channels, then with planes, then with more of a window's row.
    """
    formula, inner, special = task.task.formula, task.inner, task.task.worth_specialising
    lanes, units = lanes_in_register(formula), max(_STATE_REGISTERS // registers_for(formula), 1)
    columns, channels = 1, lanes
    # Forward, an item is a whole window. Backward, one of a single pixel would be all overhead.
    pays = task.task.backward or (inner <= _FEW_CHANNELS and 2 * row > lanes)
    if inner == 1 or (special and inner < lanes and pays):
        columns, channels, units = lanes, inner, max(units // inner, 1)
    units = 1 << units.bit_length() - 1 if special else 1
    # Idle lanes cost less than going over a window twice, but must not be stored to cells.
    while units > 1 and inner >= (2 if task.task.backward else 1.5) * channels:
        units, channels = units // 2, channels * 2
    # A long row fills the registers by itself, and is too much work to do twice.
    planes = planes_for(task, units) if row < _LONG_ROW else math.gcd(task.outer, units)
    while units > planes and columns > 1 and row >= 4 * columns:
        units, columns = units // 2, columns * 2
    return planes, columns, channels


def _share(task: SegmentTask, row: int) -> Share:
    formula, backward = task.task.formula, task.task.backward
    planes, columns, channels = _lanes(task, row)
    _, height, width = lengths = [axis.cells for axis in task.axes]
    # An odd distance keeps the planes out of each other's cache sets.
    apart = _BYTES_APART // (math.prod(lengths) * task.inner * formula.dtypes[0].size) | 1
    short = row <= columns and not backward and columns > 1 and task.task.worth_specialising
    rows = _ROWS if backward and height > 1 and width >= columns and task.inner >= channels else 1
    layout = Layout(lanes_in_register(formula), columns * channels, columns, short, rows)
    extent = rows, columns if backward else 1, channels
    return Share(planes, apart, extent, layout.lanes + rows, layout)


def _launcher(task: SegmentTask, stage: Stage) -> Launch:
    build, extents = (
        (spread_kernel, task.task.extents) if task.task.backward else (reduce_kernel, stage.extents)
    )
    items, variant = stage.items, stage.variant
    cells = max(math.prod(variant.source_shape(stage.frame)), task.task.terms * variant.lifts)
    work = Workload(items, cells + 8 * items * variant.planes)
    return driver.launcher(build, variant, work, task.task.parameter, stage.numbers, extents)


def _stages(task: SegmentTask) -> Sequence[Stage]:
    whole = task.longest
    cells = max(PART_ELEMENTS // task.inner, min(_LEAST_PART_CELLS, PART_ELEMENTS))
    wanted = 1 if task.task.backward else math.prod(whole) // cells
    part = cut_up(task, max(wanted, 1), min(cells, _LEAST_PART_CELLS))
    if part == whole:
        return [Stage.of(task, whole, True, True, _share(task, whole[2]))]
    return [
        Stage.of(task, part, True, False, _share(task, part[2])),
        Stage.of(task, part, False, True, _share(task, ceil_divide(whole[2], part[2]))),
    ]


def _prepare(given: Task, device: object) -> Plan:
    formula = ranked(given.formula, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
    task = segment_task(replace(given, formula=formula))
    launches = [(stage, _launcher(task, stage)) for stage in _stages(task)]
    return single(launches[0][1]) if given.backward else chained(launches, takes_weights=False)


def _pays(task: Task) -> bool:
    """A walk is short of registers for long rows. Only gradients gain where windows overlap."""
    grid = task.grid
    if not task.backward:
        # Several rows share the shuffles along a strip, but a lone one does not.
        return segments_pay(task, 48 if grid.inner > 1 or grid.height.taps > 1 else 20)
    # The cells between two windows' edges share a sum's gradient, so tall ones gain soonest.
    shared = type(task.formula) is Spread and grid.height.taps >= 24
    long_from = 48 if grid.inner > 1 else 65
    if task.borders and grid.depth.taps == 1 and grid.inner == 1:
        # A walk gathers for the copies along a row one at a time.
        cells, before, after, *_ = task.borders[2]
        long_from = 16 if 16 * (before + after) >= cells else long_from
    return segments_pay(task, long_from, 24 if shared else LONGEST_FOLD + 1)


SEGMENTED = Family("segmented", can_segment, _pays, _prepare)
