"""What a random call hands to the search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.contest import Call
from benchmarks.timing import Traffic


class Trial(NamedTuple):
    """One call with its data."""

    ours: Call
    #: For each peer, a function that prepares its arrays and returns the call to time.
    peers: dict[str, Callable[[], Call]]
    #: Takes numbapool's result, and a peer's or None. It raises `AssertionError` if the first is
    #: wrong, and `UnsupportedError` if the second is.
    check: Callable[[Any, Any], None]
    #: Takes numbapool's result.
    traffic: Callable[[Any], list[Traffic]]
