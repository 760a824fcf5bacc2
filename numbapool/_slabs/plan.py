"""Turns a reduction into launches of a slab kernel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool import _variant
from numbapool._formulas.base import State
from numbapool._formulas.extreme import Extreme
from numbapool._grid import Axis, idle_axis
from numbapool._slabs import program
from numbapool._slabs.frame import (
    BLANK_COMMAND,
    COMMAND_WORDS,
    TERM_WORDS,
    Command,
    Frame,
    Side,
    SlabVariant,
    Term,
)
from numbapool._slabs.program import GATHER, LOAD, Piece, Step
from numbapool._slabs.task import SlabTask, label_steps
from numbapool._slabs.tiling import Machine, Work, choose_tile, cut_window, halo_of, spacing
from numbapool._trees import leaves, refill

#: A box that would need more slabs for each tile than this is done one axis at a time.
_MOST_JOINT_PIECES = 16
#: The ways to share three axes out among launches.
_GROUPINGS: list[list[tuple[int, ...]]] = [
    [(0, 1, 2)],
    [(0,), (1, 2)],
    [(0, 1), (2,)],
    [(0,), (1,), (2,)],
]


@dataclass(frozen=True)
class Stage:
    """One launch."""

    variant: SlabVariant
    frame: Frame
    program: NDArray[Any]
    padding: State
    #: The cells of scratch memory that a tile needs.
    scratch: int
    cost: float

    @property
    def extents(self) -> list[tuple[int, np.dtype[Any]]]:
        """The size and the dtype of each array of the source and of the target."""
        shapes = self.frame.source_shape, self.frame.target_shape
        cells, results = (math.prod(shape) * self.variant.group.size for shape in shapes)
        dtypes = self.variant.dtypes
        return [(cells, one) for one in dtypes.source] + [(results, one) for one in dtypes.target]

    @property
    def written(self) -> list[tuple[int, np.dtype[Any]]]:
        """The `extents` of the target."""
        return self.extents[len(self.variant.dtypes.source) :]

    @property
    def terms(self) -> NDArray[Any]:
        """The program's terms, one to a row."""
        return self.program[self.frame.steps * COMMAND_WORDS :].reshape(-1, TERM_WORDS)


class _View(NamedTuple):
    """The arrays as one launch sees them: five axes, whose cells may be groups."""

    machine: Machine
    axes: list[Axis]
    #: Whether an earlier launch wrote the source.
    relayed: bool


class _Batch(NamedTuple):
    """Pieces of a window that are alike, and the steps that each of them takes."""

    pieces: list[Piece]
    steps: list[Step]


class _Draft(NamedTuple):
    """A launch, before its program is written out."""

    cost: float
    view: _View
    batches: list[_Batch]
    work: Work
    tile: tuple[int, ...]
    slab: tuple[int, ...]


def _views(task: SlabTask, machine: Machine, reduced: Sequence[int]) -> Iterator[_View]:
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
        yield _View(option, seen, relayed)


def _batches(task: SlabTask, machine: Machine, pieces: Iterable[Piece]) -> list[_Batch]:
    """Write a program for each kind of piece. A large stride makes very many of very few kinds."""
    batches: dict[Any, _Batch] = {}
    for piece in pieces:
        shape, part = tuple(map(len, piece)), None
        if task.footprint is not None:
            part = task.footprint[tuple(slice(run.start, run.stop, run.step) for run in piece)]
        kind = shape, None if part is None else part.tobytes()
        if kind not in batches:
            if part is None:
                steps = program.box_steps(
                    shape, isinstance(machine.formula, Extreme), machine.in_place
                )
            elif not part.any():
                steps = iter(())
            elif task.weights.span:
                steps = program.tap_steps(part, machine.joined_taps)
            else:
                steps = program.run_steps(part, machine.in_place)
            batches[kind] = _Batch([], list(steps))
        batches[kind].pieces.append(piece)
    return [batch for batch in batches.values() if batch.steps]


def _draft(task: SlabTask, view: _View) -> _Draft:
    """Plan a launch. Its cost is infinite if it reduces too large a box at once."""
    machine, axes, boxed = view.machine, view.axes[1:4], task.footprint is None
    taps = [task.border.telling_taps(axis) if boxed else [range(axis.taps)] for axis in axes]
    shape = [axis.windows for axis in view.axes]
    most = [machine.most_across(at, task.weights.channel) or shape[at] for at in (1, 2)]
    joint = boxed and sum(not axis.idle for axis in axes) > 1
    # How many buffers a program needs is known only once it is written. So guess, and try again.
    room, cost = machine.capacity // (2 if machine.in_place or task.weights.span else 3), math.inf
    while cost == math.inf:
        groups, room = cut_window(axes, taps, shape[4], room, machine.short_row), room // 2
        if joint and math.prod(map(len, groups)) > _MOST_JOINT_PIECES:
            return _Draft(math.inf, view, [], Work(0, 0, 0, 0, False), (), ())
        batches = _batches(task, machine, itertools.product(*groups))
        work = Work.of(((batch.steps, len(batch.pieces)) for batch in batches), axes[2].stride)
        cost, tile, slab = choose_tile(machine, shape, most, halo_of(axes, groups), work)
    if view.relayed:
        cost += machine.launch_cost + machine.relay_cost * math.prod(
            axis.cells for axis in view.axes
        )
    return _Draft(cost, view, batches, work, tile, slab)


def _best_draft(task: SlabTask, machine: Machine, reduced: Sequence[int]) -> _Draft:
    drafts = (_draft(task, view) for view in _views(task, machine, reduced))
    return min(drafts, key=lambda draft: draft.cost)


def _cheapest(task: SlabTask, machine: Machine) -> list[_Draft]:
    """Choose which axes each launch reduces. Only a box can be taken apart."""
    active = {at for at, axis in enumerate(task.grid.axes) if not axis.idle} or {2}
    if task.reduced:  # Then every axis comes before the one that is reduced.
        return [_best_draft(task, machine, (3,))]
    groupings = [
        [tuple(sorted(active & set(group))) for group in grouping if active & set(group)]
        for grouping in (_GROUPINGS if task.footprint is None else _GROUPINGS[:1])
    ]
    drafts = {
        group: _best_draft(task, machine, group) for group in set(itertools.chain(*groupings))
    }
    plans = [[drafts[group] for group in grouping] for grouping in groupings]
    return min(plans, key=lambda plan: sum(draft.cost for draft in plan))


def _write_batch(
    task: SlabTask, draft: _Draft, batch: _Batch
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Turn steps in taps and buffers into rows of `Command`s and `Term`s, which count cells.

    What depends on a command's place in the program is left out, but `stop` is its terms' words.
    """
    machine, axes, slab = draft.view.machine, draft.view.axes[1:4], draft.slab
    table = int(machine.table(draft.tile, slab))
    pitches = [spacing(axis) * math.prod(slab[at + 1 :]) for at, axis in enumerate(axes)]
    per_tap = np.array([label_steps(task.grid), task.weights.tap_strides]).T
    first_taps = np.array([[run.start for run in piece] for piece in batch.pieces])
    runs, commands, terms = batch.pieces[0], [], []
    for step in batch.steps:
        taps = (
            step.terms[:, 1:] * [run.step for run in runs]
            + (step.kind == GATHER) * first_taps[:, None]
        )
        labels, weights = np.moveaxis(taps @ per_tap, -1, 0)
        term = Term(
            step.terms @ [table, *pitches], labels, weights + task.weights.origin, step.taps
        )
        terms.append(np.stack(np.broadcast_arrays(*term), -1))
        if step.kind == LOAD:
            depth, height, width = (
                tap * axis.dilation - axis.before
                for tap, axis in zip(first_taps.T, axes, strict=True)
            )
        else:
            along = zip(draft.tile, runs, step.covered, axes, strict=False)
            extent = [tile + (len(run) - done) * spacing(axis) for tile, run, done, axis in along]
            depth, height, width = machine.region(extent, slab)
        buffer = draft.work.tables * draft.work.accumulates if step.kind == GATHER else step.target
        kinds, words = np.full(len(first_taps), step.kind), len(step.terms) * TERM_WORDS
        command = Command(kinds, buffer * table, 0, 0, words, (depth, height, width))
        commands.append(np.stack(np.broadcast_arrays(*leaves(command)), -1))
    return np.stack(commands, 1).reshape(-1, COMMAND_WORDS), np.concatenate(terms, 1).reshape(
        -1, TERM_WORDS
    )


def _write_program(task: SlabTask, draft: _Draft) -> tuple[int, NDArray[np.int64]]:
    """Return the number of steps, and the program's words."""
    written = [_write_batch(task, draft, batch) for batch in draft.batches]
    rows, terms = (np.concatenate(parts) for parts in zip(*written, strict=True))
    commands = refill(BLANK_COMMAND, iter(rows.T))
    gathers, stops = commands.kind == GATHER, rows.size + commands.stop.cumsum()
    commands.resumes[:] = gathers & (gathers.cumsum() > 1)
    commands.first[:], commands.stop[:] = stops - commands.stop, stops
    return len(rows), np.concatenate([rows.ravel(), terms.ravel()])


def _index_dtype(frame: Frame, words: NDArray[np.int64], span: int, group: int) -> np.dtype[Any]:
    """Return int32 if no position overflows it, even far out in a slab's padding."""
    reaches = [
        2 * axis.before + axis.taps * axis.dilation + axis.counted_to for axis in frame.grid.axes
    ]
    pitch, overshoot = group, 0
    for side, reach in zip(frame.sides[::-1], (0, *reaches[::-1]), strict=True):
        overshoot += (reach + (side.results + 2 * side.slab) * side.stride) * pitch
        pitch *= max(side.cells, side.results)
    largest = max(frame.grid.outer * pitch + overshoot, span, len(words), *leaves(frame))
    narrow = 2 * max(largest, int(abs(words).max())) < _variant.NARROW_BELOW
    return np.dtype(np.int32 if narrow else np.int64)


def plan_stages(task: SlabTask, machine: Machine) -> list[Stage]:
    """Return the launches that do a task, each of which reads what the last one wrote."""
    grid, formula, border, weights = task.grid, machine.formula, task.border, task.weights
    padding = formula.empty(1)
    if border.mode == "constant":
        padding = formula.constant(np.frombuffer(border.constant, formula.result.stored))
    drafts, stages = _cheapest(task, machine), []
    for draft in drafts:
        sides = tuple(
            Side(axis.cells, axis.windows, tile, slab, axis.stride, *border.cycle(axis.cells))
            for axis, tile, slab in zip(draft.view.axes[1:], draft.tile, draft.slab, strict=True)
        )
        steps, words = _write_program(task, draft)
        group, outer = draft.view.machine.group, draft.view.axes[0].cells
        frame = Frame(
            grid._replace(outer=outer),
            sides,
            steps,
            weights.channel,
            weights.channel_pitch,
        )
        variant = SlabVariant(
            formula,
            lifts=draft is drafts[0],
            finishes=draft is drafts[-1],
            repeats_cells=border.repeats_cells,
            weights_in_lanes=weights.channel.place == 4,
            one_channel=machine.bakes_one_channel and sides[3].cells == 1,
            undilated=not isinstance(formula, Extreme)
            and formula.reads_windows
            and all(axis.dilation == 1 for axis in grid.axes),
            index=_index_dtype(frame, words, weights.span, group.size),
            group=group,
        )
        scratch = draft.view.machine.scratch(draft.tile, draft.slab, draft.work)
        stages.append(
            Stage(variant, frame, words.astype(variant.index), padding, int(scratch), draft.cost)
        )
    return stages
