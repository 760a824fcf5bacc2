"""The CPU's networks, for windows of a few cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._formulas.order.comparators import comparators
from numbapool._formulas.order.network import Taps, through_network
from numbapool._formulas.order.statistics import Majority, Statistic
from numbapool._jit.lanes import Lanes
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.neighbourhoods.frame import Neighbourhood
from numbapool._kernels.neighbourhoods.network import Fit, fit, has_network, taps_of
from numbapool._kernels.neighbourhoods.ranks import fits_a_tile
from numbapool._kernels.task import Task
from numbapool.cpu.neighbourhoods import ranks, strips
from numbapool.cpu.neighbourhoods.staging import Stager, lanes_of
from numbapool.cpu.neighbourhoods.strips import Bench, Run, Strip
from numbapool.cpu.runtime.instructions import REGISTERS, align_stack, inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import advance, peek

#: A majority's cycles for a register and a comparator: in whole windows, and in any.
_COMPARATOR_COSTS = 2.4, 3.6


class NetworkVariant(NamedTuple):
    """What tells one such kernel from another."""

    stager: Stager
    size: int
    sorts: bool
    #: The formula for windows that lack no cell.
    of_whole: Statistic


def network_kernel(variant: NetworkVariant) -> Callable[..., None]:
    """Return the function that computes one band of tiles."""
    formula, lanes = variant.stager.reader.formula, lanes_of(variant.stager.reader)
    dtype, inputs, inline = formula.keys.dtype, range(variant.size), inliner_for(lanes)

    def finish(bench: Bench, strip: Strip, own: Statistic, keys: list[Lanes], absent: Any) -> None:
        labels = [bench.label(tap).astype(own.result.stored) for tap in inputs if own.labelled]
        taps = Taps(keys, absent, labels, dtype)
        bench.store(strip, through_network(own, taps, bench.job.settings, variant.sorts), lanes)

    @inline
    def open_run(bench: Bench, run: Run) -> tuple[Any, Lanes]:
        """Return the keys from each tap on, and where the strips that can be whole stop."""
        if variant.size >= REGISTERS:
            align_stack(run.at)
        starts = (run.at + bench.distance(tap) for tap in inputs)
        stop = np.where(run.length <= run.high, run.length, run.high - lanes + 1)
        return tuple(advance(bench.scratch[0], dtype, start) for start in starts), stop

    @inline
    def whole_windows(bench: Bench, run: Run, taps: Any, at: Lanes) -> None:
        keys = [peek(one, dtype, at, lanes) for one in taps]
        finish(bench, strips.strip_of(variant.stager, bench, run, at), variant.of_whole, keys, None)

    @inline
    def any_windows(bench: Bench, run: Run, at: Lanes) -> None:
        strip = strips.strip_of(variant.stager, bench, run, at)
        keys, marks = (
            [bench.staged(one, dtype, strip, tap, lanes) for tap in inputs] for one in (0, 1)
        )
        absent = [(one != 0) | (bench.layout.taps <= tap) for tap, one in enumerate(marks)]
        finish(bench, strip, formula, keys, absent)

    @part_of_kernel
    def compute(bench: Bench, run: Run) -> None:
        (taps, stop), at = open_run(bench, run), 0
        while at < run.length:
            if run.low <= at < stop:
                while at < stop:
                    whole_windows(bench, run, taps, at)
                    at += lanes
            else:
                any_windows(bench, run, at)
                at += lanes

    return strips.strip_kernel(variant.stager, compute)


def _pays(task: Task) -> bool:
    """For a majority of wide keys, even the worst case of ranks can be quicker."""
    own = Neighbourhood.of(task)
    if not (task.worth_specialising and isinstance(own.formula, Majority) and fits_a_tile(own)):
        return task.worth_specialising
    size, exact, _ = cast(Fit, fit(own))
    each = _COMPARATOR_COSTS[own.formula.has_gaps or not exact] / lanes_of(own)
    cost = own.windows * each * len(list(comparators(size)))
    return cost < ranks.cost(own) or not ranks.RANKS.pays(task)


def _prepare(task: Task, device: object) -> Plan:
    own = Neighbourhood.of(task)
    size, exact, sorts = cast(Fit, fit(own))
    of_whole = own.formula.over(size, task.parameter)
    kernel = network_kernel, NetworkVariant(strips.stager_for(own), size, sorts, of_whole)
    return single(strips.prepare(own, kernel, taps_of(own, size), exact, size * size.bit_length()))


NETWORK = Family("network", has_network, _pays, _prepare, (Statistic,), reads_views=True)
