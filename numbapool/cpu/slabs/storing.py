"""Finishes a tile's states and stores them, on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._formulas.base import State
from numbapool._geometry.grid import Spot, offset_of
from numbapool._jit.lanes import Lanes, either
from numbapool._kernels.slabs.frame import Job, SlabVariant
from numbapool._kernels.slabs.rims import COUNTS
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import gather, peek, store
from numbapool.cpu.slabs.tiling import CpuMachine


def state_at(variant: SlabVariant, job: Job, start: Lanes, count: int) -> State:
    """Load some states from scratch memory."""
    pairs = zip(job.arrays.scratch, variant.dtypes.scratch, strict=True)
    return tuple(peek(array, dtype, start, count) for array, dtype in pairs)


def _look_up(table: Lanes, places: Lanes, whole: Lanes) -> Lanes:
    """Load counts. Most strips have only whole windows."""
    return either(
        ~np.any(places != whole),
        lambda: np.zeros(len(places), COUNTS) + peek(table, COUNTS, whole.astype(np.int64)),
        lambda: gather(table, COUNTS, places),
    )


def store_steps(variant: SlabVariant, machine: CpuMachine) -> tuple[Callable[..., Any], ...]:
    """Return the steps that take states to their place in the target."""
    inline = inliner_for(machine.lanes)

    @inline
    def clip_tile(job: Job, corner: Spot) -> tuple[Lanes, ...]:
        """Return the layers and rows that exist, and a row's pieces and their length."""
        axes = job.frame.axes
        layers, rows, columns, channels = (
            np.minimum(axis.tile, axis.results - at)
            for axis, at in zip(axes, corner[1:], strict=True)
        )
        joined = axes[3].tile == axes[3].results
        return layers, rows, np.where(joined, 1, columns), np.where(joined, columns, 1) * channels

    @inline
    def find_piece(
        job: Job, corner: Spot, place: Any, rows: Lanes, length: Lanes
    ) -> tuple[Lanes, ...]:
        """Return where a piece is in the slab and in the target, and how far a store may run."""
        frame, (layer, row, column) = job.frame, place
        plane, front, top, left, channel = corner
        spot = plane, front + layer, top + row, left + column, channel
        there = offset_of(frame.target_shape, spot)
        whole_rows = length == math.prod(frame.target_shape[3:])
        stop = there + length * np.where(whole_rows, rows - row, 1)
        return offset_of(frame.slab_shape, place), there, stop

    @inline
    def store_state(
        job: Job, corner: Spot, place: Any, piece: Any, lane: Lanes, state: State
    ) -> None:
        """Finish the states from some lane of a piece on, and store them."""
        _, there, stop = piece
        # Lanes have no integer division, but this is exact.
        middles = lane.astype(np.float64) + (np.arange(len(state[0])) + 0.5)
        across = (middles * (1 / job.frame.axes[3].tile.astype(np.float64))).astype(variant.index)
        layer, row, column = (first + at for first, at in zip(corner[1:4], place, strict=True))
        windows = layer, row, column.astype(variant.index) + across
        results = variant.finish(job, state, windows, _look_up)
        for array, values in zip(job.arrays.target, results, strict=True):
            store(array, stop, there + lane, values)

    return clip_tile, find_piece, store_state


def tile_storer(variant: SlabVariant, machine: CpuMachine) -> Callable[..., None]:
    """Return the part of the kernel that stores a tile whose states are in scratch memory."""
    (clip_tile, find_piece, store_state), lanes = store_steps(variant, machine), machine.lanes

    @inliner_for(lanes)
    def read_state(job: Job, start: Lanes) -> State:
        return state_at(variant, job, start, lanes)

    @part_of_kernel
    def store_small_layers(job: Job, corner: Spot, states: int) -> None:
        """Store whole rows down a register's columns, as they are loaded."""
        (layers, rows, _, length), (width, channels) = clip_tile(job, corner), job.frame.axes[2:]
        for layer in range(layers):
            here, there, stop = find_piece(job, corner, (layer, 0, 0), rows, length)
            for lane in range((length - 1) // lanes * lanes, -1, -lanes):
                for row in range(rows):
                    state = read_state(job, states + here + row * width.slab * channels.slab + lane)
                    piece = here, there + row * length, stop
                    store_state(job, corner, (layer, row, 0), piece, lane, state)

    @part_of_kernel
    def store_tile(job: Job, corner: Spot, states: int) -> None:
        layers, rows, pieces, length = clip_tile(job, corner)
        for layer in range(layers):
            for row in range(rows):
                for column in range(pieces):
                    place = layer, row, column
                    piece = find_piece(job, corner, place, rows, length)
                    for lane in range(0, length, lanes):
                        state = read_state(job, states + piece[0] + lane)
                        store_state(job, corner, place, piece, lane, state)

    return store_small_layers if variant.small_layers else store_tile
