"""The GPU's scan kernel. A thread takes a block of windows, whose states stay in registers.

In memory a state is a few pairs of 64-bit words. Along the fastest axis, neighbouring threads have
windows a block apart. So the states of two blocks are interleaved, and those threads fill a sector
together. Stores of half a sector are several times slower.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool._formulas.base import Reduction, State
from numbapool._geometry.grid import ceil_divide, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.scan import Item, Job, ScanVariant
from numbapool._kernels.trees import bind
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.instructions import inliner_for
from numbapool.cuda.runtime.memory import WIDEST_ACCESS, Access, scatter

#: The windows of a thread, unless a window has fewer taps.
BLOCK = 8
#: The blocks whose states are interleaved.
_INTERLEAVED = 2
WORD = np.dtype(np.uint64)
_PAIR = Access(WIDEST_ACCESS // WORD.itemsize, aligned=True)
#: The taps that one turn of a loop loads, so that their waits overlap.
_UNROLLED = 4


class Middles(NamedTuple):
    """States that stand for most of the cells that a block's windows share."""

    #: How many there are along the axis, and how many neighbours a block merges.
    length: Lanes
    merged: Lanes
    #: The first tap after them.
    stop: Lanes


def _pairs_in(formula: Reduction) -> int:
    return int(ceil_divide(len(formula.empty(1)), _PAIR.group))


def words_for(formula: Reduction, states: int) -> int:
    """Return the length of an array of some states."""
    return (states + -states % (_INTERLEAVED * BLOCK)) * _pairs_in(formula) * _PAIR.group


def _pairs_at(formula: Reduction, place: Lanes) -> Lanes:
    """Return where each pair of a state starts."""
    pairs, run = _pairs_in(formula), _INTERLEAVED * BLOCK
    place = place.view(f"u{place.dtype.itemsize}")
    first = (place // run).astype(np.int64) * (run * pairs)
    within = (place % BLOCK * _INTERLEAVED + place // BLOCK % _INTERLEAVED).astype(np.int64)
    return (first + within + np.arange(pairs) * run) * _PAIR.group


def _load_state(formula: Reduction, array: Lanes, place: Lanes) -> State:
    words = _PAIR.gather(array, WORD, _pairs_at(formula, place))
    return tuple(
        words[np.array([at])].astype(f"u{part.dtype.itemsize}").view(part.dtype)
        for at, part in enumerate(formula.empty(1))
    )


def _store_state(
    formula: Reduction, array: Lanes, place: Lanes, state: State, wanted: Lanes
) -> None:
    pairs = _pairs_at(formula, place)
    words = np.zeros(len(pairs) * _PAIR.group, WORD)
    for at, part in enumerate(state):
        word = part.view(f"u{part.dtype.itemsize}").astype(WORD)[0]
        words = np.where(np.arange(len(words)) == at, word, words)
    _PAIR.scatter(array, pairs, words, wanted & np.ones(len(pairs), bool))


def _with_ends(
    variant: ScanVariant, shared: State, before: Sequence[State], beyond: Sequence[State], job: Job
) -> list[State]:
    """Return the state of each window in a block, given the cells that only some of them have."""
    states = [shared]
    for more in reversed(before):
        states.insert(0, variant.add(states[0], more, job.parameter))
    rests = itertools.accumulate(beyond, partial(variant.add, parameter=job.parameter))
    for step, rest in enumerate(rests, 1):
        states[step] = variant.formula.combine(states[step], rest, job.parameter)
    return states


def scan_kernel(variant: ScanVariant, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes every window. Its last array holds the `Middles`."""
    formula, block, inline = variant.formula, variant.baked.block, inliner_for(capability)
    lane, read = np.zeros(1, variant.index), len(variant.dtypes[0]) if variant.lifts else 1

    def cells(job: Job, item: Item, tap: Lanes) -> State:
        def load(place: Lanes) -> Sequence[Lanes]:
            if not variant.lifts:
                return _load_state(formula, job.sources[0], place)
            arrays = job.sources, variant.dtypes[0], job.frame.broadcast
            return Access(1, True).gather_sources(*arrays, place + lane, np.True_)

        return variant.cells(job, item, tap, load)

    @inline
    def start_item(arrays: Any, parameter: Lanes, numbers: Any, number: Lanes) -> tuple[Any, ...]:
        """Also return the state of the first cell that all of the block's windows have."""
        frame, middles = bind((variant.baked, Middles(None, None, None)), numbers, variant.index)
        job, item = (
            Job(arrays[:read], arrays[read:-1], parameter, frame),
            variant.item(frame, number),
        )
        return job, middles, item, cells(job, item, frame.block - 1)

    @inline
    def add_middle(
        job: Job, array: Any, middles: Middles, item: Item, at: Lanes, state: State
    ) -> State:
        shape = 0, middles.length, job.frame.inner
        spot = item.plane, item.window // block + at.astype(variant.index), item.channel
        more = _load_state(formula, array, offset_of(shape, spot))
        return formula.combine(state, more, job.parameter)

    def adder(taps: int) -> Callable[..., State]:
        def add_taps(job: Job, item: Item, first: Lanes, state: State) -> State:
            for tap in range(taps):
                state = variant.add(state, cells(job, item, first + tap), job.parameter)
            return state

        return inline(add_taps)

    add_tap, add_taps = adder(1), adder(_UNROLLED)

    @inline
    def store_block(job: Job, item: Item, shared: State) -> None:
        steps, axis = np.arange(block, dtype=variant.index), job.frame.axis
        before, beyond = (
            [cells(job, item, first + step) for step in steps[:-1]] for first in (0, axis.taps)
        )
        for step, state in zip(
            steps, _with_ends(variant, shared, before, beyond, job), strict=True
        ):
            (place, results), wanted = (
                variant.results(job, item, step, state),
                item.window + step < axis.windows,
            )
            if variant.finishes:
                for array, values in zip(job.targets, results, strict=True):
                    scatter(array, place + lane, values, wanted)
            else:
                _store_state(formula, job.targets[0], place, results, wanted)

    def scan(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        """Stride over the items with the whole grid."""
        number = cuda.grid(1)
        while number < items:
            job, middles, item, state = start_item(arrays, parameter, numbers, number)
            for at in range(middles.merged):
                state = add_middle(job, arrays[-1], middles, item, at, state)
            tap, taps = middles.stop, job.frame.axis.taps
            while tap + _UNROLLED <= taps:
                state, tap = add_taps(job, item, tap, state), tap + _UNROLLED
            while tap < taps:
                state, tap = add_tap(job, item, tap, state), tap + 1
            store_block(job, item, state)
            number += cuda.gridsize(1)

    return scan
