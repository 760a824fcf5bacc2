"""The branch-free steps of the GPU's slab kernel.

To them a cell may be a `Group` of elements, which shares its index arithmetic
and moves to and from shared memory in one instruction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._formulas.weighted import Weighted
from numbapool._geometry.grid import Spot, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.slabs.frame import Job, SlabVariant
from numbapool._kernels.slabs.program import BLANK_COMMAND, COMMAND_WORDS, TERM_WORDS, Command, Term
from numbapool._kernels.slabs.rims import COUNTS
from numbapool._kernels.trees import bind, refill
from numbapool.cuda.runtime.memory import Access, gather
from numbapool.cuda.runtime.sweep import strip_of
from numbapool.cuda.slabs.columns import Columns, column_length, unknown_columns


class Shares(NamedTuple):
    """How blocks share out the tiles, and threads a slab and a tile."""

    tiles: tuple[Divider, ...]
    #: For the length and the pitch of the `Channel`.
    channel: tuple[Divider, ...]
    slab: Columns
    tile: Columns
    #: What each further tap of a term adds to its label and to the place of its weight.
    label_step: Lanes
    weight_step: Lanes


def unknown_shares(variant: SlabVariant) -> Shares:
    """Return shares whose numbers are all passed at run time."""
    columns = unknown_columns(variant.bordered)
    return Shares((UNKNOWN_DIVIDER,) * 4, (UNKNOWN_DIVIDER,) * 2, columns, columns, None, None)


class Target(NamedTuple):
    """Where a column's results go, as `Access` takes it."""

    places: Lanes
    wanted: Lanes
    apart: Lanes


def look_up(table: Lanes, places: Lanes, whole: Lanes) -> Lanes:
    """Load counts. Most threads of a warp ask for the same one."""
    return gather(table, COUNTS, places)


def _widened(state: State) -> State:
    """Let a lone small integer fill its register, which then needs no mask before each use."""
    return (
        (state[0].astype(np.int32),) if len(state) == 1 and state[0].dtype.itemsize < 4 else state
    )


class Steps:
    """The steps for one variant."""

    def __init__(self, variant: SlabVariant) -> None:
        self.variant, self.formula, self.dtypes = variant, variant.formula, variant.dtypes
        self.access = Access(variant.group.size, variant.aligned and not variant.group.apart)
        #: Each cell of a column, and for each lane its cell and its place in the group.
        self.cells = np.arange(column_length(self.formula, variant.group.size), dtype=np.int32)
        self.cell_of, self.member = np.divmod(
            np.arange(len(self.cells) * variant.group.size), variant.group.size
        )

    def _along(self, columns: Columns, first: Lanes, pitch: Lanes = 1) -> Lanes:
        """Return a number for each cell of a column, given how it changes along the axis."""
        return first + self.cells * (columns.step * pitch)

    def _in_array(self, shape: tuple[Lanes, ...], cells: Lanes) -> tuple[Lanes, Lanes]:
        """Return the first element of each of some cells, and the distance to its next one."""
        group = self.variant.group
        return cells * group.neighbours, math.prod(shape) if group.apart else 1

    def _read(self, job: Job, start: Lanes, cells: Lanes) -> State:
        pairs = zip(job.arrays.scratch, self.dtypes.scratch, strict=True)
        return _widened(
            tuple(self.access.peek(array, dtype, start, cells) for array, dtype in pairs)
        )

    def _empty(self) -> State:
        return _widened(self.formula.empty(len(self.cell_of)))

    def _narrowed(self, state: State) -> State:
        return tuple(
            part.astype(dtype) for part, dtype in zip(state, self.dtypes.scratch, strict=True)
        )

    def _write(
        self, job: Job, start: Lanes, cells: Lanes, state: State, wanted: Lanes = np.True_
    ) -> None:
        for array, part in zip(job.arrays.scratch, self._narrowed(state), strict=True):
            self.access.poke(array, start, cells, part, wanted)

    def _words(self, job: Job, first: Lanes, count: int) -> list[Lanes]:
        first = first.astype(self.variant.index).astype(np.int64)
        return [gather(job.arrays.program, self.variant.index, first + at) for at in range(count)]

    def open_job(self, addresses: Any, parameter: Lanes, numbers: Any) -> tuple[Job, Shares]:
        baked = self.variant.baked, unknown_shares(self.variant)
        frame, shares = bind(baked, numbers, self.variant.index)
        return Job(refill(self.dtypes, iter(addresses)), parameter, frame), shares

    def find_tile(self, job: Job, shares: Shares, number: Lanes) -> Spot:
        return job.frame.corner(split_up(number.astype(self.variant.index), shares.tiles))

    def read_command(self, job: Job, step: Lanes) -> Command:
        return refill(BLANK_COMMAND, iter(self._words(job, step * COMMAND_WORDS, COMMAND_WORDS)))

    def place_slab(self, job: Job, corner: Spot, command: Command) -> tuple[Spot, Lanes]:
        return job.frame.place_slab(corner, command.numbers)

    def plus(self, a: Lanes, b: Lanes) -> Lanes:
        """Add without widening to 64 bits, as Numba would."""
        return a.astype(self.variant.index) + b.astype(self.variant.index)

    def loaded(self, state: State) -> tuple[State, Lanes]:
        """Return what a slab holds of some cells, and whether its tile needs a second try."""
        return state, np.False_

    def _padding(self, job: Job, lane: int) -> State:
        pairs = zip(job.arrays.padding, self.dtypes.padding, strict=True)
        return tuple(gather(*pair, job.frame.steps * 0 + lane) for pair in pairs)

    def load_column(self, job: Job, columns: Columns, origin: Spot, number: Lanes) -> Lanes:
        """Copy one column of a slab to shared memory. Tell whether its tile needs a second try."""
        variant, frame = self.variant, job.frame
        at = columns.first(number, variant.one_channel)
        triples = zip(origin[1:], at, frame.axes, strict=True)
        positions = [first + one * axis.stride for first, one, axis in triples]
        spot, inside, cval = [origin.plane], positions[3] < frame.axes[3].cells, np.False_
        for dimension, axis in enumerate(frame.axes[:3]):
            cell, has_data, has_cval = variant.cell_at(axis, positions[dimension])
            spot.append(np.where(columns.dimension == dimension, 0, cell))
            inside = inside & (has_data | (columns.dimension == dimension))
            cval = cval | (has_cval & (columns.dimension != dimension))
        along = self._along(columns, columns.pick(positions), columns.axis.stride)
        cells, has_data, has_cval = variant.cell_at(columns.axis, along)
        places = offset_of(frame.source_shape, (*spot, positions[3])) + cells * columns.array_pitch
        places, apart = self._in_array(frame.source_shape, places)
        inside = inside & has_data & (self.cells >= 0)
        arrays = job.arrays.source, self.dtypes.source, frame.broadcast
        found = variant.lift(job, self.access.gather_sources(*arrays, places, inside, apart))
        if variant.bordered:
            found = choose((cval | has_cval)[self.cell_of], self._padding(job, 1), found)
        state, again = self.loaded(choose(inside[self.cell_of], found, self._padding(job, 0)))
        wanted = self._along(columns, columns.pick(at)) < columns.axis.slab
        first = offset_of(frame.slab_shape, at)
        self._write(job, first, self._along(columns, 0, columns.slab_pitch), state, wanted)
        return again

    def start_strip(self, number: Lanes) -> tuple[State, Lanes]:
        """Return empty states, and a thread's cells in a table. A warp takes consecutive ones."""
        return self._empty(), strip_of(number, len(self.cells))

    def end_strip(self, job: Job, command: Command, cells: Lanes, state: State) -> None:
        self._write(job, command.target, cells, state)

    def start_column(
        self, job: Job, shares: Shares, corner: Spot, number: Lanes
    ) -> tuple[State, Lanes, Lanes]:
        """Return empty states, the windows' first cells in the slab, and their weights' place."""
        frame, columns = job.frame, shares.tile
        at = columns.first(number, self.variant.one_channel)
        spot = [corner.plane, *(first + one for first, one in zip(corner[1:], at, strict=True))]
        spot[4] = spot[4] * self.variant.group.neighbours
        channel = split_up(frame.channel.position(spot), shares.channel)[1]
        cells = self._along(columns, offset_of(frame.slab_shape, at), columns.slab_pitch)
        return self._empty(), cells, channel * frame.channel_pitch

    def resume_column(self, job: Job, columns: Columns, command: Command, number: Lanes) -> State:
        return self._read(job, command.target + number, columns.count * self.cells)

    def keep_column(
        self, job: Job, columns: Columns, command: Command, number: Lanes, state: State
    ) -> None:
        self._write(job, command.target + number, columns.count * self.cells, state)

    def store_column(
        self, job: Job, columns: Columns, corner: Spot, number: Lanes, state: State
    ) -> None:
        """Finish one column of a tile, and store it."""
        frame, at = job.frame, columns.first(number, self.variant.one_channel)
        spot = [first + one for first, one in zip(corner[1:], at, strict=True)]
        room = np.minimum(
            columns.axis.tile - columns.pick(at), columns.axis.results - columns.pick(spot)
        )
        for one, axis in zip(spot, frame.axes, strict=True):
            room = np.where(one < axis.results, room, 0)
        places = self._along(
            columns, offset_of(frame.target_shape, (corner.plane, *spot)), columns.array_pitch
        )
        places, apart = self._in_array(frame.target_shape, places)
        windows = [
            self._along(columns, one, (columns.dimension == dimension).astype(one.dtype))[
                self.cell_of
            ]
            for dimension, one in enumerate(spot[:3])
        ]
        target = Target(places, self._along(columns, 0) < room, apart)
        results = self.results(job, self._narrowed(state), windows, target)
        for array, values in zip(job.arrays.target, results, strict=True):
            self.access.scatter(array, places, values, target.wanted, apart)

    def results(self, job: Job, state: State, windows: Sequence[Lanes], target: Target) -> State:
        """Return what to store for a column."""
        return self.variant.finish(job, state, windows, look_up)

    def _held(self, job: Job, start: Lanes, cells: Lanes) -> State:
        state = self._read(job, start, cells)
        if not self.variant.weighted or self.formula.missing.mask:
            return state
        # With weights and no mask the second part only marks padding, which a group has in common.
        return state[0], state[1][
            np.arange(len(state[1])) // self.variant.group.size * self.variant.group.size
        ]

    def open_term(self, job: Job, cells: Lanes, word: Lanes, weights: Lanes) -> tuple[Term, State]:
        term = Term(*self._words(job, word, TERM_WORDS))
        return term._replace(weight=term.weight + weights), self._held(job, term.start, cells)

    def next_tap(
        self, job: Job, shares: Shares, cells: Lanes, term: Term, held: State
    ) -> tuple[Term, State]:
        """Move down a row. All but one of the cells that the column needs are in registers."""
        steps = shares.tile.slab_pitch, shares.label_step, shares.weight_step, 0
        term = Term(*(number + step for number, step in zip(term, steps, strict=True)))
        below = np.roll(np.arange(len(self.cell_of)), -self.variant.group.size)
        pairs = zip(held, self._held(job, term.start, cells[self.cells[-1:]]), strict=True)
        kept = self.cell_of < self.cells[-1]
        return term, tuple(np.where(kept, old[below], new[self.member]) for old, new in pairs)

    def add_tap(
        self, job: Job, term: Term, held: State, state: State, padded: bool = False
    ) -> State:
        formula, addend = self.formula, tuple[Lanes, ...]()
        if (
            isinstance(formula, Weighted)
            and self.variant.weights_in_lanes
            and not self.variant.group.apart
        ):
            place = term.weight + self.cells[:1]
            stored = self.access.gather(job.arrays.weights, self.dtypes.weights, place)
            addend = tuple(part[self.member] for part in formula.addend(stored))
        elif isinstance(formula, Weighted):
            addend = formula.addend(gather(job.arrays.weights, self.dtypes.weights, term.weight))
        return formula.combine(
            state, formula.at_tap(held, term.label, addend, padded), job.parameter
        )

    def add_padded_tap(self, job: Job, term: Term, held: State, state: State) -> State:
        return self.add_tap(job, term, held, state, padded=True)
