"""Whole steps of real models, before and after switching their pooling to numbapool."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn

from benchmarks import networks
from numbapool.torch import accelerated, replace_pooling

LEGEND = (
    "Speed-ups of an unchanged copy, which show the noise; after replace_pooling; and under "
    "accelerated(). MiB is the peak that a step allocates, before and after replace_pooling, or "
    "for a loss under accelerated()."
)
Step: TypeAlias = Callable[[], torch.Tensor]
_MODELS = "resnet18", "resnet50", "googlenet", "densenet121", "vgg16", "inception_v3"
_WAYS = "before", "copy", "replace_pooling", "accelerated"
_LEAST_ROUNDS = 16


class Case(NamedTuple):
    """A model, and a way to run it."""

    model: str
    batch: int
    #: In bfloat16 autocast and channels-last, and else in float32 and channels-first.
    mixed: bool = False
    trains: bool = True
    compiled: bool = False

    @property
    def name(self) -> str:
        """What it is called in the table."""
        work = "compiled " * self.compiled + ("step" if self.trains else "inference")
        return f"{self.model}, {work} of {self.batch}" + ", bfloat16 channels-last" * self.mixed


def cases(gpu: bool) -> list[Case]:
    """List what to time."""
    if gpu:
        steps = [Case(model, *way) for way in [(32, False), (128, True)] for model in _MODELS]
        return [*steps, Case("cldice", 2)]
    ways = (8, False, False), (8, False, False, True), (8, False, True)
    models = "stem", "squeezenet", "resnet18"
    return [*(Case(model, *way) for way in ways for model in models), Case("cldice", 1)]


def _model(name: str, gpu: bool) -> nn.Module:
    if not gpu:
        return getattr(networks, name)()
    from torchvision import models

    own = (
        {"aux_logits": False, "init_weights": False}
        if name in ("googlenet", "inception_v3")
        else {}
    )
    return models.get_model(name, **own).cuda()


def _model_steps(case: Case, gpu: bool) -> list[Step]:
    """Return a step before, for its copy, after `replace_pooling`, and under `accelerated`."""
    device, side = "cuda" if gpu else "cpu", 299 if case.model == "inception_v3" else 224
    layout = torch.channels_last if case.mixed else torch.contiguous_format
    images = torch.randn(case.batch, 3, side, side, device=device).to(memory_format=layout)
    labels = torch.randint(networks.CLASSES, (case.batch,), device=device)
    original = _model(case.model, gpu).to(memory_format=layout).train(case.trains)

    def step_of(model: nn.Module, context: Callable[[], Any] = nullcontext) -> Step:
        optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)
        run = torch.compile(model, fullgraph=True) if case.compiled else model

        @torch.set_grad_enabled(case.trains)
        def step() -> torch.Tensor:
            with torch.autocast(device, torch.bfloat16, enabled=case.mixed), context():
                scores = run(images)
            if case.trains:
                nn.functional.cross_entropy(scores.float(), labels).backward()
                optimiser.step()
                optimiser.zero_grad()
            return scores.detach()

        return step

    same, replaced, other = (copy.deepcopy(original) for _ in range(3))
    changed = step_of(replace_pooling(replaced)), step_of(other, accelerated)
    return [step_of(original), step_of(same), *changed]


def _loss_steps(case: Case, gpu: bool) -> list[Step | None]:
    """Do the same for a loss, which has no modules to replace."""
    shape = case.batch, 2, *[128 if gpu else 64] * 3
    guess = torch.rand(shape, device="cuda" if gpu else "cpu", requires_grad=True)
    truth = (torch.rand_like(guess) > 0.3).float()

    def step() -> torch.Tensor:
        return torch.autograd.grad(networks.cldice(guess, truth), guess)[0]

    return [step, partial(step), None, accelerated()(step)]


def _peak_bytes(step: Step, gpu: bool) -> int:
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


def _interleaved(steps: Sequence[Step], gpu: bool, seconds: float) -> list[list[float]]:
    """Return the milliseconds of each step in each round. Every round starts with another one."""
    # On a GPU the host runs ahead from one step to the next, as it does in training.
    repeats, wait = (3, torch.cuda.synchronize) if gpu else (1, lambda: None)
    times: list[list[float]] = [[] for _ in steps]
    deadline = time.perf_counter() + seconds
    while (rounds := len(times[0])) < _LEAST_ROUNDS or time.perf_counter() < deadline:
        for at in range(rounds, rounds + len(steps)):
            wait()
            start = time.perf_counter()
            for _ in range(repeats):
                steps[at % len(steps)]()
            wait()
            times[at % len(steps)].append(1000 * (time.perf_counter() - start) / repeats)
    return times


def measure(case: Case, gpu: bool) -> dict[str, Any]:
    """Time the steps, once their results are seen to agree."""
    torch.manual_seed(0)
    torch.compiler.reset()
    found = (_loss_steps if case.model == "cldice" else _model_steps)(case, gpu)
    steps = {name: step for name, step in zip(_WAYS, found, strict=True) if step}
    results = []
    for step in steps.values():
        torch.manual_seed(0)  # For dropout.
        results.append(step().float())
        step()
    for name, result in zip(steps, results, strict=True):
        error = ((result - results[0]).norm() / results[0].norm()).item()
        if not error < (0.2 if case.mixed else 0.02):
            raise AssertionError(f"{case.name}: the result of {name} is off by {error:.1%}")
    times = dict(zip(steps, _interleaved(list(steps.values()), gpu, 8 if gpu else 20), strict=True))
    speed_ups = {
        name: statistics.median(a / b for a, b in zip(times["before"], times[name], strict=True))
        for name in list(steps)[1:]
    }
    after = steps.get("replace_pooling", steps["accelerated"])
    return {
        "case": case.name,
        "ms before": statistics.median(times["before"]),
        **{name: speed_ups.get(name, "-") for name in _WAYS[1:]},
        "MiB before": _peak_bytes(steps["before"], gpu) / 2**20,
        "MiB after": _peak_bytes(after, gpu) / 2**20,
    }


def mean_of(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return a row with the geometric means of the models' speed-ups."""
    models = [one for one in results if one["replace_pooling"] != "-"]
    means = {name: statistics.geometric_mean(one[name] for one in models) for name in _WAYS[1:]}
    return dict.fromkeys(results[0], "-") | {"case": "geometric mean of the models"} | means
