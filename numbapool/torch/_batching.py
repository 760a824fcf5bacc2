"""`vmap`: a batch of calls as one call on arrays with one more axis, where that is possible."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from numbapool._arrays.operand import Spec
from numbapool._ops.function import Function
from numbapool._ops.record import Arguments, Restacked
from numbapool.torch._requests import Request, with_operators
from numbapool.torch._tensors import examples, spec_of

#: Makes a call, given its arrays and any changes to its other arguments.
Run: TypeAlias = Callable[..., Any]


def _one_by_one(run: Run, arrays: Arguments, batched: Arguments, count: int) -> Any:
    results = [
        run(arrays | {key: tensor[item] for key, tensor in batched.items()})
        for item in range(count)
    ]
    if isinstance(results[0], torch.Tensor):
        return torch.stack(results)
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True))


def _restacked(run: Run, lead: str, items: torch.Tensor, layout: str | None) -> Any:
    """Make the items the faster part of the array's own batch, where blocks leave them together."""
    count, batch = items.shape[0], layout.upper().find("N") if layout else 0
    if batch < 0:
        return run({lead: items}, layout=f"N{layout}")
    result = run({lead: items.movedim(0, batch + 1).flatten(batch, batch + 1)})
    return result.unflatten(batch, (result.shape[batch] // count, count)).movedim(batch + 1, 0)


def _widened(array: torch.Tensor | Spec, count: int) -> Any:
    """Repeat an array that is the same for all items along a new first axis."""
    if isinstance(array, torch.Tensor):
        return array.expand(count, *array.shape)
    order = array.order and (0, *(axis + 1 for axis in array.order))
    return Spec((count, *array.shape), order=order)


def over_items(function: Function, given: Arguments, dims: Mapping[str, int], count: int) -> Any:
    """Return the results of `count` items along axis 0. `dims` says where tensors have them."""
    op, (arrays, options, _) = function.op, function.split(given)
    batched = {name: arrays[name].movedim(dim, 0) for name, dim in dims.items()}
    specs = {
        name: spec_of(array, name, ordered=False) for name, array in (arrays | batched).items()
    }
    for name, spec in specs.items():
        specs[name] = spec._replace(shape=examples(spec.shape[name in batched :]))
    parsed = function.parse(specs, options)

    def run(arrays: Arguments, **changes: Any) -> Any:
        return with_operators(Request(function, parsed, options | changes), arrays)

    reach = op.reach(parsed) if callable(op.reach) else op.reach
    singly = reach == "array" or any(op.arrays[name].shared for name in batched)
    if (singly or isinstance(reach, Restacked)) and count == 0:
        # Only an item can show the results' shapes.
        one = {key: torch.cat([no, no.new_ones(1, *no.shape[1:])]) for key, no in batched.items()}
        result = over_items(function, given | one, dict.fromkeys(one, 0), 1)
        return tuple(part[:0] for part in result) if isinstance(result, tuple) else result[:0]
    if singly:
        return _one_by_one(run, arrays, batched, count)
    if isinstance(reach, Restacked):
        return _restacked(run, op.lead, batched[op.lead], options.get("layout"))
    window = parsed.window  # Counted from the end, the pooled axes stay the same.
    for name, array in arrays.items():
        role = op.arrays[name]
        if name not in batched:
            batched[name] = array if role.shared or role.broadcasts else _widened(array, count)
        elif role.broadcasts:
            more = [None] * (len(window.shape) + 1 - array.ndim)
            batched[name] = batched[name][(slice(None), *more)]
    return run(batched, axes=[axis - len(window.shape) for axis in window.named], layout=None)
