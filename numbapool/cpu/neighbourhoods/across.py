"""The CPU's search with a window in each lane, as for the median of a stack."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._formulas.order.search import Tally, search_for
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.neighbourhoods.frame import Neighbourhood
from numbapool._kernels.neighbourhoods.selection import counter_for
from numbapool.cpu.neighbourhoods import strips
from numbapool.cpu.neighbourhoods.staging import Stager, lanes_of
from numbapool.cpu.neighbourhoods.strips import Bench, Strip
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import gather

#: The taps that are counted in one turn of a loop, where no mark needs to be read.
_TOGETHER = 4


class AcrossVariant(NamedTuple):
    """What tells one such kernel from another."""

    stager: Stager
    counter: np.dtype[Any]


def across_kernel(variant: AcrossVariant) -> Callable[..., None]:
    """Return the function that computes one band of tiles."""
    formula, lanes = variant.stager.reader.formula, lanes_of(variant.stager.reader)
    search = search_for(formula, variant.counter)
    dtype = formula.keys.dtype
    inline = inliner_for(lanes)
    start = inline(constant(search.start(lanes)))
    no_tally = inline(constant(search.no_tally(lanes)))

    @inline
    def count_cells(bench: Bench, strip: Strip, state: Any, seen: Tally, first: Lanes) -> Tally:
        own = search.no_tally(lanes)
        for tap in (first + step for step in range(_TOGETHER)):
            own = search.tally(state, own, bench.staged(0, dtype, strip, tap, lanes), np.True_, tap)
        return seen.merged(own)

    @inline
    def count_tap(bench: Bench, strip: Strip, state: Any, seen: Tally, tap: Lanes) -> Tally:
        key, mark = (bench.staged(array, dtype, strip, tap, lanes) for array in (0, 1))
        return search.tally(state, seen, key, mark == 0, tap)

    @inline
    def advance(bench: Bench, strip: Strip, state: Any, seen: Tally) -> tuple[Any, Lanes]:
        """Also tell whether another round is needed."""
        state = search.advance(state, seen, bench.job.settings)
        used = np.minimum(strip.stop - strip.target, lanes).astype(dtype)
        return state, np.any((state.done == 0) & (np.arange(lanes, dtype=dtype) < used))

    @inline
    def finish(bench: Bench, strip: Strip, state: Any) -> None:
        found = search.found(state, bench.job.settings)
        if formula.labelled:
            last, word = bench.layout.taps.astype(variant.counter) - 1, np.dtype(np.int64)
            found = found.renamed(
                lambda at: gather(bench.labels, word, np.minimum(at, last).astype(word))
            )
        bench.store(strip, formula.finish(found, bench.job.settings), lanes)

    @part_of_kernel
    def search_strip(bench: Bench, strip: Strip) -> None:
        state, searching = start(), True
        while searching:
            seen, done = no_tally(), 0
            while strip.whole and done + _TOGETHER <= bench.layout.taps:
                seen = count_cells(bench, strip, state, seen, done)
                done += _TOGETHER
            for tap in range(done, bench.layout.taps):
                seen = count_tap(bench, strip, state, seen, tap)
            state, searching = advance(bench, strip, state, seen)
        finish(bench, strip, state)

    return strips.search_kernel(variant.stager, search_strip)


def prepare(own: Neighbourhood, strip_cost: int) -> Launch:
    """Return the launch, given about how many cycles a strip takes."""
    kernel = across_kernel, AcrossVariant(strips.stager_for(own), counter_for(own, own.taps))
    taps = np.argwhere(own.members).T
    return strips.prepare(own, kernel, taps, True, strip_cost)
