"""Which of a window's sorted cells a statistic wants, and what it makes of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._formulas.base import Missing
from numbapool._formulas.order.keys import Keys, Values
from numbapool._jit.lanes import Lanes

#: The methods of a quantile that pick one cell, and those that may lie between two.
SELECTING, INTERPOLATING = ("lower", "higher", "nearest"), ("linear", "midpoint")


class Settings(NamedTuple):
    """The numbers of a call that need no compile. Cells are given by their bits, as an int64."""

    q: Lanes
    #: The fewest cells that a window must have. It is at least 1.
    least: Lanes
    cval: Lanes
    ignore: Lanes


class Found(NamedTuple):
    """What a kernel has found in some windows."""

    #: Two neighbours in the order of the cells: their keys, or their labels if it wants those.
    lower: Lanes
    upper: Lanes
    #: That of the upper one, which holds anything where this is 0.
    weight: Lanes
    count: Lanes

    def renamed(self, name: Callable[[Lanes], Lanes]) -> Found:
        """Turn whatever stands for the two cells into their keys or labels."""
        return self._replace(lower=name(self.lower), upper=name(self.upper))


class StatisticArrays(NamedTuple):
    """One entry for each array of a statistic's kernel."""

    x: Any
    mask: Any
    y: Any
    upper: Any = None
    weight: Any = None


@dataclass(frozen=True)
class Statistic(ABC):
    """A forward formula that cannot be merged from the parts of a window."""

    source: DType
    result: DType
    missing: Missing
    #: Whether it compares `Values`.
    native: bool = field(default=False, kw_only=True)

    #: Whether it finds the labels of cells, and not their keys.
    labelled = False

    @property
    def dtypes(self) -> StatisticArrays:
        """The dtype of each array, or None if it is not used."""
        return StatisticArrays(self.source, self.missing.mask, self.result)

    @property
    def keys(self) -> Keys:
        """What it compares."""
        return (Values if self.native else Keys)(self.source)

    @property
    def has_gaps(self) -> bool:
        """Whether cells can be missing."""
        return bool(self.missing.nan or self.missing.mask)

    @property
    def spoils(self) -> bool:
        """Whether a cell that is not missing can be NaN."""
        return self.source.kind == "f" and not self.missing.nan

    def lift(self, sources: Sequence[Lanes]) -> tuple[Lanes, Lanes]:
        """Return the keys of some cells, and which are missing, given them and any mask."""
        key = self.keys.of(sources[0])
        absent = self.keys.is_nan(key) & self.missing.nan
        if self.missing.mask:
            absent = absent | (self.missing.mask.decode(sources[1]) != 0)
        return key, absent

    def lift_cval(self, settings: Settings) -> tuple[Lanes, Lanes]:
        """Do the same for constant padding."""
        key = self.keys.of_bits(settings.cval)
        return key, self.keys.is_nan(key) & self.missing.nan

    def over(self, count: int, q: float) -> Statistic:
        """Return a formula with the same results, for windows that all have so many cells."""
        return self

    def _nothing(self, settings: Settings) -> Lanes:
        """Return what is stored for a window with too few cells."""
        value = np.nan if self.result.kind == "f" else 0
        return self.result.encode(np.array([value], self.result.exact))[0]

    def _if_enough(self, found: Found, settings: Settings, stored: Lanes) -> Lanes:
        enough = found.count >= settings.least.astype(found.count.dtype)
        return np.where(enough, stored, self._nothing(settings))

    @abstractmethod
    def finish(self, found: Found, settings: Settings) -> tuple[Lanes, ...]:
        """Return the lanes to store."""


@dataclass(frozen=True)
class Quantile(Statistic):
    """A cell of some rank, or a value between it and the next."""

    method: str

    @property
    def interpolates(self) -> bool:
        """Whether it can want two cells."""
        return self.method in INTERPOLATING

    def over(self, count: int, q: float) -> Quantile:
        on_a_cell = self.interpolates and not self.rank(np.int64(count), np.float64(q))[1]
        return replace(self, method="lower") if on_a_cell else self

    def rank(self, count: Lanes, q: Lanes) -> tuple[Lanes, Lanes]:
        """Return the rank of the lower cell among so many, and the weight of the next."""
        whole = np.dtype(np.int64 if count.dtype.itemsize > 4 else np.int32)
        last = (np.maximum(count.astype(whole), 1) - 1).astype(np.float64)
        # The minimum changes nothing, but keeps the product from being fused with a difference.
        position = np.minimum(last * q, last)
        rank = (np.rint(position) if self.method == "nearest" else position).astype(whole)
        beyond = position - rank.astype(np.float64)
        if self.method == "higher":
            rank = rank + (beyond > 0).astype(whole)
        if self.method != "linear":
            beyond = np.where((beyond > 0) & self.interpolates, 0.5, np.float64(0))
        return rank.astype(count.dtype), beyond

    def rank_with_nans(self, count: Lanes, numbers: Lanes, q: Lanes) -> tuple[Lanes, Lanes]:
        """Do the same where some cells are `numbers`. If any is not, the first NaN is wanted."""
        rank, weight = self.rank(count, q)
        if not self.spoils:
            return rank, weight
        return np.where(numbers < count, numbers, rank), np.where(numbers < count, 0, weight)

    def wanted(self, count: Lanes, numbers: Lanes, q: Lanes) -> tuple[Lanes, ...]:
        """Do the same, and also return how many cells to look for: 0, 1 or 2."""
        rank, weight = self.rank_with_nans(count, numbers, q)
        return rank, weight, (count > 0).astype(np.int32) + (weight > 0).astype(np.int32)

    def _between(self, a: Lanes, b: Lanes, weight: Lanes) -> Lanes:
        """Interpolate as NumPy does, but where that overflows, in a way that does not."""
        if self.method == "midpoint":
            a, b = (one.astype(self.result.exact) for one in (a, b))
            return np.where(abs(a + b) < np.inf, (a + b) * 0.5, a * 0.5 + b * 0.5)
        a, b = a.astype(np.float64), b.astype(np.float64)
        finite, nearer = abs(b - a) < np.inf, np.where(weight < 0.5, a, b)
        step = (b - a) * np.where(weight < 0.5, weight, weight - 1)
        # Choosing before adding keeps a product from being fused with the sum.
        return np.where(finite, nearer, a * (1 - weight)) + np.where(finite, step, b * weight)

    def finish(self, found: Found, settings: Settings) -> tuple[Lanes, ...]:
        keys = self.keys
        if self.result is self.source and not self.interpolates:
            return (self._if_enough(found, settings, keys.stored(found.lower)),)
        value = keys.value(found.lower).astype(self.result.exact)
        if self.interpolates:
            between = self._between(value, keys.value(found.upper), found.weight)
            value = np.where(found.weight > 0, between, value)
        return (self._if_enough(found, settings, self.result.encode(value)),)


@dataclass(frozen=True)
class QuantileCells(Quantile):
    """The labels of a quantile's cells. Of equal cells, the one with a lower label ranks first."""

    #: The dtype of the upper cell's weight, or None if only the lower one is wanted.
    weight: DType | None

    labelled = True

    @property
    def dtypes(self) -> StatisticArrays:
        return super().dtypes._replace(upper=self.weight and self.result, weight=self.weight)

    def _nothing(self, settings: Settings) -> Lanes:
        return ~self.result.stored.type(0)

    def finish(self, found: Found, settings: Settings) -> tuple[Lanes, ...]:
        lower = self._if_enough(found, settings, found.lower.astype(self.result.stored))
        if not self.weight:
            return (lower,)
        upper = self._if_enough(found, settings, found.upper.astype(self.result.stored))
        upper = np.where(found.weight > 0, upper, self._nothing(settings))
        return lower, upper, self.weight.encode(found.weight)


class Leader(NamedTuple):
    """The value with the most votes so far: its key, or anything else that stands for it."""

    votes: Lanes
    key: Lanes

    def against(self, votes: Lanes, key: Lanes) -> Leader:
        """Count a later value. Values come in ascending order, so it must have more votes."""
        return Leader(np.maximum(votes, self.votes), np.where(votes > self.votes, key, self.key))


@dataclass(frozen=True)
class Majority(Statistic):
    """The most frequent value, and of equally frequent ones the smallest."""

    #: Whether there is a value that gets no votes. It leads until another has one.
    ignores: bool

    def ignored(self, settings: Settings) -> Lanes:
        """Return the key of that value, or of 0."""
        return self.keys.of_bits(settings.ignore)

    def abstains(self, key: Lanes, settings: Settings) -> Lanes:
        """Tell whether cells with a key cast no vote."""
        return (key == self.ignored(settings)) & self.ignores

    def _nothing(self, settings: Settings) -> Lanes:
        if self.result.kind == "f":
            return super()._nothing(settings)
        return self.keys.stored(self.ignored(settings))

    def finish(self, found: Found, settings: Settings) -> tuple[Lanes, ...]:
        return (self._if_enough(found, settings, self.keys.stored(found.lower)),)
