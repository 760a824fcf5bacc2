"""A public call that PyTorch must see: its arrays become tensors, for autograd or an operator."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from numbapool._arrays import torch_internals
from numbapool._arrays.masks import mask_error
from numbapool._arrays.operand import Spec
from numbapool._engine.keys import Likeness
from numbapool._engine.workspace import host_values
from numbapool._ops.function import Function
from numbapool._ops.record import Arguments, Role
from numbapool.torch._autograd import make_visibly
from numbapool.torch._requests import request_for
from numbapool.torch._tensors import needs_gradient


def _as_tensor(value: Any, name: str, role: Role) -> torch.Tensor | Spec:
    """Return a tensor for an array of another library, such as a footprint from `disk`."""
    if role.takes_shape and isinstance(value, tuple | list) and torch.SymInt in map(type, value):
        return Spec(tuple(value))
    operand = role.read(value, name)
    if isinstance(operand, Spec):
        return operand
    if operand.mask:
        raise mask_error(name)
    if operand.device is not None:
        return torch.as_tensor(value, device=f"cuda:{operand.device}")
    # TorchScript cannot trace a view as another dtype.
    tensor = torch.from_numpy(np.array(operand.dtype.decode(host_values(operand))))
    return tensor.to(getattr(torch, operand.dtype.name))


def _check(arrays: Arguments, options: Arguments, lead: str, out: Any) -> None:
    """Refuse a call that would drop a gradient."""
    wanting = [name for name, value in (arrays | options).items() if needs_gradient(value)]
    if out is not None and (wanting or needs_gradient(out)):
        raise TypeError(
            f"out cannot be used when {[*wanting, 'out'][0]} requires a gradient; "
            "leave it out, or call under torch.no_grad()"
        )
    if wanting and wanting[-1] in options:
        raise TypeError(f"{wanting[-1]} requires a gradient, but has none; pass a number")
    if wanting and not isinstance(arrays[lead], torch.Tensor):
        raise TypeError(
            f"{lead} must be a tensor, not {type(arrays[lead]).__name__}, "
            f"as {wanting[0]} requires a gradient"
        )


def _write(out: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    if out.shape != result.shape:
        raise ValueError(
            f"out must have the result's shape {tuple(result.shape)}, not {tuple(out.shape)}"
        )
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise TypeError(
            f"out must have the result's dtype {result.dtype} and be on {result.device}, "
            f"not {out.dtype} on {out.device}"
        )
    return out.copy_(result)


def call(
    function: Function, args: tuple[Any, ...], kwargs: Arguments, likeness: Likeness | None = None
) -> Any:
    """Do what a public function does."""
    op, (arrays, options, out) = function.op, function.bind(args, kwargs)
    _check(arrays, options, op.lead, out)
    if not (isinstance(arrays[op.lead], torch.Tensor) and isinstance(out, torch.Tensor | None)):
        return function.call(args, kwargs)  # PyTorch has no part in such a result.
    if likeness and not all(isinstance(arrays.get(name), torch.Tensor) for name in likeness.names):
        likeness = None  # Autograd could not be given such arrays as they are.
    for name, value in arrays.items():
        role = op.arrays[name]
        if not isinstance(value, torch.Tensor):
            arrays[name] = _as_tensor(value, name, role)
        elif role.by_value and value.ndim < 2 and not torch_internals.must_see(value):
            role.read(value, name)  # It may be lengths, which only its reader can explain.
    result = make_visibly(request_for(function, arrays, options), arrays, likeness)
    if out is None:
        return result
    return (_write(out, result[0]), *result[1:]) if type(result) is tuple else _write(out, result)
