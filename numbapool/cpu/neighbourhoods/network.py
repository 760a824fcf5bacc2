"""The CPU's networks, for windows of a few cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from numbapool._formulas.order.network import Taps, through_network
from numbapool._formulas.order.statistics import Statistic
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.neighbourhoods.frame import Neighbourhood
from numbapool._kernels.neighbourhoods.network import Fit, fit, has_network, taps_of
from numbapool._kernels.task import Task
from numbapool.cpu.neighbourhoods import strips
from numbapool.cpu.neighbourhoods.staging import Stager, lanes_of
from numbapool.cpu.neighbourhoods.strips import Bench, Strip
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel


class NetworkVariant(NamedTuple):
    """What tells one such kernel from another."""

    stager: Stager
    size: int
    sorts: bool


def network_kernel(variant: NetworkVariant) -> Callable[..., None]:
    """Return the function that computes one band of tiles."""
    formula, lanes = variant.stager.reader.formula, lanes_of(variant.stager.reader)
    dtype, inputs, inline = formula.keys.dtype, range(variant.size), inliner_for(lanes)

    def run(bench: Bench, strip: Strip, absent: Any) -> None:
        keys = [bench.staged(0, dtype, strip, tap, lanes) for tap in inputs]
        labels = [
            bench.label(tap).astype(formula.result.stored) for tap in inputs if formula.labelled
        ]
        taps = Taps(keys, absent, labels, dtype)
        bench.store(strip, through_network(formula, taps, bench.job.settings, variant.sorts), lanes)

    @inline
    def whole_windows(bench: Bench, strip: Strip) -> None:
        run(bench, strip, None)

    @inline
    def any_windows(bench: Bench, strip: Strip) -> None:
        marks = (bench.staged(1, dtype, strip, tap, lanes) for tap in inputs)
        run(bench, strip, [(one != 0) | (bench.layout.taps <= at) for at, one in enumerate(marks)])

    @part_of_kernel
    def compute(bench: Bench, strip: Strip) -> None:
        if strip.whole:
            whole_windows(bench, strip)
        else:
            any_windows(bench, strip)

    return strips.strip_kernel(variant.stager, compute)


def _prepare(task: Task, device: object) -> Plan:
    own = Neighbourhood.of(task)
    size, exact, sorts = cast(Fit, fit(own))
    kernel = network_kernel, NetworkVariant(strips.stager_for(own), size, sorts)
    return single(strips.prepare(own, kernel, taps_of(own, size), exact, size * size.bit_length()))


NETWORK = Family(
    "network",
    has_network,
    lambda task: task.worth_specialising,
    _prepare,
    (Statistic,),
    reads_views=True,
)
