"""Max and min pooling: the extreme value, the cell that holds it, and the way back to that cell."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from numbapool._base.dtypes import DTYPES, DType
from numbapool._formulas.base import (
    BackwardArrays,
    Formula,
    ForwardArrays,
    Gradient,
    Links,
    Reduction,
    State,
    Windows,
    choose,
)
from numbapool._geometry.grid import cells_under, label_of
from numbapool._jit.lanes import Lanes


@dataclass(frozen=True)
class Extreme(Reduction):
    """The largest or the smallest value. NaN beats everything, but nothing if it is missing."""

    largest: bool

    idempotent = separable = takes_weights = True

    def worst(self, dtype: DType) -> Any:
        """Return the value of a type that beats no other."""
        if self.missing.nan and dtype.kind == "f":
            return np.nan
        return dtype.limits[0 if self.largest else 1]

    @property
    def neutral(self) -> Lanes:
        return self.source.encode(np.array(self.worst(self.source), self.source.exact))[()]

    @property
    def is_plain(self) -> bool:
        """Whether each result is a cell as it is stored, but that a true bool becomes 1."""
        return type(self) is Extreme and self.source is self.result

    def value(self, stored: Lanes) -> Lanes:
        """Return what is compared."""
        return self.source.decode(stored)

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return (self.value(stored),)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        if self.missing.nan:
            return ((np.fmax if self.largest else np.fmin)(a[0], b[0]),)
        return ((np.maximum if self.largest else np.minimum)(a[0], b[0]),)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        return (self.result.encode(state[0]),)


class RankedExtreme(Extreme):
    """Compares floats as integers in the same order: no widening, and no test for NaN."""

    def _turned(self, ranks: Lanes, turn: np.ufunc) -> Lanes:
        """Move missing NaNs from the top of the order round to its bottom, or back."""
        if not self.missing.nan:
            return ranks
        unsigned = f"u{self.source.size}"
        infinity = self.source.encode(np.array([np.inf], np.float32)).view(unsigned)[0]
        nans = np.iinfo(ranks.dtype).max - infinity
        return turn(ranks.view(unsigned), nans).view(ranks.dtype)

    def value(self, stored: Lanes) -> Lanes:
        ranks = np.iinfo(f"i{self.source.size}")
        bits = stored.view(ranks.dtype) if self.largest else stored.view(ranks.dtype) ^ ranks.min
        # As integers, negative numbers lie below negative NaNs, which thus rank with positive ones.
        minus_infinity = self.source.encode(np.array([-np.inf], np.float32)).view(ranks.dtype)[0]
        rank = (bits & ranks.max) ^ -(bits <= minus_infinity).astype(ranks.dtype)
        return self._turned(rank, np.add)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return (np.maximum(a[0], b[0]),)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        rank, ranks = self._turned(state[0], np.subtract), np.iinfo(state[0].dtype)
        bits = rank ^ (rank >> ranks.bits - 1 & ranks.max)
        return ((bits if self.largest else bits ^ ranks.min).view(self.result.stored),)


class SparseExtreme(RankedExtreme):
    """For floats with a mask. No cell is a rank below all others, which is stored as NaN."""

    def empty(self, count: int) -> State:
        ranks = np.iinfo(f"i{self.source.size}")
        return (np.full(count, ranks.min, ranks.dtype),)


class FlippedExtreme(Extreme):
    """A max of signed integers, for any max or min of their size. So all share one kernel.

    The parameter has flags that say which bits to flip on the way in and out.
    """

    SIGN, ALL, BOOL = 1, 2, 4

    def _flipped(self, stored: Lanes, parameter: Lanes) -> Lanes:
        flags, bits = parameter.astype(np.int32), np.dtype(f"u{self.source.size}")
        every, none = ~bits.type(0), bits.type(0)
        mask = np.where(flags & self.SIGN, every ^ every >> 1, none)
        mask = mask ^ np.where(flags & self.ALL, every, none)
        return (stored.view(bits) ^ mask).view(self.source.stored)

    def empty(self, count: int) -> State:
        return (self.value(np.full(count, self.neutral)),)

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return (self.value(self._flipped(stored, parameter)),)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        stored = self._flipped(super().finish(state, windows, parameter)[0], parameter)
        if self.source.size > 1:
            return (stored,)
        # Any byte but 0 is a true bool.
        most = np.where(parameter.astype(np.int32) & self.BOOL, np.uint8(1), np.uint8(255))
        return (np.minimum(stored.view(np.uint8), most).view(stored.dtype),)


class FlippedRanks(FlippedExtreme, RankedExtreme):
    """The same for the max and the min of a float type."""


def flipped(formula: Extreme) -> tuple[FlippedExtreme, float]:
    """Return a formula with the results of a plain max or min, and its parameter."""
    source, turn = formula.source, 0 if formula.largest else FlippedExtreme.ALL
    if source.kind == "f":
        ranks = FlippedRanks(source, source, True, missing=formula.missing)
        return ranks, float(turn and ranks.SIGN)
    signed = DTYPES[f"int{8 * source.size}"]
    integers = FlippedExtreme(signed, signed, True, missing=formula.missing)
    flags = {"i": 0, "u": integers.SIGN, "b": integers.SIGN | integers.BOOL}[source.kind]
    return integers, float(flags | turn)


class Furthest(Extreme):
    """The index that is furthest out of range: -1 is the least of all, and -2 the greatest."""

    takes_weights = False

    @property
    def neutral(self) -> Lanes:
        return self.source.stored.type(0)

    def value(self, stored: Lanes) -> Lanes:
        return stored.astype(np.uint64) + np.uint64(self.source.kind == "i")

    def index_of(self, result: int) -> int:
        """Undo `value`."""
        return result if self.source.kind == "u" else (result + 2**63 - 1) % 2**64 - 2**63


def ranked(formula: Formula, *dtypes: DType) -> Any:
    """Return a formula with the same results, which compares these float types by rank."""
    if type(formula) is Extreme and formula.source in dtypes:
        return RankedExtreme(
            formula.source, formula.result, formula.largest, missing=formula.missing
        )
    return formula


@dataclass(frozen=True)
class Winner(Extreme):
    """An extreme value and the label of its cell.

    Labels grow in the C order of the array's axes, and the lower one wins a tie,
    so the order in which a kernel meets the cells does not matter. The top value
    means "no cell"; in a signed index it reads -1.
    """

    labels: DType
    #: The unsigned dtype of the labels while they are in registers.
    carried: np.dtype[Any]
    #: Whether labels also grow in memory order.
    ascending: bool

    @property
    def dtypes(self) -> ForwardArrays:
        return super().dtypes._replace(labels=self.labels)

    @property
    def reads_windows(self) -> bool:
        return True

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return self.value(stored), label_of(links, self.carried) + np.zeros(
            len(stored), self.carried
        )

    def _beats(self, a: Lanes, b: Lanes) -> Lanes:
        return ~(a <= b if self.largest else a >= b) & (a == a if self.missing.nan else b == b)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        b_wins = self._beats(b[0], a[0]) | (~self._beats(a[0], b[0]) & (b[1] < a[1]))
        return np.where(b_wins, b[0], a[0]), np.where(b_wins, b[1], a[1])

    def append(self, a: State, b: State, parameter: Lanes) -> State:
        if not self.ascending:
            return self.combine(a, b, parameter)
        b_wins = self._beats(b[0], a[0])
        return np.where(b_wins, b[0], a[0]), np.where(b_wins, b[1], a[1])

    def locate(self, state: State, links: Links) -> State:
        return state[0], state[1] + label_of(links, self.carried)

    def labelled(self, value: Lanes, label: Lanes, found: Lanes) -> tuple[Lanes, ...]:
        """Return the lanes to store, given where a cell was `found`."""
        found = found & (value == value) if self.missing.nan else found
        stored = np.where(found, label.astype(self.labels.stored), ~self.labels.stored.type(0))
        return self.result.encode(value), stored

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        if self.missing.nan:  # Then padding is NaN too, and ties with no cell that could win.
            return self.labelled(state[0], state[1], np.True_)
        # Padding can only have won where every cell ties with it. There the first cell wins.
        runs = [(axis, cells_under(axis, window)) for axis, window in windows]
        first = label_of([(axis, run.first) for axis, run in runs], self.carried)
        label: Lanes = np.where(state[0] == self.empty(1)[0][0], first, state[1])
        return self.labelled(
            state[0], label, reduce(operator.and_, (run.steps > 0 for _, run in runs))
        )


class MaskedWinner(Winner):
    """A winner among cells of which even the first may be masked.

    So padding and masked cells carry the label for "no cell", and lose every tie.
    """

    def empty(self, count: int) -> State:
        return self.value(np.full(count, self.neutral)), ~np.zeros(count, self.carried)

    def append(self, a: State, b: State, parameter: Lanes) -> State:
        return self.combine(a, b, parameter)

    def locate(self, state: State, links: Links) -> State:
        return choose(~state[1] == 0, state, super().locate(state, links))

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        return self.labelled(state[0], state[1], ~state[1] != 0)


class SlidingWinner(Winner):
    """A winner in a slab, where a label counts from the first tap of whichever window reads it.

    Padding has the label's top bit set, so that it loses every tie.
    """

    @property
    def _none(self) -> Lanes:
        return self.carried.type(1 << 8 * self.carried.itemsize - 1)

    def empty(self, count: int) -> State:
        return self.value(np.full(count, self.neutral)), np.full(count, self._none)

    def at_tap(self, state: State, label: Lanes, addend: State, padded: bool) -> State:
        return state[0], state[1] + label.astype(self.carried)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        label = state[1].astype(self.labels.stored)
        if self.labels.kind == "i":  # Indices count from the plane's first cell.
            for axis, window in windows:
                first = (window * axis.stride - axis.before).astype(label.dtype)
                label = label + first * axis.cell_weight.astype(label.dtype)
        return self.labelled(state[0], label, state[1] < self._none)


@dataclass(frozen=True)
class Routed(Gradient):
    """A window's gradient goes to the cell that its label names.

    A walk only compares labels, so a wrong one is harmless. A scatter checks each one.
    """

    labels: DType
    #: Whether the windows that name one cell are seldom neighbours, as those of a median.
    strewn: bool = field(default=False, kw_only=True)

    @property
    def dtypes(self) -> BackwardArrays:
        return BackwardArrays(self.grad, self.labels, None, self.grad)

    @property
    def _compared(self) -> np.dtype[Any]:
        # Narrower lanes than the gradient's would only need widening after each comparison.
        return np.dtype(f"u{max(self.labels.size, self.work.itemsize)}")

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        return self.grad.decode(grad), saved.astype(self._compared)

    def share(self, state: State, x: Lanes, links: Links, parameter: Lanes) -> Lanes:
        grad, winner = state
        return np.where(winner == label_of(links, self._compared), grad, 0)
