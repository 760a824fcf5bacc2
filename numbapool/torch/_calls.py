"""A public call that PyTorch must see: its arrays become tensors, for autograd or an operator."""

from __future__ import annotations

from typing import Any

import torch

from numbapool._arrays.reading import ARRAYS, read_array
from numbapool._engine.call import host_values
from numbapool._entry import DIRECT
from numbapool._ops.outline import Arguments, bound, lead_of
from numbapool.torch import _autograd, _operators
from numbapool.torch._tensors import needs_gradient


def _as_tensor(value: Any, name: str) -> torch.Tensor:
    """Return a tensor for an array of another library, such as a footprint from `disk`."""
    operand = read_array(value, name)
    if operand.device is not None:
        return torch.as_tensor(value, device=f"cuda:{operand.device}")
    tensor = torch.from_numpy(host_values(operand).copy())
    return tensor.view(getattr(torch, operand.dtype.name))


def _is_other_array(key: str, value: Any) -> bool:
    is_shape = key == "x" and isinstance(value, tuple)
    return not (value is None or is_shape or isinstance(value, torch.Tensor))


def _check(given: Arguments, lead: str, wanting: list[str], out: Any) -> None:
    """Refuse a call that would drop the gradient of one of the tensors that are `wanting` one."""
    if out is not None and (wanting or needs_gradient(out)):
        raise TypeError(
            f"out cannot be used when {[*wanting, 'out'][0]} requires a gradient; "
            "leave it out, or call under torch.no_grad()"
        )
    for key in wanting:
        if key not in ARRAYS:
            raise TypeError(f"{key} requires a gradient, but has none; pass a number")
    if wanting and not isinstance(given[lead], torch.Tensor):
        raise TypeError(
            f"{lead} must be a tensor, not {type(given[lead]).__name__}, "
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


def call(name: str, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    """Do what the public function `name` does."""
    given, lead = bound(name, args, kwargs), lead_of(name)
    out = given.pop("out", None)
    wanting = [key for key, value in given.items() if needs_gradient(value)]
    _check(given, lead, wanting, out)
    if not (isinstance(given[lead], torch.Tensor) and isinstance(out, torch.Tensor | None)):
        # The result is no tensor, so PyTorch has no part in it.
        return DIRECT[name](*args, **kwargs)
    for key in ARRAYS:
        if _is_other_array(key, given.get(key)):
            given[key] = _as_tensor(given[key], key)
    # A TorchScript trace can hold an operator, but not a Python function.
    if wanting and not torch._C._is_tracing():
        return _autograd.record(name, given)
    result = _operators.run(name, given)
    if out is None:
        return result
    return (_write(out, result[0]), *result[1:]) if type(result) is tuple else _write(out, result)
