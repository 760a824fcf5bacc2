"""Plans and runs bin kernels on a GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

from numbapool._bins.task import BinTask, Share, Stage, cut_up, planes_for
from numbapool._divider import Divider
from numbapool._formulas.base import Reduction
from numbapool._grid import ceil_divide
from numbapool._operand import Launch
from numbapool._trees import leaves
from numbapool.cuda import driver
from numbapool.cuda.bin_gradients import Line, spread_kernel
from numbapool.cuda.bins import Layout, Teams, reduce_kernel
from numbapool.cuda.driver import WARP
from numbapool.cuda.rescue import first_try

THREADS = 128
#: The bytes of state that a thread has for its planes: few if it goes along a row, where
#: its team reads parts of many lines, and many if it goes down, where finding a window is dear.
_BYTES_ALONG, _BYTES_DOWN = 8, 32
#: The cells of a plane whose loads a thread has in flight, and that it should at least get.
_UNROLLED = 8
#: The cells in a thread's share of a gradient.
_SPREAD_LANES = 16
#: The distance between a thread's planes. With it, warps stay aligned in all of them.
_APART = WARP
#: Windows are cut up until a launch has this many threads, or one has this few cells.
FULL_THREADS, PART_CELLS = 2**19, 64


def _line(task: BinTask, lanes: int) -> Line:
    """Give a thread the cells that lie in the fewest windows, if its planes leave it lanes."""
    _, height, width = task.sides
    if lanes > 1 and task.task.worth_specialising:
        if height.axis.cells >= lanes:
            return Line(1, lanes, 1)
        # With few channels, a warp must reach over several columns to write whole lines.
        gap = 1 if task.inner >= WARP // 2 else WARP
        if width.longest >= lanes * gap:
            return Line(2, lanes, gap)
    return Line(1, 1, 1)


def _spreading(task: BinTask, device: int) -> tuple[Stage, Launch]:
    planes, whole = planes_for(task, _SPREAD_LANES), [side.longest for side in task.sides]
    line = _line(task, _SPREAD_LANES // planes)
    extent = (line.length, 1, 1) if line.axis == 1 else (1, line.length * line.gap, 1)
    stage = Stage.of(task, whole, True, True, Share(planes, _APART, extent, max(extent), line))
    variant, extents = stage.variant, task.task.extents
    source = driver.Source(
        spread_kernel, variant, len(extents), variant.index, variant.number_count
    )
    run = driver.launcher(
        source, device, stage.items * line.gap, task.task.parameter, stage.numbers, extents
    )
    return stage, run


def _results(task: BinTask) -> int:
    return int(task.outer * task.inner * math.prod(side.axis.windows for side in task.sides))


def _reducing(
    task: BinTask, part: Sequence[int], lifts: bool, finishes: bool, device: int
) -> tuple[Stage, Launch]:
    parts = [ceil_divide(side.longest, cells) for side, cells in zip(task.sides, part, strict=True)]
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
    run = driver.launcher(
        driver.Source(
            reduce_kernel, stage.variant, len(extents), stage.variant.index, len(numbers)
        ),
        device,
        ceil_divide(stage.items, per_block),
        task.task.parameter,
        numbers,
        extents,
        driver.Team(ceil_divide(per_block * members * channels, WARP) * WARP, size, len(starts)),
    )
    return stage, lambda addresses, stream: run([*addresses, *starts], stream)


def prepare_bins(task: BinTask, device: int) -> list[tuple[Stage, Launch]]:
    """Plan a task, and return each launch with the function that runs it."""
    if task.task.backward:
        return [_spreading(task, device)]
    whole = tuple(side.longest for side in task.sides)
    team = max(1, min(whole[2], THREADS // task.inner))
    wanted = min(FULL_THREADS // (_results(task) * team), math.prod(whole) // (team * PART_CELLS))
    part = cut_up(task, wanted, min(THREADS, PART_CELLS)) if wanted > 3 else whole
    if part == whole:
        return [_reducing(task, part, True, True, device)]
    return [_reducing(task, part, lifts, not lifts, device) for lifts in (True, False)]
