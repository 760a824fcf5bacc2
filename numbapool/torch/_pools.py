"""Makes calls of PyTorch's own pooling operators, where numbapool is the better choice."""

from __future__ import annotations

from functools import partial
from numbers import Integral
from typing import Any

import torch

from numbapool._arrays import torch_internals
from numbapool._arrays.libraries import PYTORCH
from numbapool._arrays.torch_internals import is_profiled, profiled
from numbapool._base.checks import is_sequence
from numbapool._engine.keys import Likeness, remember
from numbapool._engine.replay import recorded, scripts
from numbapool._geometry.layout import is_dense
from numbapool._ops.function import FUNCTIONS
from numbapool.torch import _choice
from numbapool.torch._autograd import make, record
from numbapool.torch._requests import Request, request_for
from numbapool.torch._tensors import PLAIN_TENSORS, examples, needs_gradient

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
#: For each of numbapool's functions, its names for PyTorch's arguments in their order, and
#: PyTorch's defaults.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "max_pool": {"window": (), "stride": (), "padding": 0, "dilation": 1, "ceil_mode": False},
    "avg_pool": {
        "window": (),
        "stride": (),
        "padding": 0,
        "ceil_mode": False,
        "count_include_pad": True,
        "divisor": None,
    },
    "adaptive_max_pool": {"output_size": ()},
    "adaptive_avg_pool": {"output_size": ()},
}
#: These give a channels-first result for any input.
_CHANNELS_FIRST = {"avg_pool3d", "adaptive_max_pool3d", "adaptive_avg_pool3d"}


class Pool:
    """One of PyTorch's operators, such as ``max_pool2d``."""

    def __init__(self, name: str, rank: int, with_indices: bool) -> None:
        self.function, self.rank, self.with_indices = FUNCTIONS[name], rank, with_indices
        #: What it is called in `torch.nn.functional`, and in `torch.ops.aten`.
        self.name = f"{name}{rank}d"
        self.operator = self.name + "_with_indices" * (with_indices and name == "max_pool")
        #: Whether autocast on the CPU makes its input float32. On a GPU it never does.
        self.autocasts = rank == 3 and self.operator == self.name

    def options(self, args: tuple[Any, ...]) -> dict[str, Any]:
        """Translate its arguments."""
        parameters = _PARAMETERS[self.function.op.name]
        options = parameters | dict(zip(parameters, args, strict=False))
        for name, value in options.items():
            # One entry serves all axes, and none is the default.
            if isinstance(value, tuple | list) and len(value) < 2 and name != "output_size":
                options[name] = value[0] if value else None
        flags = {"return_indices": True} if self.with_indices else {}
        return options | flags | {"axes": tuple(range(-self.rank, 0))}

    def laid_out(self, y: torch.Tensor) -> torch.Tensor:
        """Give a result PyTorch's memory format, on which a later `view` may depend."""
        keeps = y.ndim == self.rank + 2 and self.name not in _CHANNELS_FIRST
        keeps &= not (self.operator == "max_pool1d" and y.is_cpu and not y.requires_grad)
        shape, strides, last = examples(y.shape), examples(y.stride()), (0, *range(2, y.ndim), 1)
        return y if keeps and is_dense(shape, strides, last, 1) else y.contiguous()


#: By the name of numbapool's function, the rank, and whether indices are returned.
POOLS = {
    (name, rank, with_indices): Pool(name, rank, with_indices)
    for name in _PARAMETERS
    for rank in (1, 2, 3)
    for with_indices in sorted({False, "max" in name})
}


#: In place of the script of a call that PyTorch makes itself.
_LEFT: Any = object()


def _request(pool: Pool, x: torch.Tensor, args: tuple[Any, ...]) -> Request | None:
    """Return the call for numbapool to make, if it has PyTorch's meaning and is chosen."""
    compiled = torch_internals.is_being_compiled(x)
    entries = [one for arg in args for one in (arg if is_sequence(arg) else [arg])]
    if not (
        (compiled or type(x) in PLAIN_TENSORS)
        and all(isinstance(one, Integral | None) for one in entries)
        and x.dtype in _FLOATS
        and (x.is_cpu or (x.is_cuda and not torch.version.hip))
        and x.layout == torch.strided
        and not x.is_nested
        and x.ndim - pool.rank in (1, 2)
        and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    ):
        return None
    try:
        request = request_for(pool.function, {"x": x}, pool.options(args))
    except (TypeError, ValueError):  # PyTorch has its own error, or takes an `output_size` of 0.
        return None
    return request if _choice.prefers_numbapool(request, x, compiled) else None


def _first_call(pool: Pool, x: torch.Tensor, args: tuple[Any, ...], key: Any) -> Any:
    """Choose who makes a call. Under a `key`, leave that choice or a replay for the next one."""
    request, arrays = _request(pool, x, args), {"x": x}
    if not request:
        result, script = NotImplemented, _LEFT
    elif not key:
        return profiled(pool.function.op.name, make, request, arrays)
    elif needs_gradient(x):
        return profiled(pool.function.op.name, record, request, arrays, Likeness(key, ("x",)))
    else:
        run = partial(profiled, pool.function.op.name, make, request, arrays)
        result, script = recorded(run, [None, x])
    if key and script:
        remember(scripts, key, script)
    return result


def pooled(pool: Pool, x: torch.Tensor, args: tuple[Any, ...]) -> Any:
    """Return what an operator would, or `NotImplemented` if that should run itself."""
    if pool.autocasts and x.is_cpu and torch.is_autocast_enabled("cpu") and x.dtype in _FLOATS:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
    seen, address = PYTORCH.glance(x, False) if type(x) in PLAIN_TENSORS else (None, 0)
    key: Any = seen and (pool, seen, torch.are_deterministic_algorithms_enabled(), args)
    try:
        script, result = scripts.get(key), None
    except TypeError:  # There are lists among the arguments.
        script, result = scripts.get(key := (*key[:-1], repr(args))), None
    if script is _LEFT:
        return NotImplemented
    if script and is_profiled():
        result = profiled(pool.function.op.name, script.play, [None, x], [0, address])
    elif script:
        result = script.play([None, x], [0, address])
    if result is None:
        result = _first_call(pool, x, args, key)
    if type(result) is tuple:
        return tuple(map(pool.laid_out, result))
    return result if result is NotImplemented or result.is_contiguous() else pool.laid_out(result)
