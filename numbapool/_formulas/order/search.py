"""Finds a statistic in rounds over a window's cells, without moving or keeping any of them.

A round compares every key with a *pivot*. Its `Tally` decides the next pivot. Tallies can be
merged, so lanes, threads and launches may share a round in any way.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.order.statistics import (
    Found,
    Leader,
    Majority,
    Quantile,
    Settings,
    Statistic,
)
from numbapool._jit.lanes import Lanes


class Tally(NamedTuple):
    """What a round has seen."""

    count: Lanes
    #: How many keys are not above the pivot.
    up_to: Lanes
    #: The least and the greatest distance from just above the pivot up to a key. It wraps around,
    #: so these lead to the nearest keys on either side, and need no comparison.
    nearest: Lanes
    furthest: Lanes

    def merged(self, other: Tally) -> Tally:
        """Add what was seen of other cells."""
        counts = self.count + other.count, self.up_to + other.up_to
        ends = np.minimum(self.nearest, other.nearest), np.maximum(self.furthest, other.furthest)
        return Tally(*counts, *ends)

    def around(self, pivot: Lanes) -> tuple[Lanes, Lanes]:
        """Return the last key up to the pivot, and the first above it or else the top word."""
        following = np.where(self.up_to < self.count, self.nearest - ~pivot, ~pivot.dtype.type(0))
        return self.furthest - ~pivot, following


class Search(ABC):
    """The steps of a search. Its state is a tuple with a `pivot`, and `done` as a number.

    The `counter` is unsigned. It holds one more than a window's cells; for labels, twice that.
    """

    def __init__(self, formula: Any, counter: np.dtype[Any]) -> None:
        self.formula, self.counter, self.keys = formula, counter, formula.keys
        #: The dtype of what is compared.
        self.word = counter if formula.labelled else self.keys.dtype
        self._top = ~self.word.type(0)

    def _zeros(self, lanes: int | None) -> tuple[Lanes, Lanes]:
        """Return a count and a word."""
        return np.zeros(lanes or (), self.counter)[()], np.zeros(lanes or (), self.word)[()]

    def no_tally(self, lanes: int | None) -> Tally:
        """Return the tally of no cell, in some lanes or as scalars."""
        count, word = self._zeros(lanes)
        return Tally(count, count, word + self._top, word)

    def tally(self, state: Any, seen: Tally, key: Lanes, present: Lanes, ordinal: Lanes) -> Tally:
        """Count a cell, if it is `present`. The `ordinal` is its place in the window."""
        distance, below = key + ~state.pivot, present & (key <= state.pivot)
        return Tally(
            np.where(present, seen.count + 1, seen.count),
            np.where(below, seen.up_to + 1, seen.up_to),
            np.minimum(seen.nearest, np.where(present, distance, self._top)),
            np.maximum(seen.furthest, np.where(present, distance, 0)),
        )

    @abstractmethod
    def start(self, lanes: int | None) -> Any:
        """Return the state before the first round, whose pivot parts the numbers from NaN."""

    @abstractmethod
    def advance(self, state: Any, seen: Tally, settings: Settings) -> Any:
        """Return the state after a round. More rounds do not change what is `done`."""

    @abstractmethod
    def found(self, state: Any, settings: Settings) -> Found:
        """Return what was found. In place of labels, it has ordinals."""


class Bracket(NamedTuple):
    """The state of a `Bisection`."""

    pivot: Lanes
    done: Lanes
    #: 0 until the window's cells are counted. Then 1, or 2 in the search for ordinals.
    stage: Lanes
    count: Lanes
    numbers: Lanes
    rank: Lanes
    #: The key of that rank is from `low` to `high`. So many keys are below the one.
    low: Lanes
    high: Lanes
    under: Lanes
    #: The key of the next rank, once the two have met.
    following: Lanes
    #: The keys whose ordinals are looked for.
    lower: Lanes
    upper: Lanes


class Bisection(Search):
    """Halves a range of keys, and shrinks it to the keys that occur (Torben Mogensen's method).

    That takes about as many rounds as the count has bits, and at most as many as a key has.
    Labels take a second search, among the ordinals of the cells that have the keys found.
    """

    formula: Quantile

    @property
    def most_rounds(self) -> int:
        """A bound on the rounds that it takes."""
        return int(1 + 8 * (self.keys.dtype.itemsize + self.formula.labelled * self.word.itemsize))

    def start(self, lanes: int | None) -> Bracket:
        count, word = self._zeros(lanes)
        pivot, last = word + self.keys.last_number, word + self.keys.last
        return Bracket(
            pivot, count, count, count, count, count, word, last, count, word, word, word
        )

    def tally(self, state: Any, seen: Tally, key: Lanes, present: Lanes, ordinal: Lanes) -> Tally:
        if self.formula.labelled:
            key, by_ordinal = key.astype(self.word), state.stage == 2
            present = present & (~by_ordinal | (key == state.lower) | (key == state.upper))
            # The top bit puts the cells of the upper key after all of the lower.
            ordinal = ordinal.astype(self.word)
            ordinal = np.where(key == state.lower, ordinal, ordinal | ~(self._top >> 1))
            key = np.where(by_ordinal, ordinal, key)
        return super().tally(state, seen, key, present, ordinal)

    def _narrowed(self, state: Bracket, seen: Tally) -> Bracket:
        (last, above), reached = seen.around(state.pivot), seen.up_to > state.rank
        if self.word.itemsize == 1 and not (self.formula.interpolates or self.formula.labelled):
            # Eight rounds that only count are quicker than fewer that also find the nearest keys.
            last, above = state.pivot, np.minimum(state.pivot, 254) + 1
        following = np.where(seen.up_to > state.rank + 1, last, above)
        return state._replace(
            low=np.where(reached, state.low, above),
            under=np.where(reached, state.under, seen.up_to),
            high=np.where(reached, last, state.high),
            following=np.where(reached, following, state.following),
        )

    def _on_to_ordinals(self, state: Bracket) -> Bracket:
        """Start the second search wherever the first has ended."""
        ended = (state.low >= state.high) & (state.stage == 1)
        changes = {
            "stage": 2,
            "rank": state.rank - state.under,
            "low": 0,
            "high": self._top,
            "lower": state.high,
            "upper": state.following,
        }
        chosen = {key: np.where(ended, new, getattr(state, key)) for key, new in changes.items()}
        return state._replace(**chosen)

    def advance(self, state: Bracket, seen: Tally, settings: Settings) -> Bracket:
        first = state.stage == 0
        rank, _ = self.formula.rank_with_nans(seen.count, seen.up_to, settings.q)
        state = state._replace(
            stage=np.maximum(state.stage, 1),
            count=np.where(first, seen.count, state.count),
            numbers=np.where(first, seen.up_to, state.numbers),
            rank=np.where(first, rank, state.rank),
        )
        state = self._narrowed(state, seen)
        state = self._on_to_ordinals(state) if self.formula.labelled else state
        pivot = state.low + (state.high - state.low >> 1)
        return state._replace(pivot=pivot, done=(state.low >= state.high).astype(self.counter))

    def found(self, state: Bracket, settings: Settings) -> Found:
        _, weight = self.formula.rank_with_nans(state.count, state.numbers, settings.q)
        bits = self._top >> int(self.formula.labelled)
        return Found(state.high & bits, state.following & bits, weight, state.count)


class Poll(NamedTuple):
    """The state of an `Enumeration`."""

    pivot: Lanes
    done: Lanes
    #: 0 until the window's cells are counted.
    stage: Lanes
    count: Lanes
    #: How many keys are below the pivot.
    under: Lanes
    leader: Leader


class Enumeration(Search):
    """Counts one value in each round, in ascending order, until the rest cannot win."""

    formula: Majority

    def start(self, lanes: int | None) -> Poll:
        count, word = self._zeros(lanes)
        return Poll(word + self.keys.last_number, count, count, count, count, Leader(count, word))

    def advance(self, state: Poll, seen: Tally, settings: Settings) -> Poll:
        first, count = state.stage == 0, seen.count
        idle = first | self.formula.abstains(state.pivot, settings)
        votes, key = state.leader.against(np.where(idle, 0, seen.up_to - state.under), state.pivot)
        # NaN gets every vote.
        spoilt = first & (seen.up_to < count)
        key = np.where(spoilt, self.keys.last, np.where(first, self.formula.ignored(settings), key))
        votes, under = np.where(spoilt, count, votes), np.where(first, 0, seen.up_to)
        done = (count - under <= votes).astype(self.counter)
        pivot = np.where(first, 0, seen.around(state.pivot)[1])
        return Poll(pivot, done, np.maximum(state.stage, 1), count, under, Leader(votes, key))

    def found(self, state: Poll, settings: Settings) -> Found:
        return Found(state.leader.key, state.leader.key, None, state.count)


def search_for(formula: Statistic, counter: np.dtype[Any]) -> Search:
    """Return the search that finds a statistic."""
    return (Bisection if isinstance(formula, Quantile) else Enumeration)(formula, counter)
