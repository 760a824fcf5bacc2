"""Properties and results that are worked out once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
#: So many results fit whatever their sizes, as a loop of both passes must find its own again.
_ALWAYS_KEPT = 4


class SizedCache(Generic[Value]):
    """Remembers the results of a function, and starts afresh once their sizes add up to much."""

    def __init__(
        self, compute: Callable[..., Value], size: Callable[[Value], int], most: int
    ) -> None:
        self._compute, self._size, self._most = compute, size, most
        self.cache_clear()

    def cache_clear(self) -> None:
        """Forget all results."""
        self._results: dict[Any, Value] = {}
        self._total = 0

    def __call__(self, *arguments: Any) -> Value:
        """Call the function, unless its result is known."""
        if (result := self._results.get(arguments)) is None:
            size = self._size(result := self._compute(*arguments))
            if self._total + size > self._most and len(self._results) >= _ALWAYS_KEPT:
                self.cache_clear()
            self._results[arguments], self._total = result, self._total + size
        return result


class cached_property(Generic[Value]):
    """Does as that of `functools`, without the lock that it has before Python 3.12.

    If another thread held that lock during a fork, the child would wait for it for ever.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: Any, kind: type | None = None) -> Value:
        if owner is None:
            return self  # type: ignore[return-value]
        return vars(owner).setdefault(self._compute.__name__, self._compute(owner))  # type: ignore[no-any-return]
