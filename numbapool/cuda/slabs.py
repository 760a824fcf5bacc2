"""The GPU's slab kernel: large boxes, footprints and weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool._formulas.base import State
from numbapool._formulas.weighted import Weighted
from numbapool._grid import Spot, offset_of
from numbapool._lanes import Lanes
from numbapool._slabs.frame import (
    BLANK_ORDER,
    ORDER_WORDS,
    TERM_WORDS,
    Frame,
    Job,
    Order,
    SlabVariant,
    Term,
)
from numbapool._slabs.program import BUILD, LOAD
from numbapool._trees import bind, leaves, refill
from numbapool.cuda.driver import Capability
from numbapool.cuda.instructions import inliner_for
from numbapool.cuda.memory import gather, peek, poke, scatter
from numbapool.cuda.slab_tiling import LANES, MOST_CELLS, WARP

_SCALE = MOST_CELLS**2


class Lanework(NamedTuple):
    """How threads share a slab and a tile out, and the reciprocals that spare them divisions.

    A tile is some *sheets*, within each of which a thread's windows have one channel.
    """

    sheet: Lanes
    #: The distance between one thread's windows, which is also the items in a sheet.
    gap: Lanes
    items: Lanes
    over_gap: Lanes
    #: For the cells in a pixel, a row and a layer.
    over_slab: tuple[Lanes, ...]
    over_tile: tuple[Lanes, ...]

    @classmethod
    def of(cls, frame: Frame) -> Lanework:
        """Work out the numbers for a launch."""
        tile, place = frame.tile_shape, frame.channel.place
        sheet = math.prod(tile[place:] if place in (1, 2) else tile)
        gap = -(-sheet // (LANES * tile[3])) * tile[3]
        over_slab, over_tile = (
            tuple(-(-_SCALE // math.prod(shape[first:])) for first in (3, 2, 1))
            for shape in (frame.slab_shape, tile)
        )
        return cls(
            sheet, gap, math.prod(tile) // sheet * gap, -(-_SCALE // gap), over_slab, over_tile
        )


BLANK_LANEWORK = Lanework(None, None, None, None, (None,) * 3, (None,) * 3)


def _quotient(position: Lanes, reciprocal: Lanes) -> Lanes:
    """Divide by taking the high word of a product. It is exact below `MOST_CELLS`."""
    scaled = position.view(np.uint32) * (2**32 // _SCALE)
    product = scaled.astype(np.uint64) * reciprocal.astype(np.uint32).astype(np.uint64)
    return (product >> 32).astype(np.int32)


class _Places(NamedTuple):
    """Some cells of a slab or a tile: the whole layers, rows, pixels and cells before each."""

    counts: tuple[Lanes, ...]
    shape: tuple[Lanes, ...]

    @classmethod
    def of(
        cls, cells: Lanes, shape: Sequence[Lanes], over: Sequence[Lanes], one_channel: bool
    ) -> _Places:
        pixels, rows, layers = (_quotient(cells, reciprocal) for reciprocal in over)
        counts = layers, rows, cells if one_channel else pixels, cells
        return cls(counts, tuple(length.astype(np.int32) for length in shape))

    @property
    def coordinates(self) -> list[Lanes]:
        """The layer, row, column and channel of each cell."""
        pairs = zip(self.counts[1:], self.counts, self.shape[1:], strict=False)
        return [self.counts[0], *(count - larger * length for count, larger, length in pairs)]

    def offsets(self, pitches: Sequence[Lanes], dtype: np.dtype[Any]) -> Lanes:
        """Add up coordinates times pitches, straight from the counts. Terms may wrap on the way."""
        unsigned = np.dtype(f"u{dtype.itemsize}")
        steps = [pitch.astype(unsigned) for pitch in pitches]
        ends = [
            length.astype(unsigned) * step for length, step in zip(self.shape, steps, strict=True)
        ]
        jumps = [*(step - end for step, end in zip(steps, ends[1:], strict=False)), steps[3]]
        total: Lanes = sum(
            count.astype(unsigned) * jump for count, jump in zip(self.counts, jumps, strict=True)
        )
        return total.view(dtype)


def _pitches(shape: Sequence[Lanes]) -> list[Lanes]:
    """Return the distances between neighbours along the last four axes of a dense array."""
    return [
        math.prod(shape[at:], start=shape[0].dtype.type(1))
        for at in range(len(shape) - 3, len(shape) + 1)
    ]


def _strip(item: Lanes) -> Lanes:
    """Return a thread's cells in a sweep over a slab. A warp takes consecutive ones."""
    item = item.astype(np.int32)
    return item // WARP * (WARP * LANES) + item % WARP + WARP * np.arange(LANES, dtype=np.int32)


def slab_kernel(variant: SlabVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes every tile."""
    formula, dtypes, index, weighted = (
        variant.formula,
        variant.dtypes,
        variant.index,
        variant.weighted,
    )
    inline = inliner_for(capability)

    def read_state(job: Job, cells: Lanes) -> State:
        pairs = zip(job.arrays.scratch, dtypes.scratch, strict=True)
        return tuple(peek(array, dtype, cells) for array, dtype in pairs)

    def write_state(job: Job, cells: Lanes, state: State, wanted: Lanes = np.True_) -> None:
        for array, part in zip(job.arrays.scratch, state, strict=True):
            poke(array, cells, part, wanted)

    def read_words(job: Job, first: Lanes, count: int) -> list[Lanes]:
        return [gather(job.arrays.program, index, first.astype(index) + at) for at in range(count)]

    @inline
    def open_job(addresses: Any, parameter: Lanes, numbers: Any) -> tuple[Job, Lanework]:
        frame, work = bind((variant.baked, BLANK_LANEWORK), numbers, index)
        narrow = refill(work, (number.astype(np.int32) for number in leaves(work)))
        return Job(refill(dtypes, iter(addresses)), parameter, frame), narrow

    @inline
    def find_tile(job: Job, number: Lanes) -> Spot:
        return job.frame.corner(number.astype(index))

    @inline
    def read_order(job: Job, step: Lanes) -> Order:
        return refill(BLANK_ORDER, iter(read_words(job, step * ORDER_WORDS, ORDER_WORDS)))

    @inline
    def place_slab(job: Job, corner: Spot, order: Order) -> tuple[Spot, Lanes]:
        return job.frame.place_slab(corner, order.numbers)

    @inline
    def count_items(job: Job, work: Lanework, order: Order) -> Lanes:
        cells = np.where(order.kind == LOAD, math.prod(job.frame.slab_shape), order.numbers[0])
        strips = (cells + (WARP * LANES - 1)) // (WARP * LANES)
        return np.where(order.kind <= BUILD, strips * WARP, work.items).astype(np.int32)

    def slab_places(job: Job, work: Lanework, item: Lanes) -> _Places:
        shape = job.frame.slab_shape
        cells = np.minimum(_strip(item), math.prod(shape).astype(np.int32) - 1)
        return _Places.of(cells, shape, work.over_slab, variant.one_channel)

    def read_source(job: Job, offsets: Lanes, inside: Lanes = np.True_) -> State:
        pairs = zip(job.arrays.source, dtypes.source, strict=True)
        return variant.lift(job, [gather(array, dtype, offsets, inside) for array, dtype in pairs])

    @inline
    def load_cells(job: Job, work: Lanework, origin: Spot, item: Lanes) -> None:
        shape, sides = job.frame.source_shape, job.frame.sides
        pitches = [pitch * side.stride for pitch, side in zip(_pitches(shape), sides, strict=True)]
        offsets = offset_of(shape, origin) + slab_places(job, work, item).offsets(pitches, index)
        write_state(job, _strip(item), read_source(job, offsets))

    @inline
    def load_padded(job: Job, work: Lanework, origin: Spot, item: Lanes) -> None:
        frame, coordinates = job.frame, slab_places(job, work, item).coordinates
        channel = origin.channel + coordinates[3]
        spot, inside = [origin.plane], channel < frame.sides[3].cells
        for side, first, at in zip(frame.sides[:3], origin[1:], coordinates, strict=False):
            cell, shown = variant.cell_at(side, first + at * side.stride)
            spot, inside = [*spot, cell], inside & shown
        cells = read_source(job, offset_of(frame.source_shape, (*spot, channel)), inside)
        pairs = zip(job.arrays.padding, dtypes.padding, strict=True)
        padding = [gather(array, dtype, origin.plane * 0) for array, dtype in pairs]
        state = tuple(np.where(inside, *pair) for pair in zip(cells, padding, strict=True))
        write_state(job, _strip(item), state)

    def with_term(
        job: Job, state: State, cells: Lanes, word: Lanes, weights: Lanes, padded: bool
    ) -> State:
        term, addend = Term(*read_words(job, word, TERM_WORDS)), ()
        if isinstance(formula, Weighted):
            addend = formula.addend(
                gather(job.arrays.weights, dtypes.weights, weights + term.weight)
            )
        shifted = read_state(job, cells + term.start.astype(np.int32))
        return formula.combine(
            state, formula.at_tap(shifted, term.label, addend, padded), job.parameter
        )

    @inline
    def add_term(job: Job, state: State, cells: Lanes, word: Lanes, weights: Lanes) -> State:
        return with_term(job, state, cells, word, weights, False)

    @inline
    def add_padded_term(job: Job, state: State, cells: Lanes, word: Lanes, weights: Lanes) -> State:
        return with_term(job, state, cells, word, weights, True)

    @inline
    def start_strip(item: Lanes) -> tuple[State, Lanes]:
        return formula.empty(LANES), _strip(item)

    @inline
    def end_strip(job: Job, order: Order, cells: Lanes, state: State) -> None:
        write_state(job, order.target.astype(np.int32) + cells, state)

    def tile_places(job: Job, work: Lanework, item: Lanes) -> tuple[_Places, Lanes]:
        """Return a thread's windows, and which of them are its own and not repeats of the last."""
        sheet = _quotient(item.astype(np.int32), work.over_gap)
        within = item.astype(np.int32) + work.gap * (np.arange(LANES, dtype=np.int32) - sheet)
        cells = sheet * work.sheet + np.minimum(within, work.sheet - 1)
        return _Places.of(
            cells, job.frame.tile_shape, work.over_tile, variant.one_channel
        ), within < work.sheet

    @inline
    def start_windows(
        job: Job, work: Lanework, corner: Spot, item: Lanes
    ) -> tuple[State, Lanes, Lanes]:
        """Return empty states, the windows' first cells in the slab, and their channel's weights."""
        frame, places = job.frame, tile_places(job, work, item)[0]
        first = [start + at[0] for start, at in zip(corner[1:], places.coordinates, strict=True)]
        weights = frame.channel.at((corner.plane, *first)) * frame.channel_pitch
        cells = places.offsets(_pitches(frame.slab_shape), np.dtype(np.int32))
        return formula.empty(LANES), cells, weights

    @inline
    def resume_windows(job: Job, work: Lanework, order: Order, item: Lanes) -> State:
        places, own = tile_places(job, work, item)
        # A repeated window must not read what its owner is writing.
        cells = np.where(own, places.counts[3], places.counts[3][0])
        return read_state(job, order.target.astype(np.int32) + cells)

    @inline
    def keep_windows(job: Job, work: Lanework, order: Order, item: Lanes, state: State) -> None:
        places, own = tile_places(job, work, item)
        write_state(job, order.target.astype(np.int32) + places.counts[3], state, own)

    @inline
    def store_windows(job: Job, work: Lanework, corner: Spot, item: Lanes, state: State) -> None:
        shape, (places, wanted) = job.frame.target_shape, tile_places(job, work, item)
        spot = [first + at for first, at in zip(corner[1:], places.coordinates, strict=True)]
        for at, length in zip(spot, shape[1:], strict=True):
            wanted = wanted & (at < length)
        offsets = offset_of(shape, corner) + places.offsets(_pitches(shape), index)
        for array, values in zip(
            job.arrays.target, variant.finish(job, state, spot[:3]), strict=True
        ):
            scatter(array, offsets, values, wanted)

    def slabs(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        """Let each block run the program on one tile at a time, in shared memory."""
        job, work = open_job(addresses, parameter, numbers)
        number = cuda.blockIdx.x
        while number < tiles:
            corner = origin = find_tile(job, number)
            padded = False
            for step in range(job.frame.steps):
                order = read_order(job, step)
                if order.kind == LOAD:
                    origin, padded = place_slab(job, corner, order)
                item, items = cuda.threadIdx.x, count_items(job, work, order)
                while item < items:
                    word = order.first
                    if order.kind == LOAD and padded:
                        load_padded(job, work, origin, item)
                    elif order.kind == LOAD:
                        load_cells(job, work, origin, item)
                    elif order.kind == BUILD and not weighted:
                        state, cells = start_strip(item)
                        while word < order.stop:
                            state = add_term(job, state, cells, word, 0)
                            word += TERM_WORDS
                        end_strip(job, order, cells, state)
                    else:
                        state, cells, weights = start_windows(job, work, corner, item)
                        if order.resumes:
                            state = resume_windows(job, work, order, item)
                        while weighted and padded and word < order.stop:
                            state = add_padded_term(job, state, cells, word, weights)
                            word += TERM_WORDS
                        while word < order.stop:
                            state = add_term(job, state, cells, word, weights)
                            word += TERM_WORDS
                        if step + 1 < job.frame.steps:
                            keep_windows(job, work, order, item, state)
                        else:
                            store_windows(job, work, corner, item, state)
                    item += cuda.blockDim.x
                cuda.syncthreads()
            number += cuda.gridDim.x

    return slabs
