"""Plans and runs segmented kernels on a GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

from numbapool._arrays.operand import Launch
from numbapool._formulas.base import Gradient, Reduction
from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.divider import Divider
from numbapool._kernels.family import Family, Plan, chained, single
from numbapool._kernels.segmented.plan import Share, Stage, cut_up, planes_for
from numbapool._kernels.segmented.task import SegmentTask, can_segment, segment_task, segments_pay
from numbapool._kernels.task import Task
from numbapool._kernels.trees import leaves
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.driver import WARP
from numbapool.cuda.runtime.rescue import first_try
from numbapool.cuda.segmented.backward import Line, spread_kernel
from numbapool.cuda.segmented.forward import Layout, Teams, reduce_kernel

THREADS = 128
#: The bytes of state that a thread has for its planes: few if it goes along a row, where
#: its team reads parts of many lines, and many if it goes down, where finding a window is dear.
_BYTES_ALONG, _BYTES_DOWN = 8, 32
#: The cells of a plane whose loads a thread has in flight, and that it should at least get.
_UNROLLED = 8
#: The cells in a thread's share of a gradient.
_SPREAD_LANES = 16
#: Without these launch bounds, the compiler spares a plain sum's registers by loading less at once.
_SPREAD_BOUNDS = THREADS, 8
#: The distance between a thread's planes. With it, warps stay aligned in all of them.
_APART = WARP
#: Windows are cut up until a launch has this many threads, or one has this few cells.
FULL_THREADS, PART_CELLS = 2**19, 64
#: A walk leaves a GPU idle with fewer windows, which matters if they have this many cells.
_FEW_WINDOWS, _MANY_CELLS = 2**18, 64


def _line(task: SegmentTask, lanes: int) -> Line:
    """Give a thread the cells that lie in the fewest windows, if its planes leave it lanes."""
    if lanes > 1 and task.task.worth_specialising:
        if task.axes[1].cells >= lanes:
            return Line(1, lanes, 1)
        # With few channels, a warp must reach over several columns to write whole lines.
        gap = 1 if task.inner >= WARP // 2 else WARP
        if task.longest[2] >= lanes * gap:
            return Line(2, lanes, gap)
    return Line(1, 1, 1)


def _spreading(task: SegmentTask, device: int) -> Launch:
    planes, whole = planes_for(task, _SPREAD_LANES), task.longest
    line = _line(task, _SPREAD_LANES // planes)
    extent = (line.length, 1, 1) if line.axis == 1 else (1, line.length * line.gap, 1)
    stage = Stage.of(task, whole, True, True, Share(planes, _APART, extent, max(extent), line))
    gradient = cast(Gradient, task.task.formula)
    plain = gradient.even and gradient.work.itemsize == 4
    bounds = _SPREAD_BOUNDS if plain and not stage.variant.bordered_axes else None
    source = driver.Source(spread_kernel, stage.variant, stage.variant.index, bounds)
    items, parameter, extents = stage.items, task.task.parameter, task.task.extents
    return driver.launcher(source, device, items * line.gap, parameter, stage.numbers, extents)


def _results(task: SegmentTask) -> int:
    return int(task.outer * task.inner * math.prod(axis.windows for axis in task.axes))


def _reducing(
    task: SegmentTask, part: Sequence[int], lifts: bool, finishes: bool, device: int
) -> tuple[Stage, Launch]:
    parts = list(map(ceil_divide, task.longest, part))
    _, rows, row = box = part if lifts else parts
    chunks, grain = ceil_divide(task.inner, THREADS), min(WARP, THREADS)
    channels = task.inner if chunks == 1 else ceil_divide(task.inner, chunks * grain) * grain
    teams = _results(task) * (1 if finishes else math.prod(parts))
    # A team that spans a warp reads whole lines. A larger one only makes up for having few.
    most = (grain if teams * WARP >= FULL_THREADS else THREADS) // channels
    members = max(1, min(row, most, ceil_divide(math.prod(box), _UNROLLED)))
    members = members if math.prod(box) > 2 * _UNROLLED else 1
    down = members == row or (row <= most and rows > _UNROLLED // 2)
    members, turns = (row, rows) if down else (members, ceil_divide(row, members))
    formula = cast(Reduction, task.task.formula)
    unscaled = first_try(formula) if lifts and finishes else None
    state = [part.dtype for part in (unscaled or formula).empty(1)]
    fit = (_BYTES_DOWN if down else _BYTES_ALONG) // max(4, sum(one.itemsize for one in state))
    planes = planes_for(task, max(fit, 1)) if teams * math.prod(box) >= FULL_THREADS else 1
    # More loads take more registers, with which the blocks of whole rows no longer all fit at once.
    deep = planes == 1 and (task.inner > 1 or not finishes)
    most_unrolled = _UNROLLED * (2 if deep else 1) if task.task.worth_specialising else 1
    layout = Layout(ceil_divide(turns, ceil_divide(turns, most_unrolled)), down, bool(unscaled))
    share = Share(planes, _APART, (1, 1, channels), (layout.unrolled + 2) * THREADS, layout)
    stage = Stage.of(task, part, lifts, finishes, share)

    per_block = THREADS // (members * channels)
    pitch, turns = per_block * channels | 1, ceil_divide(row, members * layout.unrolled)
    own = Teams(stage.items, per_block, Divider.of(members), Divider.of(channels), turns, pitch)
    states = ceil_divide(planes * members * pitch, 8) * 8
    shared = [(states, dtype) for dtype in state]
    *starts, size = itertools.accumulate((n * dtype.itemsize for n, dtype in shared), initial=0)
    extents, numbers = [*stage.extents, *shared], [*stage.numbers, *leaves(own)]
    source = driver.Source(reduce_kernel, stage.variant, stage.variant.index)
    team = driver.Team(ceil_divide(per_block * members * channels, WARP) * WARP, size, len(starts))
    blocks = ceil_divide(stage.items, per_block)
    run = driver.launcher(source, device, blocks, task.task.parameter, numbers, extents, team)
    return stage, lambda addresses, stream: run([*addresses, *starts], stream)


def _prepare(given: Task, device: int) -> Plan:
    task = segment_task(given)
    if given.backward:
        return single(_spreading(task, device))
    whole = task.longest
    team = max(1, min(whole[2], THREADS // task.inner))
    wanted = min(FULL_THREADS // (_results(task) * team), math.prod(whole) // (team * PART_CELLS))
    part = cut_up(task, wanted, min(THREADS, PART_CELLS)) if wanted > 3 else whole
    stages = [(True, True)] if part == whole else [(True, False), (False, True)]
    return chained([_reducing(task, part, *one, device) for one in stages], takes_weights=False)


def _long_from(task: Task) -> int:
    """Return the taps along a row from which these kernels beat a walk.

    A warp's loads are a window apart, and it is slow once their lines outgrow the cache.
    """
    if task.backward:
        return 36
    if math.prod(task.result_shape) < _FEW_WINDOWS and task.most_cells >= _MANY_CELLS:
        return 4
    return 9 if task.formula.dtypes[0].size >= 4 and task.grid.height.taps > 1 else 16


SEGMENTED = Family(
    "segmented", can_segment, lambda task: segments_pay(task, _long_from(task)), _prepare
)
