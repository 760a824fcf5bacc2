"""Searches for the cheapest launches, tiles and pieces with which slabs can do a reduction."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import Reduction
from numbapool._geometry.border import Border
from numbapool._geometry.grid import Axis, idle_axis
from numbapool._kernels.slabs import program
from numbapool._kernels.slabs.program import Piece, Step
from numbapool._kernels.slabs.task import SlabTask
from numbapool._kernels.slabs.tiling import Machine, Work, choose_tile, cut_window, halo_of

#: A box that would need more slabs for each tile than this is done one axis at a time.
_MOST_JOINT_PIECES = 16
#: No sum of numbers below this is near the end of its range.
_MODERATE = 2.0**64
#: The ways to share three axes out among launches.
_GROUPINGS: list[list[tuple[int, ...]]] = [
    [(0, 1, 2)],
    [(0,), (1, 2)],
    [(0, 1), (2,)],
    [(0,), (1,), (2,)],
]


class View(NamedTuple):
    """The arrays as one launch sees them: five axes, whose cells may be groups."""

    machine: Machine
    axes: list[Axis]
    #: Whether an earlier launch wrote the source.
    relayed: bool


class Batch(NamedTuple):
    """Pieces of a window that are alike, and the steps that each of them takes."""

    pieces: list[Piece]
    steps: Sequence[Step]


class Draft(NamedTuple):
    """A launch, before its program is written out."""

    cost: float
    view: View
    batches: list[Batch]
    work: Work
    tile: tuple[int, ...]
    slab: tuple[int, ...]


def _views(task: SlabTask, machine: Machine, reduced: Sequence[int]) -> Iterator[View]:
    """List the ways to see the launch that reduces some axes, after those before them."""
    grid, channel = task.grid, task.weights.channel
    middle = [
        axis if at in reduced else idle_axis(axis.windows if at < reduced[0] else axis.cells)
        for at, axis in enumerate(grid.axes)
    ]
    axes, last = [idle_axis(grid.outer), *middle, idle_axis(grid.inner)], 4
    if reduced[-1] < 2:  # The width is left for later, so every tap shifts a whole row alike.
        axes[3:], last = [idle_axis(grid.width.cells * grid.inner), idle_axis(1)], 3
    first = next((at for at in range(last) if not axes[at].idle or axes[at].cells > 1), 0)
    relayed = not all(axis.idle for axis in grid.axes[: reduced[0]])
    # The parts that the first axis can be cut into, which differ in nothing but their cells.
    parts = axes[first].cells // (channel.pitch * channel.length if channel.place == first else 1)
    if not axes[first].idle or (
        task.formula.reads_windows and first and not grid.axes[first - 1].idle
    ):
        parts = 1
    for option in machine.groupings(axes[last].cells, parts):
        at, seen = first if option.group.apart else last, list(axes)
        seen[at] = idle_axis(axes[at].cells // option.group.size)
        yield View(option, seen, relayed)


def _batches(task: SlabTask, machine: Machine, pieces: Iterable[Piece]) -> list[Batch]:
    """Write a program for each kind of piece. A large stride makes very many of very few kinds."""
    batches: dict[Any, Batch] = {}
    for piece in pieces:
        shape, part = tuple(map(len, piece)), None
        if task.footprint is not None and not task.reduced:
            part = task.footprint[tuple(slice(run.start, run.stop, run.step) for run in piece)]
        kind = shape, None if part is None else part.tobytes()
        if kind not in batches:
            how = machine.formula.idempotent, machine.in_place
            joined = machine.joined_taps if task.weights.span else 0
            batches[kind] = Batch([], program.steps_for(*kind, *how, joined))
        batches[kind].pieces.append(piece)
    return [batch for batch in batches.values() if batch.steps]


def _telling_taps(formula: Reduction, border: Border, axis: Axis) -> list[range]:
    """Return the taps of a box that matter: the others bring no window anything new."""
    if not formula.idempotent or formula.dtypes.labels:  # Then every tap on data does.
        axis = border.extended(axis)
    elif border.period:
        return [range(min(axis.taps, border.period))]

    def between(first: int, last: int) -> range:
        """List the taps that are on or next to the array, for the windows `first` to `last`."""
        low = (axis.before - last * axis.stride - 1) // axis.dilation
        high = -((first * axis.stride - axis.before - axis.cells) // axis.dilation)
        low, high = (min(max(tap, 0), axis.taps - 1) for tap in (low, high))
        return range(low, high + 1)

    whole = between(0, axis.windows - 1)
    if len(whole) <= axis.windows * (axis.cells + 2):
        return [whole]
    runs = [between(window, window) for window in reversed(range(axis.windows))]
    pairs = itertools.pairwise([range(0), *runs])
    return list(filter(None, (range(max(a.stop, b.start), b.stop) for a, b in pairs)))


def _comes_apart(task: SlabTask) -> bool:
    """Tell whether each axis may have a launch of its own.

    A later launch takes its constant padding for the state of whole windows of the earlier axes.
    No kernel would notice if working that state out overflowed.
    """
    if task.footprint is not None:
        return False
    later = [at for at, border in enumerate(task.borders) if border.constant]
    earlier = [axis for axis in task.extended.axes[: max(later, default=0)] if not axis.idle]
    if not earlier or all(part[0] == part[1] for part in task.padding(task.formula)):
        return True
    if any(axis.overhangs for axis in earlier):
        return False
    one, whole = (task.padding(task.formula, n) for n in (1, math.prod(a.taps for a in earlier)))
    return task.formula.idempotent or all(
        a.dtype.kind != "f" or not np.isfinite(a[1]) or abs(b[1]) < _MODERATE
        for a, b in zip(one, whole, strict=True)
    )


def _draft(task: SlabTask, view: View) -> Draft:
    """Plan a launch. Its cost is infinite if it reduces too large a box at once."""
    machine, axes, boxed = view.machine, view.axes[1:4], task.footprint is None
    taps = [
        _telling_taps(task.formula, task.border(at, axis), axis) if boxed else [range(axis.taps)]
        for at, axis in enumerate(axes)
    ]
    shape = [axis.windows for axis in view.axes]
    most = [machine.most_across(at, task.weights.channel) or shape[at] for at in (1, 2)]
    joint = _comes_apart(task) and sum(not axis.idle for axis in axes) > 1
    # How many buffers a program needs is known only once it is written. So guess, and try again.
    room, cost = machine.capacity // (2 if machine.in_place or task.weights.span else 3), math.inf
    while cost == math.inf:
        groups, room = cut_window(axes, taps, shape[4], room, machine.short_row), room // 2
        if joint and math.prod(map(len, groups)) > _MOST_JOINT_PIECES:
            return Draft(math.inf, view, [], Work(0, 0, 0, 0, False), (), ())
        batches = _batches(task, machine, itertools.product(*groups))
        work = Work.of(((batch.steps, len(batch.pieces)) for batch in batches), axes[2].stride)
        cost, tile, slab = choose_tile(machine, shape, most, halo_of(axes, groups), work)
    if view.relayed:
        cost += machine.launch_cost + machine.relay_cost * math.prod(
            axis.cells for axis in view.axes
        )
    return Draft(cost, view, batches, work, tile, slab)


def _best_draft(task: SlabTask, machine: Machine, reduced: Sequence[int]) -> Draft:
    drafts = (_draft(task, view) for view in _views(task, machine, reduced))
    return min(drafts, key=lambda draft: draft.cost)


def cheapest(task: SlabTask, machine: Machine) -> list[Draft]:
    """Choose which axes each launch reduces. Only a box can be taken apart."""
    active = {at for at, axis in enumerate(task.grid.axes) if not axis.idle} or {2}
    if task.reduced:  # Then every axis comes before the one that is reduced.
        return [_best_draft(task, machine, (3,))]
    drafts: dict[tuple[int, ...], Draft] = {}
    plans: list[list[Draft]] = []
    for grouping in _GROUPINGS if _comes_apart(task) else [[(0, 1, 2)]]:
        groups = [tuple(sorted(active & set(group))) for group in grouping if active & set(group)]
        drafts |= {one: _best_draft(task, machine, one) for one in groups if one not in drafts}
        plans.append([drafts[group] for group in groups])
        if len(groups) == 1 and plans[-1][0].cost <= machine.launch_cost:
            break  # A second launch alone would cost more.
    return min(plans, key=lambda plan: sum(draft.cost for draft in plan))
