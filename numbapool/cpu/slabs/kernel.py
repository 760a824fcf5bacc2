"""The CPU's slab kernel: large boxes, footprints and weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State
from numbapool._formulas.weighted import Weighted
from numbapool._geometry.grid import Spot, position_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.slabs.frame import Arrays, Job, SlabVariant
from numbapool._kernels.slabs.program import (
    BLANK_COMMAND,
    COMMAND_WORDS,
    LOAD,
    TERM_WORDS,
    Command,
    Term,
)
from numbapool._kernels.trees import bind, leaves, refill
from numbapool.cpu.runtime.driver import unpack
from numbapool.cpu.runtime.instructions import inliner_for, keep_loops_as_written, part_of_kernel
from numbapool.cpu.runtime.memory import clear, peek, poke
from numbapool.cpu.slabs.loading import slab_loader
from numbapool.cpu.slabs.storing import state_at, store_steps, tile_storer
from numbapool.cpu.slabs.tiling import CpuMachine


class WeightTables(NamedTuple):
    """Weights as the kernel takes them."""

    #: A table for each part of `Weighted.addend`.
    addends: tuple[Any, ...]
    #: One byte, which is 1 if a weight is not finite or the padding is NaN.
    unusual: Any


def _watches_for_nan(variant: SlabVariant) -> bool:
    """Tell whether a kernel takes care over a slab for the sake of NaN, and not of padding.

    If all weights are finite, infinite padding never wins, and only a NaN cell gives NaN.
    """
    formula = variant.formula
    return type(formula) is Weighted and formula.result.kind == "f" and formula.marks_padding


def _combiner(variant: SlabVariant, machine: CpuMachine, careful: bool) -> Callable[..., None]:
    """Return the part of the kernel that does one step.

    Only a `careful` one lets weights meet padding or NaN.
    """
    formula, dtypes, strip = variant.formula, variant.dtypes, machine.strip
    inline = inliner_for(machine.lanes)
    clip_tile, find_piece, store_state = store_steps(variant, machine)

    @inline
    def read_state(job: Job, start: Lanes) -> State:
        return state_at(variant, job, start, strip)

    @inline
    def empty_state() -> State:
        return formula.empty(strip)

    @inline
    def find_weights(job: Job, corner: Spot, position: Lanes) -> Lanes:
        """Return the column of the table of weights that a strip starts at."""
        frame, channels = job.frame, job.frame.axes[3]
        if not variant.weights_in_lanes:
            return frame.channel.at(corner) if variant.weighted else None
        return corner.channel // channels.tile * (channels.tile + strip) + position % channels.tile

    def read_weights(table: Lanes, start: Lanes) -> Lanes:
        if not variant.weights_in_lanes:
            return peek(table, formula.result.exact, start)
        period = variant.weight_period or strip
        return np.concatenate(
            [peek(table, formula.result.exact, start, period)] * (strip // period)
        )

    def term_at(job: Job, position: Lanes, word: Lanes, column: Lanes) -> State:
        words = (peek(job.arrays.program, dtypes.program, word + at) for at in range(TERM_WORDS))
        term = Term(*(one.astype(np.int64) for one in words))
        addend = tuple(
            read_weights(one, term.weight + column) for one in job.arrays.weights.addends
        )
        state = state_at(variant, job, term.start + position, strip)
        return formula.at_tap(state, term.label, addend, careful)

    @inline
    def add_term(job: Job, state: State, position: Lanes, word: Lanes, column: Lanes) -> State:
        term = term_at(job, position, word, column)
        if isinstance(formula, Weighted) and _watches_for_nan(variant) and not careful:
            return formula.combine_numbers(state, term)
        return formula.combine(state, term, job.parameter)

    @inline
    def write_state(job: Job, start: Lanes, state: State) -> None:
        for array, part in zip(job.arrays.scratch, state, strict=True):
            poke(array, start, part)

    @part_of_kernel
    def combine(job: Job, corner: Spot, command: Command, stores: bool) -> None:
        """Keep a strip of states in registers while all its terms are added.

        If it `stores`, they go from there to the target.
        """
        _, height, width, channels = job.frame.axes
        layers, rows, length = command.numbers
        if stores:
            layers, rows, _, length = clip_tile(job, corner)
        for layer in range(layers):
            for row in range(rows):
                start = (layer * height.slab + row) * width.slab * channels.slab
                piece = find_piece(job, corner, (layer, row, 0), rows, length)
                for position in range(start, start + length, strip):
                    column = find_weights(job, corner, position)
                    state = (
                        read_state(job, command.target + position)
                        if command.resumes
                        else empty_state()
                    )
                    word = command.first
                    while word < command.stop:
                        state = add_term(job, state, position, word, column)
                        word += TERM_WORDS
                    if stores:
                        store_state(job, corner, (layer, row, 0), piece, position - start, state)
                    else:
                        write_state(job, command.target + position, state)

    return combine


def _blank_arrays(variant: SlabVariant) -> Arrays:
    """Return the dtypes of a kernel's arrays."""
    formula, dtypes = variant.formula, variant.dtypes
    parts = formula.addend(np.zeros(1, dtypes.weights)) if isinstance(formula, Weighted) else ()
    return dtypes._replace(
        weights=WeightTables(tuple(part.dtype for part in parts), np.dtype(np.uint8))
    )


def slab_kernel(variant: SlabVariant) -> Callable[..., None]:
    """Return the function that computes one band of tiles."""
    machine, blank = CpuMachine(variant.formula), _blank_arrays(variant)
    inline, baked = inliner_for(machine.lanes), (variant.baked, None, None)
    marked = isinstance(variant.formula, Weighted) and variant.formula.marks_padding
    load_slab, store_tile = slab_loader(variant, machine), tile_storer(variant, machine)
    combine = _combiner(variant, machine, careful=False)
    # Numba compiles even a call that is never reached, so one that is not needed is empty.
    combine_carefully: Callable[..., None] = (
        _combiner(variant, machine, careful=True) if marked else inline(lambda *_: None)
    )

    @inline
    def open_job(packet: Any, band: Lanes) -> tuple[Job, Lanes]:
        """Unpack the packet, and find this band's scratch memory.

        Also tell whether rows are long enough for the last step to store them itself.
        """
        keep_loops_as_written(band)
        addresses, parameter, numbers = unpack(
            packet, len(leaves(blank)), leaves(baked).count(None), band, len(blank.scratch)
        )
        arrays = refill(blank, iter(addresses))
        frame, scratch_cells, long_rows = bind(baked, numbers, np.dtype(np.int64))
        if variant.formula.minds_leftovers:
            for array, dtype in zip(arrays.scratch, blank.scratch, strict=True):
                clear(array, dtype, scratch_cells)
        return Job(arrays, parameter, frame), long_rows != 0

    @inline
    def find_tile(job: Job, number: Lanes) -> Spot:
        return job.frame.corner(position_of(job.frame.tile_counts, number))

    @inline
    def read_command(job: Job, step: Lanes) -> Command:
        words = (
            peek(job.arrays.program, blank.program, step * COMMAND_WORDS + at).astype(np.int64)
            for at in range(COMMAND_WORDS)
        )
        return refill(BLANK_COMMAND, words)

    @inline
    def place_slab(job: Job, corner: Spot, command: Command) -> tuple[Spot, Lanes]:
        return job.frame.place_slab(corner, command.numbers)

    @inline
    def needs_care(job: Job, padded: Lanes, has_nan: Lanes) -> Lanes:
        if not _watches_for_nan(variant):
            return padded | bool(variant.formula.missing.mask)
        return has_nan | (peek(job.arrays.weights.unusual, blank.weights.unusual, np.int64(0)) != 0)

    def slabs(packet: Any, band: int, first: int, last: int) -> None:
        """Run the program on each of the tiles from `first` up to `last`."""
        job, long_rows = open_job(packet, band)
        for number in range(first, last):
            corner, careful, states = find_tile(job, number), False, 0
            for step in range(job.frame.steps):
                command, stores = read_command(job, step), long_rows and step + 1 == job.frame.steps
                if command.kind == LOAD:
                    origin, padded = place_slab(job, corner, command)
                    # Once needed, care lasts: the windows may hold NaN from an earlier slab.
                    careful |= needs_care(job, padded, load_slab(job, origin))
                elif marked and careful:
                    combine_carefully(job, corner, command, stores)
                else:
                    combine(job, corner, command, stores)
                states = command.target
            if not long_rows:
                store_tile(job, corner, states)

    return slabs
