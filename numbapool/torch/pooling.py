"""PyTorch's pooling modules, on numbapool's kernels.

Pickled models name these classes, so they must stay here.
"""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, TypeVar

import torch
from torch import nn

from numbapool._base.checks import is_sequence
from numbapool.adaptive import adaptive_avg_pool, adaptive_max_pool
from numbapool.pooling import avg_pool, max_pool

__all__ = ["replace_pooling"]

Model = TypeVar("Model", bound=nn.Module)

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_REPLACEMENTS: dict[type, Any] = {}


def _per_axis(value: Any) -> Any:
    """Translate PyTorch's short forms: one entry serves all axes, and none is the default."""
    if isinstance(value, tuple | list) and len(value) < 2:
        return value[0] if value else None
    return value


class _Pool:
    """What the modules share. It comes before PyTorch's own class among the bases of each."""

    _axes: ClassVar[tuple[int, ...]]
    _keeps_channels_last: ClassVar[bool]

    def __init_subclass__(cls, rank: int = 0, channels_last: bool = True) -> None:
        """`channels_last` says whether PyTorch's own result is that, if its input is."""
        if rank:
            cls._axes, cls._keeps_channels_last = tuple(range(-rank, 0)), channels_last
            _REPLACEMENTS[cls.__bases__[1]] = cls

    def _pool(self, x: torch.Tensor) -> Any:
        raise NotImplementedError

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError("a replaced module cannot be scripted; trace it, or do not replace it")

    def _takes(self, x: Any) -> bool:
        """Tell whether numbapool has PyTorch's meaning for an input."""
        return (
            type(x) in (torch.Tensor, nn.Parameter)
            and x.dtype in _FLOATS
            and (x.is_cpu or (x.is_cuda and not torch.version.hip))
            and x.layout == torch.strided
            and not x.is_nested
            and x.ndim - len(self._axes) in (1, 2)
            and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        )

    def _autocasts_to_float32(self) -> bool:
        """Tell whether PyTorch's autocast does that on the CPU. On a GPU it never does."""
        return len(self._axes) == 3

    def _laid_out(self, y: torch.Tensor) -> torch.Tensor:
        """Give a result PyTorch's memory format, on which a later `view` may depend."""
        if y.is_contiguous():
            return y
        batched = y.ndim == len(self._axes) + 2
        if self._keeps_channels_last and batched and y.movedim(1, -1).is_contiguous():
            return y
        return y.contiguous()

    def forward(self, input: torch.Tensor) -> Any:
        if not self._takes(input):
            return super().forward(input)  # type: ignore[misc]
        if input.is_cpu and torch.is_autocast_enabled("cpu") and self._autocasts_to_float32():
            input = input.to(torch.promote_types(input.dtype, torch.float32))
        result = self._pool(input)
        if isinstance(result, tuple):
            return self._laid_out(result[0]), self._laid_out(result[1])
        return self._laid_out(result)


class _MaxPool(_Pool):
    def _autocasts_to_float32(self: Any) -> bool:
        return super()._autocasts_to_float32() and not self.return_indices

    def _pool(self: Any, x: torch.Tensor) -> Any:
        sizes = map(_per_axis, (self.kernel_size, self.stride, self.padding, self.dilation))
        return max_pool(
            x, *sizes, axes=self._axes, ceil_mode=self.ceil_mode, return_indices=self.return_indices
        )


class _AvgPool(_Pool):
    def _pool(self: Any, x: torch.Tensor) -> Any:
        return avg_pool(
            x,
            _per_axis(self.kernel_size),
            _per_axis(self.stride),
            _per_axis(self.padding),
            axes=self._axes,
            ceil_mode=self.ceil_mode,
            count_include_pad=self.count_include_pad,
            divisor=getattr(self, "divisor_override", None),
        )


class _AdaptivePool(_Pool):
    def _takes(self: Any, x: Any) -> bool:
        sizes = self.output_size
        listed = sizes if is_sequence(sizes) else [sizes]
        return super()._takes(x) and 0 not in listed


class _AdaptiveMaxPool(_AdaptivePool):
    def _pool(self: Any, x: torch.Tensor) -> Any:
        return adaptive_max_pool(
            x, self.output_size, axes=self._axes, return_indices=self.return_indices
        )


class _AdaptiveAvgPool(_AdaptivePool):
    def _pool(self: Any, x: torch.Tensor) -> Any:
        return adaptive_avg_pool(x, self.output_size, axes=self._axes)


class MaxPool1d(_MaxPool, nn.MaxPool1d, rank=1, channels_last=False):
    """`torch.nn.MaxPool1d`, after `replace_pooling`."""


class MaxPool2d(_MaxPool, nn.MaxPool2d, rank=2):
    """`torch.nn.MaxPool2d`, after `replace_pooling`."""


class MaxPool3d(_MaxPool, nn.MaxPool3d, rank=3):
    """`torch.nn.MaxPool3d`, after `replace_pooling`."""


class AvgPool1d(_AvgPool, nn.AvgPool1d, rank=1):
    """`torch.nn.AvgPool1d`, after `replace_pooling`."""


class AvgPool2d(_AvgPool, nn.AvgPool2d, rank=2):
    """`torch.nn.AvgPool2d`, after `replace_pooling`."""


class AvgPool3d(_AvgPool, nn.AvgPool3d, rank=3, channels_last=False):
    """`torch.nn.AvgPool3d`, after `replace_pooling`."""


class AdaptiveMaxPool1d(_AdaptiveMaxPool, nn.AdaptiveMaxPool1d, rank=1):
    """`torch.nn.AdaptiveMaxPool1d`, after `replace_pooling`."""


class AdaptiveMaxPool2d(_AdaptiveMaxPool, nn.AdaptiveMaxPool2d, rank=2):
    """`torch.nn.AdaptiveMaxPool2d`, after `replace_pooling`."""


class AdaptiveMaxPool3d(_AdaptiveMaxPool, nn.AdaptiveMaxPool3d, rank=3, channels_last=False):
    """`torch.nn.AdaptiveMaxPool3d`, after `replace_pooling`."""


class AdaptiveAvgPool1d(_AdaptiveAvgPool, nn.AdaptiveAvgPool1d, rank=1):
    """`torch.nn.AdaptiveAvgPool1d`, after `replace_pooling`."""


class AdaptiveAvgPool2d(_AdaptiveAvgPool, nn.AdaptiveAvgPool2d, rank=2):
    """`torch.nn.AdaptiveAvgPool2d`, after `replace_pooling`."""


class AdaptiveAvgPool3d(_AdaptiveAvgPool, nn.AdaptiveAvgPool3d, rank=3, channels_last=False):
    """`torch.nn.AdaptiveAvgPool3d`, after `replace_pooling`."""


def replace_pooling(model: Model) -> Model:
    """Make the max, average and adaptive pooling modules of a model run on numbapool.

    Each module keeps its attributes and hooks and is still an instance of PyTorch's
    class, and the ``state_dict`` stays as it was. Subclasses of those classes are
    left alone, and so are calls of `torch.nn.functional`.

    The results are PyTorch's, with sums equal within rounding, but for which of several
    NaNs wins a window, and for windows that hold only padding. A replaced module
    refuses forward-mode gradients and `torch.jit.script`.

    Parameters
    ----------
    model
        A `torch.nn.Module` that holds no TorchScript. It is changed in place.

    Returns
    -------
    torch.nn.Module
        `model` itself.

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
