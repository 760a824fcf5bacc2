"""Dilation and erosion as layers, whose structuring elements are learned."""

from __future__ import annotations

from typing import Any

import torch

from numbapool._base import checks
from numbapool._geometry.parsing import LIMIT, sizes_of, sliding_window
from numbapool._typing import Padding, PerAxis
from numbapool.morphology import dilate, erode


class _Morphology2d(torch.nn.Module):
    def __init__(
        self,
        channels: int,
        size: PerAxis,
        stride: PerAxis | None = 1,
        padding: Padding = "same_lower",
        dilation: PerAxis = 1,
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.channels = checks.integer(channels, "channels", 1)
        self.size = tuple(sizes_of(size, "size", 2))
        # On the largest image, only a bad argument fails.
        window = sliding_window(
            (LIMIT, LIMIT), self.size, stride, padding, dilation, None, None, False, "size"
        )
        # As plain numbers, which is what torch.compile can hold constant.
        self.stride = tuple(span.stride for span in window.spans)
        self.dilation = tuple(sizes_of(dilation, "dilation", 2))
        pairs = tuple((span.before, span.after) for span in window.spans)
        self.padding: Padding = padding if isinstance(padding, str) else pairs
        self.weight = torch.nn.Parameter(
            torch.zeros(self.channels, *self.size, device=device, dtype=dtype)
        )

    def reset_parameters(self) -> None:
        """Make the element flat again."""
        torch.nn.init.zeros_(self.weight)

    def extra_repr(self) -> str:
        return (
            f"{self.channels}, size={self.size}, stride={self.stride}, "
            f"padding={self.padding!r}, dilation={self.dilation}"
        )

    def _morph(self, function: Any, x: torch.Tensor) -> torch.Tensor:
        # Under torch.fx, x is a proxy and has no shape to check.
        if torch.is_tensor(x) and (x.ndim not in (3, 4) or x.shape[-3] != self.channels):
            raise ValueError(
                f"x must have the shape (N, {self.channels}, H, W) or ({self.channels}, H, W), "
                f"not {tuple(x.shape)}"
            )
        return function(  # type: ignore[no-any-return]
            x,
            weights=self.weight,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            axes=(-2, -1),
        )


class Dilation2d(_Morphology2d):
    """A layer that applies `numbapool.dilate`, with a learned element for each channel.

    It takes ``(N, C, H, W)`` or ``(C, H, W)``, and by default returns the same shape.

    Parameters
    ----------
    channels
        ``C``.
    size
        The element's height and width, or one number for both.
    stride, padding, dilation
        As for `numbapool.dilate`.
    device, dtype
        Those of `weight`.

    Attributes
    ----------
    weight
        The elements, of shape ``(channels, height, width)``. They start as zeros,
        which makes the layer a maximum filter.

    See Also
    --------
    Erosion2d

    Examples
    --------
    >>> import torch
    >>> layer = Dilation2d(1, size=(1, 3))
    >>> y = layer(torch.tensor([[[5.0, 0.0, 3.0]]]))
    >>> y.detach()
    tensor([[[5., 5., 3.]]])

    Each weight's gradient counts the windows that were won at its cell:

    >>> y.sum().backward()
    >>> layer.weight.grad
    tensor([[[1., 2., 0.]]])
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return ``max(x[i + k] + weight[k])``."""
        return self._morph(dilate, x)


class Erosion2d(_Morphology2d):
    """A layer that applies `numbapool.erode`, with a learned element for each channel.

    Its `weight` starts as zeros, which makes it a minimum filter.

    Parameters
    ----------
    channels, size, stride, padding, dilation, device, dtype
        As for `Dilation2d`, whose shapes it has too.

    Examples
    --------
    >>> import torch
    >>> layer = Erosion2d(1, size=(1, 3))
    >>> layer(torch.tensor([[[5.0, 4.0, 1.0, 3.0]]])).detach()
    tensor([[[4., 1., 1., 1.]]])
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return ``min(x[i + k] - weight[k])``."""
        return self._morph(erode, x)
