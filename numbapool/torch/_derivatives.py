"""The gradient of each public function, the gradient functions included, for each of its arrays."""

from __future__ import annotations

from typing import Any, cast

import torch

import numbapool
from numbapool._arrays.reading import LABELS
from numbapool._ops.outline import (
    INVERSES,
    Arguments,
    box_of,
    edges_of,
    lead_of,
    smallest_labels,
    taken_by,
    window_of,
)
from numbapool.torch._tensors import lengths
from numbapool.torch._winners import winners_of

_TOTALS = ("avg_pool", "sum_pool", "adaptive_avg_pool")


def _depends_on_values(name: str, options: Arguments) -> bool:
    """Tell whether a function or its gradient is neither linear nor a choice of winners."""
    forward = name.removesuffix("_backward")
    return forward == "lp_pool" or (forward in _TOTALS and options.get("nan_policy") == "omit")


def unsaved(name: str, options: Arguments) -> str | None:
    """Name the array of a call whose shape is all that its gradients need, if there is one."""
    lead = lead_of(name)
    return None if lead == "x" and _depends_on_values(name, options) else lead


def _call(name: str, array: torch.Tensor, known: Arguments) -> Any:
    return getattr(numbapool, name)(**taken_by(name, known) | {lead_of(name): array})


def _at_winners(name: str, grad: torch.Tensor, known: Arguments) -> torch.Tensor:
    """Return each window's entry of `grad`, for a gradient function that sent it there."""
    forward, _, target = name.partition("_backward")
    x = known["x"]
    shape = lengths(x if isinstance(x, tuple) else x.shape)
    kind = next((key for key in LABELS if known.get(key) is not None), None)
    if kind:
        labels = known[kind]
    else:
        kind = cast(str, smallest_labels(forward))
        with torch.no_grad():
            labels = _call(forward, x, known | {f"return_{kind}": True})[1]
    cells, taps, found = winners_of(window_of(name, shape, known), kind, labels)
    if not target:
        return torch.where(found, grad[tuple(cells)], 0)
    box = box_of(name, shape, known)
    at = [cells[axis] if axis == box.channel_axis else taps[axis] for axis in box.weight_axes]
    return torch.where(found, (grad if forward == "dilate" else -grad)[tuple(at)], 0)


def _second(name: str, key: str, grad: torch.Tensor, known: Arguments) -> torch.Tensor | None:
    """Differentiate a gradient function, which is linear in its own `grad`."""
    forward = name.removesuffix("_backward")
    if _depends_on_values(name, known):
        which = forward if forward == "lp_pool" else f"{forward} under nan_policy='omit'"
        raise NotImplementedError(f"{which} has no second derivative in numbapool")
    if key != "grad":  # A small change in x or the weights changes no winner.
        return None
    if forward == "max_unpool":
        return _call(forward, grad, known | {"shape": tuple(known["grad"])})  # type: ignore[no-any-return]
    if forward in _TOTALS:
        return _call(forward, grad, known | {"dtype": None})  # type: ignore[no-any-return]
    return _at_winners(name, grad, known)


def gradient(name: str, key: str, grad: torch.Tensor, known: Arguments) -> Any:
    """Return the gradient for the argument `key` of a call, of which the rest is `known`."""
    if name in INVERSES:
        inverse = INVERSES[name]
        return _call(inverse, grad, known | {edges_of(inverse): known.get(edges_of(name), 0)})
    if "_backward" in name:
        return _second(name, key, grad, known)
    return _call(f"{name}_backward" + "_weights" * (key == "weights"), grad, known)
