"""Chooses the kernels for a pass, and remembers the choice, so that a warm call only launches."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from numbapool._bins.task import bin_task, suits_bins
from numbapool._formulas.base import Formula, ForwardArrays, Reduction
from numbapool._grid import ceil_divide
from numbapool._jit import imported
from numbapool._labels import Labelling
from numbapool._layout import Order, grid_of, places_of
from numbapool._operand import Launch, Operand
from numbapool._portions import View
from numbapool._slabs.task import slab_task, suits_slabs
from numbapool._stencil import BOX, Stencil
from numbapool._variant import Task
from numbapool._window import Window


class Workshop(Protocol):
    """What a plan needs of the call that it runs in."""

    def temporary(self, count: int, dtype: np.dtype[Any]) -> Operand:
        """Allocate a flat array."""

    def launch(self, launch: Launch, arrays: Sequence[Operand | None]) -> None:
        """Run a kernel."""


class Pass(NamedTuple):
    """One formula over one window."""

    formula: Formula
    window: Window
    parameter: float = 1.0
    count_padding: bool = False
    labelling: Labelling | None = None
    stencil: Stencil = BOX

    @property
    def view(self) -> View:
        """What a portion of it must see."""
        by_indices = self.labelling is not None and self.labelling.name == "indices"
        return "anchored" if by_indices or self.stencil.border.repeats_cells else "forward"


class Plan(NamedTuple):
    """The way to run a pass."""

    #: Takes the formula's arrays, and any weights.
    run: Callable[[Sequence[Operand | None], Operand | None, Workshop], None]
    #: The bytes of the arrays between its launches.
    spare: int = 0
    #: The fewest portions in which it runs at full speed.
    portions: int = 1


def backend(on_host: bool) -> Any:
    """Return the CPU backend or the CUDA one."""
    return imported("numbapool.cpu" if on_host else "numbapool.cuda")


def _alone(launch: Launch) -> Plan:
    return Plan(lambda arrays, weights, workshop: workshop.launch(launch, arrays))


def _relayed(launches: Sequence[Any], takes_weights: bool) -> Plan:
    """Chain launches, each of which leaves its states in new arrays for the next."""
    *early, (_, last) = launches
    relays = [(launch, stage.written) for stage, launch in early]

    def run(given: Sequence[Operand | None], weights: Operand | None, workshop: Workshop) -> None:
        arrays, more = ForwardArrays(*given), [weights] * takes_weights
        source = arrays.sources
        for launch, extents in relays:
            states = [workshop.temporary(*extent) for extent in extents]
            workshop.launch(launch, [*source, *states, *more])
            source = states
        workshop.launch(last, [*source, *arrays.results, *more])

    return Plan(run, sum(count * dtype.itemsize for _, one in relays for count, dtype in one))


def _task(order: Order, work: Pass) -> Task:
    grid = grid_of(work.window, places_of(work.window, order), work.count_padding, work.labelling)
    return Task(work.formula, grid, work.parameter, work.stencil.cells(work.window, order, grid))


@lru_cache(maxsize=1024)
def takes_slabs(device: int | None, order: Order, work: Pass) -> bool:
    """Tell whether a pass runs in slabs, and not as a walk over each window."""
    if work.stencil._replace(footprint=None) != BOX:
        return True
    return not work.window.adaptive and suits_slabs(
        _task(order, work), backend(device is None).felt_overlap
    )


@lru_cache(maxsize=1024)
def plan(device: int | None, order: Order, work: Pass) -> Plan:
    """Return the way to run a pass on dense arrays in a `working_order`."""
    formula, window, parameter, count_padding, labelling, stencil = work
    kernels = backend(device is None)
    if takes_slabs(device, order, work):
        slabs = slab_task(
            cast(Reduction, formula), window, order, parameter, count_padding, labelling, stencil
        )
        whole = _relayed(kernels.prepare_slabs(slabs, device), takes_weights=True)
        if stencil.reduced or (stencil.weights and stencil.weights.channel_axis is not None):
            return whole  # A portion would not find its own source, or its own weights.
        return whole._replace(portions=ceil_divide(math.prod(window.shape), kernels.SLAB_CELLS))
    task = _task(order, work)
    if not window.adaptive and (scatter := kernels.prepare_scatter(task, device)):
        return _alone(scatter)
    limits = kernels.long_from(task), kernels.overlapping_from(task)
    if stencil != BOX or not (window.adaptive or suits_bins(task, *limits)):
        return _alone(kernels.prepare(task, device))
    launches = kernels.prepare_bins(bin_task(task, window, order), device)
    return _alone(launches[0][1]) if task.backward else _relayed(launches, takes_weights=False)


@lru_cache(maxsize=1024)
def prepared(name: str, device: int | None, *task: Any) -> Any:
    """Return what a backend's ``prepare_<name>`` does."""
    return getattr(backend(device is None), f"prepare_{name}")(*task, device)
