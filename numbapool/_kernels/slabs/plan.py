"""Turns the cheapest drafts into launches of a slab kernel, and writes their programs' words."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.base import State
from numbapool._formulas.extreme import Extreme
from numbapool._geometry.pitches import Pitches
from numbapool._kernels.broadcast import baked_broadcast, source_extents
from numbapool._kernels.slabs.drafts import Batch, Draft, cheapest
from numbapool._kernels.slabs.frame import Frame, SlabAxis, SlabVariant
from numbapool._kernels.slabs.program import (
    BLANK_COMMAND,
    COMMAND_WORDS,
    GATHER,
    TERM_WORDS,
    Command,
    Step,
    Term,
)
from numbapool._kernels.slabs.rims import Rim, count_tables
from numbapool._kernels.slabs.task import SlabTask, label_steps
from numbapool._kernels.slabs.tiling import Machine, spacing
from numbapool._kernels.task import index_dtype
from numbapool._kernels.trees import leaves, refill


@dataclass(frozen=True)
class Stage:
    """One launch."""

    variant: SlabVariant
    frame: Frame
    program: NDArray[Any]
    padding: State
    counts: list[NDArray[np.int32]]
    #: The cells of scratch memory that a tile needs.
    scratch: int
    cost: float

    @property
    def extents(self) -> list[tuple[int, np.dtype[Any]]]:
        """The size and the dtype of each array of the source and of the target."""
        sizes = self.frame.pitches.size, math.prod(self.frame.target_shape)
        cells, results = (size * self.variant.group.size for size in sizes)
        dtypes = self.variant.dtypes
        source = source_extents(cells, dtypes.source, self.frame.broadcast)
        return source + [(results, one) for one in dtypes.target]

    @property
    def written(self) -> list[tuple[int, np.dtype[Any]]]:
        """The `extents` of the target."""
        return self.extents[len(self.variant.dtypes.source) :]

    @property
    def terms(self) -> NDArray[Any]:
        """The program's terms, one to a row."""
        return self.program[self.frame.steps * COMMAND_WORDS :].reshape(-1, TERM_WORDS)


def _write_batch(
    task: SlabTask, draft: Draft, batch: Batch
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Turn steps in taps and buffers into rows of `Command`s and `Term`s, which count cells.

    What depends on a command's place in the program is left out, but `stop` is its terms' words.
    """
    machine, axes, slab = draft.view.machine, draft.view.axes[1:4], draft.slab
    table = int(machine.table(draft.tile, slab))
    pitches = [spacing(axis) * math.prod(slab[at + 1 :]) for at, axis in enumerate(axes)]
    runs, steps = batch.pieces[0], batch.steps
    first_taps = np.array([[run.start for run in piece] for piece in batch.pieces])

    def command(step: Step) -> Command:
        along = zip(draft.tile, runs, step.covered, axes, strict=False)
        extent = [tile + (len(run) - done) * spacing(axis) for tile, run, done, axis in along]
        buffer = draft.work.tables * draft.work.accumulates if step.kind == GATHER else step.target
        words = len(step.terms) * TERM_WORDS
        return Command(step.kind, buffer * table, 0, 0, words, machine.region(extent, slab))

    # Pieces differ only in what their first step loads, and in the taps that they gather.
    commands = np.empty((len(first_taps), len(steps), COMMAND_WORDS), np.int64)
    commands[:] = [leaves(command(step)) for step in steps]
    # A command ends with its `numbers`.
    commands[:, 0, -3:] = first_taps * [one.dilation for one in axes] - [one.before for one in axes]

    listed = np.concatenate([step.terms for step in steps])
    gathers = np.array([step.kind == GATHER for step in steps for _ in range(len(step.terms))])
    taps = listed[:, 1:] * [run.step for run in runs] + gathers[:, None] * first_taps[:, None]
    terms = np.empty((*taps.shape[:2], TERM_WORDS), np.int64)
    term = Term(*terms.transpose(2, 0, 1))
    term.start[:], term.label[:] = listed @ [table, *pitches], taps @ label_steps(task.grid)
    term.weight[:] = taps @ task.weights.tap_strides + task.weights.origin
    term.taps[:] = np.concatenate([step.taps for step in steps])
    return commands.reshape(-1, COMMAND_WORDS), terms.reshape(-1, TERM_WORDS)


def _write_program(task: SlabTask, draft: Draft) -> tuple[int, NDArray[np.int64]]:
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
    for axis, reach in zip(frame.axes[::-1], (0, *reaches[::-1]), strict=True):
        overshoot += (reach + (axis.results + 2 * axis.slab) * axis.stride) * pitch
        pitch *= max(axis.cells, axis.results)
    largest = max(frame.grid.outer * pitch + overshoot, span, len(words), *leaves(frame))
    return index_dtype(2 * largest, 2 * int(abs(words).max()))


def plan_stages(task: SlabTask, machine: Machine) -> list[Stage]:
    """Return the launches that do a task, each of which reads what the last one wrote."""
    grid, formula, weights = task.extended, machine.formula, task.weights
    drafts, stages, counts, rims = cheapest(task, machine), [], [], tuple[Rim, ...]()
    if task.footprint is not None and formula.counts_taps:
        counts, rims = count_tables(task.footprint, grid), tuple(map(Rim.of, grid.axes))
    taps_done = 1
    for draft in drafts:
        borders = [task.border(at, axis) for at, axis in enumerate(draft.view.axes[1:4])]
        bordered = any(border.exists for border in borders)
        along = zip(draft.view.axes[1:], draft.tile, draft.slab, [*borders, ()], strict=True)
        axes = tuple(
            SlabAxis(axis.cells, axis.windows, tile, slab, axis.stride, border if bordered else ())
            for axis, tile, slab, border in along
        )
        steps, words = _write_program(task, draft)
        group, outer = draft.view.machine.group, draft.view.axes[0].cells
        whole, broadcast = grid._replace(outer=outer), task.broadcast if draft is drafts[0] else ()
        dense = Pitches.dense([outer, *(axis.cells for axis in axes)])
        pitches = task.pitches if task.pitches and draft is drafts[0] else dense
        channel = weights.channel, weights.channel_pitch
        frame = Frame(whole, axes, steps, *channel, broadcast, rims, pitches)
        variant = SlabVariant(
            formula,
            lifts=draft is drafts[0],
            finishes=draft is drafts[-1],
            bordered=bordered,
            weights_in_lanes=weights.channel.place == 4,
            one_channel=machine.bakes_one_channel and axes[3].cells == 1,
            undilated=not isinstance(formula, Extreme)
            and formula.reads_windows
            and all(axis.dilation == 1 for axis in grid.axes),
            index=_index_dtype(frame, words, weights.span, group.size),
            group=group,
            broadcast=baked_broadcast(broadcast),
            has_rims=bool(rims),
        )
        scratch = draft.view.machine.scratch(draft.tile, draft.slab, draft.work)
        constants = words.astype(variant.index), task.padding(formula, taps_done), counts
        taps_done *= math.prod(axis.taps for axis in draft.view.axes)
        stages.append(Stage(variant, frame, *constants, int(scratch), draft.cost))
    return stages
