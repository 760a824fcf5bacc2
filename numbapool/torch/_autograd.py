"""Records a call for autograd. Both of its passes are calls of public functions."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import torch

import numbapool
from numbapool import _checks
from numbapool._arrays import tangent_error
from numbapool._handoff import uncompiled
from numbapool._outline import ARRAYS, COMPOUNDS, Arguments, box_of, lead_of, parameters, taken_by
from numbapool._passes import result_element
from numbapool._stencil import MODES
from numbapool.torch import _derivatives
from numbapool.torch._tensors import lengths, needs_gradient, order_of, ordered

_LABELS = ("indices", "offsets")


@dataclass
class _Request:
    """A call, without the tensors, which autograd must be given one by one."""

    name: str
    arrays: tuple[str, ...]
    options: Arguments


def _labels_asked(given: Arguments) -> list[str]:
    flags = {kind: f"return_{kind}" for kind in _LABELS}
    return [kind for kind, flag in flags.items() if _checks.flag(given.get(flag, False), flag)]


def _backward(ctx: Any, grad: torch.Tensor) -> list[torch.Tensor | None]:
    request = ctx.request
    known = request.options | ctx.shapes | dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
    return [
        # A float32 input must not get a gradient that overflowed in the halves of its result.
        _derivatives.gradient(
            request.name, key, grad.to(torch.promote_types(grad.dtype, dtype)), known
        )
        if wanted
        else None
        for key, dtype, wanted in zip(
            request.arrays, ctx.dtypes, ctx.needs_input_grad[1:], strict=True
        )
    ]


class Numbapool(torch.autograd.Function):
    """Any differentiable call. It keeps only those tensors that its gradient needs."""

    generate_vmap_rule = True

    @staticmethod
    def forward(request: _Request, *tensors: torch.Tensor) -> Any:
        arrays = dict(zip(request.arrays, tensors, strict=True))
        return getattr(numbapool, request.name)(**arrays, **request.options)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        request, *tensors = inputs
        arrays = dict(zip(request.arrays, tensors, strict=True))
        ctx.request, ctx.dtypes = request, [tensor.dtype for tensor in tensors]
        ctx.shapes = {
            key: ordered(arrays.pop(key).shape, order_of(tensor))
            for key, tensor in zip(request.arrays, tensors, strict=True)
            if not _derivatives.needs_values(request.name, key, request.options)
        }
        if isinstance(output, tuple):
            # The last are the smallest: offsets come after indices.
            arrays[_labels_asked(request.options)[-1]] = output[-1]
            ctx.mark_non_differentiable(*output[1:])
        ctx.kept = tuple(arrays)
        ctx.save_for_backward(*arrays.values())
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None, *_: Any) -> Any:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, *uncompiled(_backward)(ctx, grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise tangent_error("an input")


# `apply` asks for this at every call, and working it out takes as long as a small kernel.
Numbapool.forward.__signature__ = inspect.signature(Numbapool.forward)  # type: ignore[attr-defined]


def _check(name: str, given: Arguments) -> None:
    """Refuse a call whose result would carry no gradient for a tensor that requires one."""
    for key, value in given.items():
        if (key == "footprint" or key not in ARRAYS) and needs_gradient(value):
            way = "to learn an element, give weights" if key == "footprint" else "pass a number"
            raise TypeError(f"{key} requires a gradient, but {name} has none for it; {way}")
    if _checks.choice(given.get("mode", "ignore"), "mode", MODES) != "ignore":
        raise ValueError(
            f"{name} has a gradient only with mode='ignore', not {given['mode']!r}; pad x with "
            "torch.nn.functional.pad first, or call under torch.no_grad()"
        )
    dtype = result_element(given.get("dtype"))
    if dtype and dtype.kind != "f" and "grad" not in given:
        raise ValueError(
            f"a result of dtype {dtype} cannot carry the gradient that x requires; "
            "give a floating dtype, or pass x.detach()"
        )


def _compound(name: str, given: Arguments) -> Any:
    """Do in recorded steps what the function of this name does."""
    x, weights = given["x"], given.get("weights")
    if name == "morphological_gradient":
        return numbapool.dilate(**given) - numbapool.erode(**given)
    box = box_of(name, lengths(x.shape), given)
    mirrored: Arguments = given | {"padding": "same"}
    if (footprint := given.get("footprint")) is not None:
        mirrored["footprint"] = footprint.flip(tuple(range(footprint.ndim)))
    if weights is not None:
        mirrored["weights"] = weights.flip(
            [box.weight_axes.index(axis) for axis in box.window.pooled]
        )
    if name in ("opening", "white_tophat"):
        mirrored["x"] = numbapool.erode(**given)
        y = numbapool.dilate(**mirrored)
        return y if name == "opening" else x.to(y.dtype) - y
    mirrored["x"] = numbapool.dilate(**given)
    y = numbapool.erode(**mirrored)
    return y if name == "closing" else y - x.to(y.dtype)


def record(name: str, given: Arguments) -> Any:
    """Do what a public function does, so that its result carries a gradient."""
    _check(name, given)
    weights: Any = given.get("weights")
    if needs_gradient(weights) and weights.is_cpu:
        # Their gradient is computed where x is, and autograd must bring it back.
        given = given | {"weights": weights.to(given[lead_of(name)].device)}
    if name in COMPOUNDS:
        return _compound(name, given)
    hidden = {}
    if not _labels_asked(given):
        smallest = "return_offsets" if "return_offsets" in parameters(name) else "return_indices"
        hidden = taken_by(name, {smallest: True})
    arrays = {
        key: value
        for key, value in given.items()
        if key in ARRAYS and isinstance(value, torch.Tensor)
    }
    options = {key: value for key, value in given.items() if key not in arrays} | hidden
    request = _Request(name, tuple(arrays), options)
    result = Numbapool.apply(request, *arrays.values())  # type: ignore[no-untyped-call]
    return result[0] if hidden else result
