"""`vmap`: a batch of calls as one call on arrays with one more axis, where that is possible."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from numbapool._arrays.reading import ARRAYS, ELEMENT
from numbapool._geometry.layout import OrderedShape
from numbapool._ops import unpool as _unpooling
from numbapool._ops.outline import (
    INVERSES,
    Arguments,
    blocking_of,
    from_the_end,
    lead_of,
    window_of,
)
from numbapool.torch._tensors import examples, ordered

Run: TypeAlias = Callable[[Arguments], Any]


def _one_by_one(run: Run, given: Arguments, batched: Arguments, count: int) -> Any:
    results = [
        run(given | {key: tensor[item] for key, tensor in batched.items()}) for item in range(count)
    ]
    if isinstance(results[0], torch.Tensor):
        return torch.stack(results)
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True))


def _rearranged(name: str, run: Run, given: Arguments, items: torch.Tensor) -> Any:
    """Make the items the faster part of the array's own batch, where blocks leave them together."""
    count, lead, layout = items.shape[0], lead_of(name), given.get("layout")
    blocking_of(name, examples(items.shape[1:]), given)
    batch = layout.upper().find("N") if layout else 0
    if batch < 0:
        return run(given | {lead: items, "layout": f"N{layout}"})
    result = run(given | {lead: items.movedim(0, batch + 1).flatten(batch, batch + 1)})
    return result.unflatten(batch, (result.shape[batch] // count, count)).movedim(batch + 1, 0)


def _pooled(name: str, run: Run, given: Arguments, batched: Arguments, count: int) -> Any:
    """Put the items along a new first axis, which is not pooled."""
    wider = dict(given)
    for key, value in given.items():
        if key in ARRAYS and key not in ELEMENT and isinstance(value, torch.Tensor):
            wider[key] = batched[key] if key in batched else value.expand(count, *value.shape)
        elif isinstance(value, OrderedShape):
            wider[key] = ordered((count, *value), (0, *(axis + 1 for axis in value.order)))
        elif key in ("x", "shape"):
            wider[key] = (count, *value)
    if "unpool" in name:
        shape = examples(wider["indices"].shape[1:])
        axes = _unpooling.axes_of("shape", shape, shape, given.get("axes"), given.get("layout"))
    else:
        shape = examples(getattr(wider["x"], "shape", wider["x"])[1:])
        axes = window_of(name, shape, given).named
    return run(wider | from_the_end(axes, len(shape)))


def over_items(name: str, run: Run, given: Arguments, batched: Arguments, count: int) -> Any:
    """Return the results of `count` items along axis 0, where the `batched` tensors have them."""
    singly = name.endswith("_backward_weights") or any(key in batched for key in ELEMENT)
    if (singly or name in INVERSES) and count == 0:  # Only an item can show the results' shapes.
        one = {key: torch.cat([no, no.new_ones(1, *no.shape[1:])]) for key, no in batched.items()}
        result = over_items(name, run, given, one, 1)
        return tuple(part[:0] for part in result) if isinstance(result, tuple) else result[:0]
    if singly:
        return _one_by_one(run, given, batched, count)
    if name in INVERSES:
        return _rearranged(name, run, given, batched[lead_of(name)])
    return _pooled(name, run, given, batched, count)
