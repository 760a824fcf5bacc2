"""What the engine asks of a kernel family, and the plan that it gets back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from numbapool._arrays.operand import Launch, Operand
from numbapool._formulas.base import ForwardArrays, Gradient, Reduction
from numbapool._kernels.task import Task


class Launcher(Protocol):
    """What a plan needs of the call that it runs in."""

    def temporary(self, count: int, dtype: np.dtype[Any]) -> Operand:
        """Allocate a flat array."""

    def launch(self, launch: Launch, arrays: Sequence[Operand | None]) -> None:
        """Run a kernel."""


class Plan(NamedTuple):
    """The way to run a pass."""

    #: Takes the formula's arrays, and any weights.
    run: Callable[[Sequence[Operand | None], Operand | None, Launcher], None]
    #: The bytes of the arrays between its launches.
    spare: int = 0
    #: The fewest portions in which it runs at full speed.
    portions: int = 1


class Family(NamedTuple):
    """One backend's kernels of one kind."""

    name: str
    #: Whether they give the right result for a task.
    can: Callable[[Task], bool]
    #: If they do: whether they beat the families that come later in the backend's list.
    pays: Callable[[Task], bool]
    #: Compiles or loads them for a task, on a device.
    prepare: Callable[[Task, Any], Plan]
    #: The kinds of formula that they may be asked about.
    formulas: tuple[type, ...] = (Reduction, Gradient)
    #: Whether they find cells by a task's `pitches`. Otherwise a view is copied for them.
    reads_views: bool = False

    def takes(self, task: Task) -> bool:
        """Tell whether they can do any task."""
        return isinstance(task.formula, self.formulas) and self.can(task)


class Substitute(NamedTuple):
    """A family that takes a window as data, and does another's pass until that has a kernel."""

    family: Family
    #: It does so many cells in a fraction of the time of a compile.
    most_cells: int


def single(launch: Launch) -> Plan:
    """Return the plan of one launch."""
    return Plan(lambda arrays, weights, call: call.launch(launch, arrays))


def chained(launches: Sequence[tuple[Any, Launch]], takes_weights: bool) -> Plan:
    """Chain the launches of some stages, each of which leaves its states in new arrays."""
    *early, (_, last) = launches
    relays = [(launch, stage.written) for stage, launch in early]

    def run(given: Sequence[Operand | None], weights: Operand | None, call: Launcher) -> None:
        arrays, more = ForwardArrays(*given), [weights] * takes_weights
        source = arrays.sources
        for launch, extents in relays:
            states = [call.temporary(*extent) for extent in extents]
            call.launch(launch, [*source, *states, *more])
            source = states
        call.launch(last, [*source, *arrays.results, *more])

    return Plan(run, sum(count * dtype.itemsize for _, one in relays for count, dtype in one))
