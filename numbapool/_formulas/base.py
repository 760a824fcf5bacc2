"""What a forward kernel and a backward kernel ask of a formula.

Formulas are frozen dataclasses: their fields identify a compiled kernel. The
one number that may change between launches (a divisor, or `p`) arrives as
`parameter`, a float64 scalar. A subclass with the fields of its parent goes
without the decorator, which is a large part of the time to import the package.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._geometry.grid import Axis, Link, cells_under, counted_taps
from numbapool._jit.lanes import Lanes

State: TypeAlias = tuple[Lanes, ...]
#: Where some lanes are: a link along each of some axes.
Links: TypeAlias = Sequence[tuple[Axis, Link]]
#: Which windows some lanes belong to: a position along each of the three axes.
Windows: TypeAlias = Sequence[tuple[Axis, Lanes]]


class Counted(list[tuple[Axis, Lanes]]):
    """The `Windows` of a footprint, whose taps cannot be counted axis by axis."""

    def __init__(
        self, windows: Windows, on_cells: Callable[[], Lanes], counted: Callable[[], Lanes]
    ) -> None:
        super().__init__(windows)
        #: These look up how many of each window's taps hold data, and how many a mean counts.
        self.on_cells, self.counted = on_cells, counted


def cells_in(windows: Windows, dtype: np.dtype[Any]) -> Lanes:
    """Return how many of each window's taps hold data."""
    if isinstance(windows, Counted):
        return windows.on_cells().astype(dtype)
    return math.prod(np.maximum(cells_under(*one).steps, 0).astype(dtype) for one in windows)


def taps_in(windows: Windows, dtype: np.dtype[Any]) -> Lanes:
    """Return how many of each window's taps a mean counts, but at least 1."""
    if isinstance(windows, Counted):
        return np.maximum(windows.counted(), 1).astype(dtype)
    return math.prod(counted_taps(*one).astype(dtype) for one in windows)


def choose(condition: Lanes, a: State, b: State) -> State:
    """Do as `np.where`, for states."""
    return tuple(np.where(condition, *pair) for pair in zip(a, b, strict=True))


class ForwardArrays(NamedTuple):
    """One entry for each array of a forward kernel."""

    x: Any
    y: Any
    labels: Any = None
    mask: Any = None

    @property
    def sources(self) -> list[Any]:
        """The entries of the arrays that are read, if they are used."""
        return [one for one in (self.x, self.mask) if one]

    @property
    def results(self) -> list[Any]:
        """The entries of the arrays that are written, if they are used."""
        return [one for one in (self.y, self.labels) if one]


class BackwardArrays(NamedTuple):
    """One entry for each array of a backward kernel."""

    grad: Any
    #: What the forward pass left for each window: labels, or its result.
    saved: Any
    x: Any
    dx: Any


class Missing(NamedTuple):
    """Which cells are missing: those that are NaN, and those that a mask marks."""

    nan: bool = False
    #: The dtype of the mask, if there is one: bool, or `WHERE`.
    mask: DType | None = None


NONE_MISSING = Missing()


@dataclass(frozen=True)
class Reduction(ABC):
    """A forward formula: an associative way to reduce a window's cells."""

    source: DType
    result: DType
    missing: Missing = field(default=NONE_MISSING, kw_only=True)

    # A kernel family refuses the work that a formula does not say it is fit for.
    #: Whether a cell may be counted twice, which makes runs and borders cheaper.
    idempotent = False
    #: Whether overlapping windows can share what they reduce along one axis.
    separable = False
    #: Whether it has a form that adds a weight to each tap.
    takes_weights = False
    #: Whether `combine` costs so much that the fewest merges are the quickest way.
    merges_dearly = False
    #: Whether what was left in scratch memory would make idle lanes raise the overflow flag.
    minds_leftovers = False

    @property
    def dtypes(self) -> ForwardArrays:
        """The dtype of each array, or None if it is not used."""
        return ForwardArrays(self.source, self.result, mask=self.missing.mask)

    def stage_dtypes(self, lifts: bool, finishes: bool) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Return what a launch reads and writes: cells and results, or else the parts of states."""
        state = tuple(part.dtype for part in self.empty(1))
        return (
            tuple(one.stored for one in self.dtypes.sources) if lifts else state,
            tuple(one.stored for one in self.dtypes.results) if finishes else state,
        )

    @property
    def neutral(self) -> Lanes:
        """A stored value that changes no result. It stands in for padding."""
        return self.source.stored.type(0)

    @property
    def pads_with_neutral(self) -> bool:
        """Whether lifting `neutral` gives `empty`. If not, a kernel must choose between states."""
        return not self.missing.mask

    @property
    def counts_taps(self) -> bool:
        """Whether `finish` needs to know how many taps each window has."""
        return False

    @property
    def reads_windows(self) -> bool:
        """Whether `finish` needs to know where its windows are."""
        return self.counts_taps

    @property
    def adds_exactly(self) -> bool:
        """Whether its states are sums of whole numbers, which no order of the taps changes."""
        return False

    @property
    def lifts_dearly(self) -> bool:
        """Whether `lift` costs so much that it should be done only once for each cell."""
        return False

    @property
    def unscaled(self) -> Reduction | None:
        """The formula without the scaled sum in the second part of its state, if it has one."""
        return None

    @property
    def cval_dtype(self) -> DType:
        """How the value of constant padding is stored."""
        return self.source

    def constant(self, stored: Lanes, parameter: Lanes) -> State:
        """Return the state of a slab's padding that holds a value."""
        return self.lift(stored, (), parameter)

    def empty(self, count: int) -> State:
        """Return the state of `count` windows without any cell."""
        return self.lift(np.full(count, self.neutral), (), np.float64(1))

    def masked(self, count: int) -> State:
        """Return the state of `count` masked cells."""
        return self.empty(count)

    def lift_sources(self, sources: Sequence[Lanes], links: Links, parameter: Lanes) -> State:
        """Do as `lift`, given lanes of each of `dtypes.sources`."""
        state = self.lift(sources[0], links, parameter)
        if not self.missing.mask:
            return state
        return choose(
            self.missing.mask.decode(sources[1]) == 0, state, self.masked(len(sources[0]))
        )

    @abstractmethod
    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        """Make a state of single cells."""

    @abstractmethod
    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        """Merge the states of two sets of cells."""

    def append(self, a: State, b: State, parameter: Lanes) -> State:
        """Do as `combine`, knowing that the cells of `b` come after those of `a` in memory."""
        return self.combine(a, b, parameter)

    def add_cell(self, state: State, cell: State, parameter: Lanes) -> State:
        """Do as `append`, knowing that the second state has one cell at most."""
        return self.append(state, cell, parameter)

    def locate(self, state: State, links: Links) -> State:
        """Tell a state about the axes that `lift` was not told about."""
        return state

    def at_tap(self, state: State, label: Lanes, addend: State, padded: bool) -> State:
        """Make a term of a state in a slab, for a tap that adds to labels and may have a weight.

        Unless `padded`, the slab holds only cells.
        """
        return state

    @abstractmethod
    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        """Return the lanes to store: the results, then any labels."""


@dataclass(frozen=True)
class Gradient(ABC):
    """A backward formula: a cell's gradient is the sum of its windows' shares."""

    grad: DType
    #: The dtype of the shares and their sum.
    work: np.dtype[Any]

    @property
    def dtypes(self) -> BackwardArrays:
        """The dtype of each array, or None if it is not used."""
        return BackwardArrays(self.grad, None, None, self.grad)

    @property
    def even(self) -> bool:
        """Whether all cells of a window get the same share."""
        return False

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        """Do the work that a window's cells have in common. Absent windows hold zeros."""
        return (self.grad.decode(grad).astype(self.work),)

    def share(self, state: State, x: Lanes, links: Links, parameter: Lanes) -> Lanes:
        """Return what a window passes to one of its cells."""
        return state[0]

    def finish(self, total: Lanes, x: Lanes) -> Lanes:
        """Return the lanes to store."""
        return self.grad.encode(total)


Formula: TypeAlias = Reduction | Gradient
