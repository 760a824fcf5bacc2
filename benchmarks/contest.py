"""What a kind of workload hands to the benchmark."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.timing import Traffic

Call = Callable[[], Any]


class UnsupportedError(Exception):
    """A peer does not have this row's operation."""


class Contest(NamedTuple):
    """One row with its data."""

    #: For numbapool and each peer, a function that prepares the row and returns the call to time.
    entrants: dict[str, Callable[[], Call]]
    #: A tensor, or a function of an entrant's name and its result that raises if that is wrong.
    expected: Any
    traffic: list[Traffic]
