"""PyTorch's pooling modules, on numbapool's kernels.

Pickled models name these classes, so they must stay here.
"""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, TypeVar

import torch
from torch import nn

from numbapool._arrays.torch_internals import is_compiled
from numbapool.torch._intercepting import intercepted
from numbapool.torch._pools import POOLS, Pool, pooled
from numbapool.torch._tensors import PLAIN_TENSORS

__all__ = ["replace_pooling"]

Model = TypeVar("Model", bound=nn.Module)

_REPLACEMENTS: dict[type, Any] = {}


class _Pool:
    """What the modules share. It comes before PyTorch's own class among the bases of each."""

    _function: ClassVar[str]
    #: Its operator, without indices and with them.
    _pools: ClassVar[tuple[Pool, Pool | None]]
    return_indices: Any = False

    def __init_subclass__(cls, rank: int = 0) -> None:
        if rank:
            cls._pools = POOLS[cls._function, rank, False], POOLS.get((cls._function, rank, True))
            _REPLACEMENTS[cls.__bases__[1]] = cls

    def _arguments(self: Any) -> tuple[Any, ...]:
        """List the attributes as the operator takes them."""
        raise NotImplementedError

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError("a replaced module cannot be scripted; trace it, or do not replace it")

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, backend=numbapool"  # type: ignore[misc]

    def forward(self: Any, input: torch.Tensor) -> Any:
        pool, args = self._pools[1 if self.return_indices else 0], self._arguments()
        if type(input) in PLAIN_TENSORS and not is_compiled():
            result = pooled(pool, input, args)
            return super().forward(input) if result is NotImplemented else result  # type: ignore[misc]
        if torch.compiler.is_dynamo_compiling():
            from numbapool.torch import _compiling  # It loads the compiler.

            flags = {"return_indices": True} if pool.with_indices else {}
            return _compiling.numbapool_pool(pool.name, input, *args, **flags)
        # PyTorch's function lets a subclass wrap the result, and numbapool runs beneath it.
        with intercepted():
            return super().forward(input)  # type: ignore[misc]


class _MaxPool(_Pool):
    _function = "max_pool"

    def _arguments(self: Any) -> tuple[Any, ...]:
        return self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode


class _AvgPool(_Pool):
    _function = "avg_pool"

    def _arguments(self: Any) -> tuple[Any, ...]:
        args = self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        return args if isinstance(self, nn.AvgPool1d) else (*args, self.divisor_override)


class _AdaptivePool(_Pool):
    def _arguments(self: Any) -> tuple[Any, ...]:
        return (self.output_size,)


class _AdaptiveMaxPool(_AdaptivePool):
    _function = "adaptive_max_pool"


class _AdaptiveAvgPool(_AdaptivePool):
    _function = "adaptive_avg_pool"


class MaxPool1d(_MaxPool, nn.MaxPool1d, rank=1):
    """`torch.nn.MaxPool1d`, after `replace_pooling`."""


class MaxPool2d(_MaxPool, nn.MaxPool2d, rank=2):
    """`torch.nn.MaxPool2d`, after `replace_pooling`."""


class MaxPool3d(_MaxPool, nn.MaxPool3d, rank=3):
    """`torch.nn.MaxPool3d`, after `replace_pooling`."""


class AvgPool1d(_AvgPool, nn.AvgPool1d, rank=1):
    """`torch.nn.AvgPool1d`, after `replace_pooling`."""


class AvgPool2d(_AvgPool, nn.AvgPool2d, rank=2):
    """`torch.nn.AvgPool2d`, after `replace_pooling`."""


class AvgPool3d(_AvgPool, nn.AvgPool3d, rank=3):
    """`torch.nn.AvgPool3d`, after `replace_pooling`."""


class AdaptiveMaxPool1d(_AdaptiveMaxPool, nn.AdaptiveMaxPool1d, rank=1):
    """`torch.nn.AdaptiveMaxPool1d`, after `replace_pooling`."""


class AdaptiveMaxPool2d(_AdaptiveMaxPool, nn.AdaptiveMaxPool2d, rank=2):
    """`torch.nn.AdaptiveMaxPool2d`, after `replace_pooling`."""


class AdaptiveMaxPool3d(_AdaptiveMaxPool, nn.AdaptiveMaxPool3d, rank=3):
    """`torch.nn.AdaptiveMaxPool3d`, after `replace_pooling`."""


class AdaptiveAvgPool1d(_AdaptiveAvgPool, nn.AdaptiveAvgPool1d, rank=1):
    """`torch.nn.AdaptiveAvgPool1d`, after `replace_pooling`."""


class AdaptiveAvgPool2d(_AdaptiveAvgPool, nn.AdaptiveAvgPool2d, rank=2):
    """`torch.nn.AdaptiveAvgPool2d`, after `replace_pooling`."""


class AdaptiveAvgPool3d(_AdaptiveAvgPool, nn.AdaptiveAvgPool3d, rank=3):
    """`torch.nn.AdaptiveAvgPool3d`, after `replace_pooling`."""


def replace_pooling(model: Model) -> Model:
    """Make the max, average and adaptive pooling modules of a model run on numbapool.

    Each module keeps its attributes and hooks and is still an instance of PyTorch's
    class, and the ``state_dict`` stays as it was. Subclasses of those classes are
    left alone, and so are calls of `torch.nn.functional`: `accelerated` reaches both.

    Where PyTorch's own kernel is quicker and right, as on small inputs, a module uses that.
    The results are PyTorch's, with sums equal within rounding, but for which of several
    NaNs wins a window, and for windows that hold only padding. A replaced module
    refuses `torch.jit.script`.

    Parameters
    ----------
    model
        A `torch.nn.Module` that holds no TorchScript. It is changed in place.

    Returns
    -------
    torch.nn.Module
        `model` itself.

    See Also
    --------
    accelerated

    Examples
    --------
    >>> import torch
    >>> model = replace_pooling(torch.nn.Sequential(torch.nn.MaxPool1d(2)))
    >>> model(torch.tensor([[1.0, 5.0, 2.0, 4.0]]))
    tensor([[5., 4.]])
    >>> isinstance(model[0], torch.nn.MaxPool1d)
    True
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise TypeError("model holds TorchScript, whose pooling cannot be replaced")
    for module in model.modules():
        if type(module) in _REPLACEMENTS:
            module.__class__ = _REPLACEMENTS[type(module)]
    return model
