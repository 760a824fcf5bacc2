"""A training step of a network with much pooling, before and after `replace_pooling`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import nn

from benchmarks import timing
from numbapool.torch import replace_pooling

LEGEND = "One step before and after replace_pooling, and the peak of the memory that it allocates."
CLASSES = 10


class Case(NamedTuple):
    """A way to run the network."""

    name: str
    memory_format: torch.memory_format = torch.contiguous_format
    autocast: bool = False


CASES = [
    Case("float32"),
    Case("float32, channels-last", torch.channels_last),
    Case("bfloat16 autocast, channels-last", torch.channels_last, True),
]


class _Mixer(nn.Module):
    """Mixes space by a mean and by maxima of two reaches, as PoolFormer and YOLO's SPPF do."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean = nn.AvgPool2d(3, 1, 1, count_include_pad=False)
        self.largest = nn.MaxPool2d(5, 1, 2)
        self.mix = nn.Sequential(nn.Conv2d(channels, channels, 1), nn.BatchNorm2d(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        near = self.largest(x)
        return x + self.mix(self.mean(x) + near + self.largest(near)).relu_()


def network() -> nn.Module:
    """Return three stages, each a convolution, a max pool that halves, and a mixer."""
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(3, 2, 1), _Mixer(after)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, CLASSES))


def _reference(model: nn.Module, case: Case) -> nn.Module:
    """Return a copy that avoids PyTorch's wrong gradient for padded channels-last means on CUDA."""
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, nn.AvgPool2d):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
            module.register_forward_hook(lambda *a: a[-1].to(memory_format=case.memory_format))
    return model


def _peak_bytes(step: Callable[[], Any], gpu: bool) -> int:
    """Return the most memory that PyTorch's allocator holds during a step, above that before it."""
    if gpu:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(one.nbytes() for one in sorted(events, key=lambda e: e.start_ns())))


def measure(case: Case, gpu: bool) -> dict[str, Any]:
    """Time a step of each model, once numbapool's gradient is seen to be right."""
    torch.manual_seed(0)
    device, batch = ("cuda", 128) if gpu else ("cpu", 16)
    images = torch.randn(batch, 3, 224, 224, device=device).to(memory_format=case.memory_format)
    labels = torch.randint(CLASSES, (batch,), device=device)
    theirs = network().to(device, memory_format=case.memory_format)

    def step_of(model: nn.Module) -> Callable[[], torch.Tensor]:
        optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)

        def step() -> torch.Tensor:
            with torch.autocast(device, torch.bfloat16, enabled=case.autocast):
                loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimiser.step()
            first_gradient = model[0].weight.grad
            optimiser.zero_grad()
            return first_gradient

        return step

    steps = step_of(theirs), step_of(replace_pooling(copy.deepcopy(theirs)))
    expected, gradient = step_of(_reference(theirs, case))(), steps[1]()
    # Rounding changes a few winners, and with them a little of the gradient.
    error = ((gradient - expected).norm() / expected.norm()).item()
    if not error < (0.2 if case.autocast else 0.02):
        raise AssertionError(f"{case.name}: the first layer's gradient is off by {error:.1%}")
    before, after = (timing.milliseconds(step, gpu, 2) for step in steps)
    held, holds = (_peak_bytes(step, gpu) / 2**20 for step in steps)
    return {
        "case": case.name,
        "ms before": before,
        "ms after": after,
        "speed-up": before / after,
        "MiB before": held,
        "MiB after": holds,
    }
