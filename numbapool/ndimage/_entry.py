"""Where a call enters. On a small array, translating it would take longer than its kernels do.

So a call that is nothing but calls of numbapool, and arrays `computed` from theirs, is replayed as
a whole.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from numbapool._arrays.libraries import NUMPY, PYTORCH, plain_library
from numbapool._arrays.torch_internals import is_traced
from numbapool._engine.keys import Comparison, remember
from numbapool._engine.postponing import most_passes
from numbapool._engine.replay import recorded, scripts
from numbapool.ndimage._handover import or_scipy

Declared = TypeVar("Declared", bound=Callable[..., Any])

#: The arrays that their own library may read or write, where no script would see it.
_UNSEEN = frozenset({"output", "mask", "distances", "indices"})


class _NoScript(NamedTuple):
    """Stands for a call that has none. Its parts then have their own."""

    #: How often it has come, or 0 once a recording has failed.
    calls: int

    def play(self, arrays: list[Any], addresses: list[int]) -> None:
        return None


def stand_in(function: Declared) -> Declared:
    """Make a public function of a translation."""
    name, parameters = function.__name__, tuple(inspect.signature(function).parameters)

    @functools.lru_cache(maxsize=256)
    def comparison_of(keywords: tuple[str, ...], *kinds: type) -> Comparison | None:
        names = parameters[: len(kinds) - len(keywords)] + keywords
        libraries = dict(zip(names, map(plain_library, kinds), strict=False))
        # PyTorch may have to see each part.
        if not libraries.get("input") or PYTORCH in libraries.values():
            return None
        in_memory = {"input"} if libraries.get("weights") in (None, NUMPY) else {"input", "weights"}
        comparison = Comparison(names, kinds, in_memory)
        unseen = any(map(libraries.get, _UNSEEN))
        return comparison if comparison.possible and not unseen else None

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            from numbapool.ndimage import _compiling  # Dynamo imports only by a statement.

            return _compiling.call(name, dict(zip(parameters, args, strict=False), **kwargs))
        values, arrays, addresses = [*args, *kwargs.values()], [None], [0]
        comparison = comparison_of(tuple(kwargs), *map(type, values))
        key = comparison and comparison.key(values, arrays, addresses, None)
        if (script := scripts.get(key)) and (result := script.play(arrays, addresses)) is not None:
            return result
        earlier = script.calls if type(script) is _NoScript else 0
        # Given the input twice, a script would go on taking it for the other argument.
        twice = key and sum(one is arrays[1] for one in (*args, *kwargs.values())) > 1
        if not key or twice or (script and not earlier):
            return or_scipy(function, args, kwargs)
        run = functools.partial(or_scipy, function, args, kwargs)
        # Weights may differ in each call, and the first few may do without their own kernels.
        if earlier < max(most_passes(), 1):
            remember(scripts, key, _NoScript(earlier + 1))
            return run()
        result, made = recorded(run, arrays)
        remember(scripts, key, made or _NoScript(0))
        return result

    # Profilers and torch.compile tell functions apart by their code objects.
    call.__code__ = call.__code__.replace(co_name=name)
    return cast(Declared, functools.update_wrapper(call, function))
