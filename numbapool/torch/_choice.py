"""Whether numbapool or PyTorch makes a call of one of PyTorch's pooling operators.

No clock has a say, so a run repeats. The figures are from two Xeon cores and an H100.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from numbapool._arrays.torch_internals import example_of, in_forward_mode
from numbapool._geometry.window import Span, Window
from numbapool.torch._requests import Request
from numbapool.torch._tensors import examples, needs_gradient

#: Microseconds that numbapool adds to the host's time in a model: by whether that is on a GPU,
#: and then for the forward pass alone, and for both passes.
_HOST_COSTS = {False: (10, 70), True: (15, 130)}
#: A network on a GPU often waits for the host. Then a quicker kernel gains nothing, and each layer
#: loses its host time. Few layers of such a network can save so many times as much.
_MARGIN = 3.5
#: An input with fewer channels is taken for a picture or a mask, as in a loss. There, and in
#: volumes, the host has little else to do and runs ahead, so a part of its time is hidden.
_FEATURES, _SMALL_MARGIN = 16, 0.5
#: From so many taps on, Inductor's kernels for overlapping windows are several times slower.
_LARGE = 25


class _Facts(NamedTuple):
    """What the choice rests on."""

    #: Under a compiler, with the lengths of the call being traced, which later calls may not have.
    window: Window
    is_mean: bool
    is_adaptive: bool
    with_indices: bool
    dtype: torch.dtype
    on_gpu: bool
    #: Whether PyTorch may take the input for that.
    channels_last: bool
    trains: bool
    compiled: bool

    @property
    def rank(self) -> int:
        """The number of pooled axes."""
        return len(self.window.named)

    @property
    def channels(self) -> int:
        """The length of the axis before those."""
        return self.window.shape[-1 - self.rank]

    @property
    def is_global_mean(self) -> bool:
        """Whether PyTorch makes it an ordinary reduction, which is near the memory's limit."""
        whole = self.window.result_shape[-self.rank :] == (1,) * self.rank
        return self.is_mean and self.is_adaptive and whole


def pytorch_can_pad(span: Span) -> bool:
    """Tell whether PyTorch's pools take an axis's padding."""
    return span.after == span.before <= span.taps // 2


def _is_refused(call: _Facts) -> bool:
    """Tell whether PyTorch raises an error for a call that numbapool can make."""
    spans = call.window.spans[-call.rank :]
    if not call.channels or not all(map(pytorch_can_pad, spans)):
        return True
    if call.is_mean and call.rank == 3 and not call.is_adaptive:
        halves = call.dtype.itemsize == 2 and not call.on_gpu
        return halves or any(
            span.cells < span.taps or (call.compiled and span.before) for span in spans
        )
    return False


def _is_wrong(call: _Facts) -> bool:
    """Tell whether PyTorch's result may be, or may not repeat although the user asks for that."""
    padded = [span for span in call.window.spans if span.before]
    if any(span.dilation > (1 if call.compiled else span.cells) for span in padded):
        return True  # A window may hold only padding.
    if not call.on_gpu:
        return False
    if call.is_adaptive or call.rank == 3:  # Their gradients use atomics.
        repeats = call.is_global_mean or not call.trains
        return not repeats and torch.are_deterministic_algorithms_enabled()
    # A padded mean has a wrong gradient, and a window of only -inf gets the index 0.
    at_risk = call.trains and bool(padded) if call.is_mean else call.with_indices
    # Inductor may make a call channels-last, and runs those kernels only for large windows.
    return at_risk and (call.channels_last or (call.compiled and call.window.taps >= _LARGE))


def _saving(call: _Facts) -> float:
    """Estimate the microseconds by which numbapool's kernels are quicker than PyTorch's."""
    window = call.window
    cells = math.prod(window.shape)
    terms = max(math.prod(window.result_shape) * window.taps, cells * call.is_adaptive)
    # In nanoseconds. On the CPU, PyTorch uses vectors only along the channels.
    if call.on_gpu:
        scale = 2 if call.is_mean else 1
        per_term, per_cell = (0.0017 * scale, 0.008 * scale) if call.trains else (0.0012, 0)
    else:
        per_term = 1 if not call.channels_last else 0.03 if call.is_mean else 0.15
        per_cell = 0.3 * call.trains
    return (per_term * terms + per_cell * cells) / 1000


def _inductor_keeps_up(call: _Facts) -> bool:
    """Tell whether its own kernel, which it fuses with the layers around it, is as quick."""
    window = call.window
    overlaps = window.most_windows > 1
    if call.trains and not call.on_gpu:
        return call.is_mean and not overlaps
    if window.adaptive:
        return call.trains
    return window.taps < _LARGE or not overlaps


def _pays(call: _Facts) -> bool:
    if call.is_global_mean or (call.compiled and _inductor_keeps_up(call)):
        return False
    cost = _HOST_COSTS[call.on_gpu][call.trains]
    margin = _MARGIN if call.rank < 3 and call.channels >= _FEATURES else _SMALL_MARGIN
    return _saving(call) > cost * (margin if call.on_gpu else 1)


def prefers_numbapool(request: Request, x: torch.Tensor, compiled: bool) -> bool:
    """Choose for a call that has PyTorch's meaning."""
    name, window, strides = request.function.op.name, request.parsed.window, examples(x.stride())
    spans = (
        span._replace(cells=example_of(span.cells), windows=example_of(span.windows))
        for span in window.spans
    )
    call = _Facts(
        Window(tuple(spans), window.named),
        is_mean="avg" in name,
        is_adaptive="adaptive" in name,
        with_indices=bool(request.parsed.labels),
        dtype=x.dtype,
        on_gpu=x.is_cuda,
        channels_last=x.ndim == len(window.named) + 2 and strides[1] <= strides[-1],
        trains=needs_gradient(x),
        compiled=compiled,
    )
    if _is_refused(call) or _is_wrong(call):
        return True
    return _pays(call) and not in_forward_mode()
