"""Records a call for autograd. Both of its passes are calls of public functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import numbapool
from numbapool._arrays.libraries import tangent_error
from numbapool._arrays.reading import ARRAYS
from numbapool._base import checks
from numbapool._entry import uncompiled
from numbapool._geometry.parsing import remembered
from numbapool._geometry.stencil import MODES
from numbapool._ops.outline import COMPOUNDS, Arguments, box_of, labels_asked, smallest_labels
from numbapool._ops.passes import result_dtype
from numbapool.torch import _derivatives
from numbapool.torch._tensors import is_concrete, lengths, needs_gradient, shape_and_order


@dataclass(frozen=True)
class _Request:
    """A call without its tensors, which autograd must be given one by one."""

    name: str
    arrays: tuple[str, ...]
    options: Arguments
    #: The kind of labels that come last among the results, if any do. They are the smallest.
    labels: str | None
    #: Whether the caller asked for none.
    hides_labels: bool
    #: The array of which the gradients need only the shape, if there is one.
    unsaved: str | None


def _copied(value: Any) -> Any:
    """Copy an argument that the caller could change before the backward pass."""
    if isinstance(value, list):
        return [_copied(entry) for entry in value]
    if type(value) is tuple:
        return tuple(map(_copied, value))
    if isinstance(value, torch.Tensor):
        return value.clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _request(name: str, arrays: tuple[str, ...], options: Arguments) -> _Request:
    """Describe a call, unless its result could not carry a gradient."""
    if checks.choice(options.get("mode", "ignore"), "mode", MODES) != "ignore":
        raise ValueError(
            f"mode must be 'ignore' for a gradient, not {options['mode']!r}; pad x with "
            "torch.nn.functional.pad first, or call under torch.no_grad()"
        )
    dtype = result_dtype(options.get("dtype"))
    if dtype and dtype.kind != "f" and "grad" not in arrays:
        raise ValueError(
            f"a result of dtype {dtype} cannot carry the gradient that x requires; "
            "give a floating dtype, or pass x.detach()"
        )
    options, asked = {key: _copied(value) for key, value in options.items()}, labels_asked(options)
    labels = asked[-1] if asked else smallest_labels(name)
    if labels:
        options[f"return_{labels}"] = True
    unsaved = _derivatives.unsaved(name, options)
    return _Request(name, arrays, options, labels, bool(labels and not asked), unsaved)


def _backward(ctx: Any, grad: torch.Tensor) -> list[torch.Tensor | None]:
    request = ctx.request
    known = request.options | ctx.shapes | dict(zip(ctx.kept, ctx.saved_tensors, strict=True))

    def gradient(key: str, dtype: torch.dtype) -> Any:
        # A float32 input must not get a gradient that overflowed in the halves of its result.
        wide = grad if dtype is grad.dtype else grad.to(torch.promote_types(grad.dtype, dtype))
        return _derivatives.gradient(request.name, key, wide, known)

    inputs = zip(request.arrays, ctx.dtypes, ctx.needs_input_grad[1:], strict=True)
    return [gradient(key, dtype) if wanted else None for key, dtype, wanted in inputs]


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
        ctx.request, ctx.dtypes, ctx.shapes = request, [tensor.dtype for tensor in tensors], {}
        if request.unsaved:
            ctx.shapes[request.unsaved] = shape_and_order(arrays.pop(request.unsaved))
        if request.labels:
            arrays[request.labels] = output[-1]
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


def _apply(request: _Request, *tensors: torch.Tensor) -> Any:
    if torch._C._are_functorch_transforms_active():
        return Numbapool.apply(request, *tensors)  # type: ignore[no-untyped-call]
    # That would first look for defaults of the arguments, which takes as long as a small kernel.
    live = map(torch._C._functorch.unwrap_if_dead, tensors)
    return super(torch.autograd.Function, Numbapool).apply(request, *live)  # type: ignore[no-untyped-call]


def _compound(name: str, given: Arguments) -> Any:
    """Do in recorded steps what the function of this name does."""
    x, weights = given["x"], given.get("weights")
    if name == "morphological_gradient":
        return numbapool.dilate(**given) - numbapool.erode(**given)
    opens = name in ("opening", "white_tophat")
    first = numbapool.erode if opens else numbapool.dilate
    second = numbapool.dilate if opens else numbapool.erode
    mirrored: Arguments = given | {"x": first(**given), "padding": "same"}
    if (footprint := given.get("footprint")) is not None:
        mirrored["footprint"] = footprint.flip(tuple(range(footprint.ndim)))
    if weights is not None:
        box = box_of(name, lengths(x.shape), given)
        pooled = [box.weight_axes.index(axis) for axis in box.window.pooled]
        mirrored["weights"] = weights.flip(pooled)
    y = second(**mirrored)
    if not name.endswith("tophat"):
        return y
    return x.to(y.dtype) - y if opens else y - x.to(y.dtype)


def record(name: str, given: Arguments) -> Any:
    """Do what a public function does, so that its result carries a gradient."""
    if name in COMPOUNDS:
        return _compound(name, given)
    options = dict(given)
    arrays = {key: options.pop(key) for key in ARRAYS if isinstance(given.get(key), torch.Tensor)}
    lead = next(iter(arrays.values()))
    if "footprint" in arrays and needs_gradient(arrays["footprint"]):
        raise TypeError("footprint requires a gradient, but has none; to learn one, give weights")
    if "weights" in arrays and arrays["weights"].is_cpu and needs_gradient(arrays["weights"]):
        # Their gradient is computed where x is, and autograd must bring it back.
        arrays["weights"] = arrays["weights"].to(lead.device)
    call = name, tuple(arrays), options
    request = remembered(_request, *call) if is_concrete(lead) else _request(*call)
    result = _apply(request, *arrays.values())
    return result[0] if request.hides_labels else result
