"""Finds a statistic of a few keys with a fixed network of comparators, in every lane at once.

Each result has a network of its own. No merge is shared between neighbouring results, so as to
stay clear of US patent 11,756,175.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.order.comparators import in_order, middle
from numbapool._formulas.order.statistics import (
    Found,
    Leader,
    Majority,
    Quantile,
    Settings,
    Statistic,
)
from numbapool._jit.lanes import Lanes


class Taps(NamedTuple):
    """The inputs of a network."""

    keys: Sequence[Lanes]
    #: Which of them are no cells. With None all are.
    absent: Sequence[Lanes] | None
    #: The label of each, in ascending order.
    labels: Sequence[Lanes]
    #: The unsigned dtype to count them in.
    counter: np.dtype[Any]
    #: A backend may have a quicker way.
    in_order: Callable[..., list[Lanes]] = in_order

    @property
    def count(self) -> Lanes:
        """How many are cells."""
        size = self.counter.type(len(self.keys))
        return size - sum(one.astype(self.counter) for one in self.absent or ())

    def filled(self, key: Lanes) -> list[Lanes]:
        """Return the keys, with one in place of each that is absent."""
        if self.absent is None:
            return list(self.keys)
        return [np.where(gone, key, own) for gone, own in zip(self.absent, self.keys, strict=True)]


def _spoilt(formula: Statistic, taps: Taps, *found: Lanes) -> list[Lanes]:
    """Put NaN in place of the keys that were found, in each window that has one."""
    keys = formula.keys
    if not formula.spoils or keys.spread_nan or taps.absent is None:
        return list(found)
    has_nan = keys.is_nan(reduce(np.maximum, taps.filled(keys.first)))
    return [np.where(has_nan, keys.last, one) for one in found]


def _centred(formula: Quantile, taps: Taps, rank: Lanes) -> Sequence[Lanes]:
    """Put so many absent keys first, and the others last, that a rank moves to the middle."""
    if taps.absent is None:
        return taps.keys
    keys, moved, seen = formula.keys, [], taps.counter.type(0)
    wanted = middle(len(taps.keys)) - rank
    for key, gone in zip(taps.keys, taps.absent, strict=True):
        moved.append(np.where(gone, np.where(seen < wanted, keys.first, keys.last), key))
        seen = seen + gone.astype(taps.counter)
    return moved


def _label(formula: Quantile, taps: Taps, found: Lanes, rank: Lanes) -> Lanes:
    """Return the label of the cell that has a rank, given its key."""
    keys, label = formula.keys, taps.labels[0]
    seen = sum((key < found).astype(taps.counter) for key in taps.filled(keys.last))
    seen = np.where(keys.is_nan(found), rank, seen)  # So the first NaN has the rank.
    for at, (key, own) in enumerate(zip(taps.keys, taps.labels, strict=True)):
        equal = keys.same(key, found)
        equal = equal if taps.absent is None else equal & ~taps.absent[at]
        label = np.where(equal & (seen == rank), own, label)
        seen = seen + equal.astype(taps.counter)
    return label


def _picked(keys: Sequence[Lanes], rank: Lanes) -> Lanes:
    found = keys[0]
    for at, key in enumerate(keys[1:], 1):
        found = np.where(rank == at, key, found)
    return found


def _quantile(formula: Quantile, taps: Taps, settings: Settings, sorts: bool) -> Found:
    count, size, wanted = taps.count, len(taps.keys), range(1 + formula.interpolates)
    rank, weight = formula.rank(count, settings.q)
    if sorts:
        keys = taps.in_order(taps.filled(formula.keys.last), range(size))
        found = [_picked(keys[at:], rank) for at in wanted]
    else:
        found = taps.in_order(_centred(formula, taps, rank), [middle(size) + at for at in wanted])
    found = _spoilt(formula, taps, *found)
    if formula.labelled:
        weight = np.where(formula.keys.is_nan(found[0]), 0, weight)
        found = [_label(formula, taps, key, rank + at) for at, key in enumerate(found)]
    return Found(found[0], found[-1], weight, count)


def _majority(formula: Majority, taps: Taps, settings: Settings) -> Found:
    count, keys = taps.count, taps.in_order(taps.filled(formula.keys.last), range(len(taps.keys)))
    run = zero = taps.counter.type(0)
    leader = Leader(zero, formula.ignored(settings))
    for rank, key in enumerate(keys):
        run = np.where(key == keys[max(rank - 1, 0)], run, zero) + 1
        idle = formula.abstains(key, settings) | (count <= rank)
        leader = leader.against(np.where(idle, zero, run), key)
    (key,) = _spoilt(formula, taps, leader.key)
    return Found(key, key, None, count)


def through_network(formula: Any, taps: Taps, settings: Settings, sorts: bool) -> tuple[Lanes, ...]:
    """Return the lanes to store. If none is `absent`, none may be NaN unless its keys spread it."""
    if isinstance(formula, Quantile):
        return formula.finish(_quantile(formula, taps, settings, sorts), settings)
    return tuple(formula.finish(_majority(formula, taps, settings), settings))
