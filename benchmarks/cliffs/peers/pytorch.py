"""Eager PyTorch: its convolutions and pools, or a reduction of unfolded windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.cliffs.peers.recipes import HUGE, Peer

_MODES = {"nearest": "replicate", "mirror": "reflect", "wrap": "circular"}


class _OnTensors(Peer):
    """A type that PyTorch lacks goes through float32, as a user's would."""

    differentiates = True
    dtypes = ("float32", "float64")

    def load(self, gpu: bool) -> None:
        self.xp, self.device = torch, "cuda" if gpu else "cpu"

    def adopt(self, tensor: Any) -> Any:
        return tensor

    def dtype_of(self, x: Any) -> str:
        return str(x.dtype).removeprefix("torch.")

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(torch, dtype))

    def _as_maps(self, function: Callable[[Any], Any], x: Any) -> Any:
        """Call a function of a batch with channels. Axes after the pooled ones are the channels."""
        before, after = x.shape[: self.draw.axes[0]], x.shape[self.draw.axes[-1] + 1 :]
        if after:
            y = function(x.reshape(-1, *self.draw.lengths, *after).movedim(-1, 1))
            return y.movedim(1, -1).reshape(*before, *y.shape[2:], *after)
        y = function(x.reshape(-1, before[-1] if before else 1, *self.draw.lengths))
        return y.reshape(*before, *y.shape[2:])

    def _padded(self, x: Any, ignored: float) -> Any:
        draw, (before, after) = self.draw, self.draw.margins
        if not before:
            return x
        if draw.mode in _MODES:
            return functional.pad(x, draw.margins * draw.rank, _MODES[draw.mode])
        if draw.mode != "reflect":
            value = ignored if draw.mode == "ignore" else 0
            return functional.pad(x, draw.margins * draw.rank, value=value)
        for axis in range(2, x.ndim):
            first, last = x.narrow(axis, 0, before), x.narrow(axis, x.shape[axis] - after, after)
            x = torch.cat([first.flip(axis), x, last.flip(axis)], axis)
        return x


class PyTorch(_OnTensors):
    """Depthwise convolutions, and pools."""

    name = "PyTorch"

    def cost(self) -> float:
        draw = self.draw
        if draw.work in ("ranks", "distances", "labels"):
            return math.inf
        terms = draw.rank * draw.window if draw.separable else draw.window**draw.rank
        if draw.work == "extremes" and not draw.separable:
            each = 32 if draw.gradient else 2  # Autograd keeps an array for every tap.
        else:  # A gradient is checked in float64, which has no fast convolution.
            each = 16 if draw.gradient or draw.dtype == "float64" else 5
        kept = draw.stride ** (1 if draw.separable else draw.rank)
        return self.passes() * (20 + each * terms / kept)

    def load(self, gpu: bool) -> None:
        super().load(gpu)
        draw = self.draw
        weights = draw.factor() if draw.separable else draw.weights()
        self.weights = torch.as_tensor(weights, device=self.device)
        self.taps = [] if draw.separable else np.argwhere(draw.footprint()).tolist()

    def _in_stages(self, x: Any, ignored: float, stage: Callable[..., Any]) -> Any:
        """Call a function of maps, a window, a stride and padding: once, or for each axis."""
        draw, (before, after) = self.draw, self.draw.margins
        pads_itself = before == after and (
            draw.mode == "ignore" or (draw.mode == "constant" and not ignored)
        )
        small = draw.element == "box" and draw.window <= max(3, draw.stride)
        apart = draw.separable and not small

        def run(x: Any) -> Any:
            x = x if pads_itself else self._padded(x, ignored)
            for axes in np.eye(draw.rank, dtype=bool) if apart else [[True] * draw.rank]:
                geometry = (draw.window, 1), (draw.stride, 1), (before * pads_itself, 0)
                x = stage(x, *([one if on else other for on in axes] for one, other in geometry))
            return x

        return self._as_maps(run, x)

    def _function(self, name: str) -> Any:
        return getattr(functional, f"{name}{self.draw.rank}d")

    def sums(self, x: Any) -> Any:
        def convolve(x: Any, window: list[int], stride: list[int], padding: list[int]) -> Any:
            channels = x.shape[1]
            weights = self.weights.to(x.dtype).reshape(window).expand(channels, 1, *window)
            return self._function("conv")(
                x, weights.contiguous(), None, stride, padding, 1, channels
            )

        box = self.draw.element == "box"
        return self._in_stages(x, 0, self._function("avg_pool") if box else convolve)

    def extreme(self, x: Any, highest: bool) -> Any:
        if not highest:
            return -self.extreme(-x, True)
        if self.draw.separable:
            return self._in_stages(x, -HUGE, self._function("max_pool"))
        return self._as_maps(self._max_of_shifts, x)

    def _max_of_shifts(self, x: Any) -> Any:
        draw, x, y = self.draw, self._padded(x, -HUGE), None
        for tap in self.taps:
            ends = [at + n - draw.window + 1 for at, n in zip(tap, x.shape[2:], strict=True)]
            shifted = x[(..., *map(slice, tap, ends, [draw.stride] * draw.rank))]
            y = shifted if y is None else torch.maximum(y, shifted)
        return y

    def areas(self, x: Any) -> Any:
        """Its pools take whole cells. Fractions come from differences of running sums."""
        draw, sizes, dtype = self.draw, self.draw.options["output_size"], x.dtype
        if not any(length % size for length, size in zip(draw.lengths, sizes, strict=True)):
            block = [length // size for length, size in zip(draw.lengths, sizes, strict=True)]
            return self._as_maps(lambda x: self._function("avg_pool")(x, block), x)
        for axis, length, size in zip(draw.axes, draw.lengths, sizes, strict=True):
            edges = torch.arange(size + 1, device=self.device) * length
            cells = (edges // size).clamp(max=length - 1)
            beyond = (cells + 1 - edges.double() / size).reshape(-1, *[1] * (x.ndim - axis - 1))
            sums = x.cumsum(axis, dtype=torch.float64).index_select(axis, cells)
            x = (sums - beyond * x.index_select(axis, cells)).diff(dim=axis) * (size / length)
        return x.to(dtype)


class Unfolded(_OnTensors):
    """A median, a quantile or a mode along the taps of copied windows."""

    name = "PyTorch's unfold"

    def _has_gaps(self) -> bool:
        return bool(self.draw.gaps) or self._has_short_windows()

    def cost(self) -> float:
        draw = self.draw
        if draw.work != "ranks" and (draw.work != "majority" or self._has_gaps()):
            return math.inf
        each = 80 if draw.gradient else 40
        return 20 + each * (draw.window / draw.stride) ** draw.rank

    def load(self, gpu: bool) -> None:
        super().load(gpu)
        self.taps = torch.as_tensor(np.flatnonzero(self.draw.footprint()), device=self.device)

    def _windows(self, x: Any) -> Any:
        draw, x = self.draw, self._padded(x, math.nan)
        for axis in range(2, x.ndim):
            x = x.unfold(axis, draw.window, draw.stride)
        x = x.flatten(-draw.rank)
        return x if draw.separable else x[..., self.taps]

    def _ranks(self, x: Any, present: Any) -> Any:
        draw, gaps = self.draw, self._has_gaps()
        lower = "float" not in draw.dtype or (draw.taps % 2 and not gaps)

        def reduce(x: Any) -> Any:
            if draw.function == "median_pool" and lower:
                return (torch.nanmedian if gaps else torch.median)(self._windows(x), -1).values
            q, method = draw.options.get("q", 0.5), draw.options.get("method", "linear")
            quantile = torch.nanquantile if gaps else torch.quantile
            return quantile(self._windows(x), q, -1, interpolation=method)

        x = self.with_nan(x, present)
        if draw.gradient and draw.gaps == "omit":  # An empty window must pass no gradient.
            x = torch.where(present, x, math.nan)
        return self._as_maps(reduce, x)

    def _majority(self, x: Any, present: Any) -> Any:
        return self._as_maps(lambda x: self._windows(x).mode(-1).values, self.floating(x))
