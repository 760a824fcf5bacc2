"""Joins the data, the peers and the checks of a random call that is not plain pooling."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

import numbapool
from benchmarks.cliffs import checks, peers
from benchmarks.cliffs.arrays import arrays
from benchmarks.cliffs.calls import Draw
from benchmarks.cliffs.reference import Reference
from benchmarks.cliffs.trial import Trial
from benchmarks.contest import Call
from benchmarks.timing import Traffic


def _both_passes(forward: Callable[[Any], Any], x: Any) -> Call:
    """The result's gradient is random, and the same for every library and dtype."""
    leaf = x.detach().requires_grad_()
    with torch.no_grad():
        shape = forward(x).shape
    torch.manual_seed(1)
    grad = torch.rand(shape, device=x.device).to(x.dtype)
    return lambda: torch.autograd.grad(forward(leaf), leaf, grad)[0]


def trial(draw: Draw, gpu: bool, budget: float) -> Trial:
    """Make a call's data. On the CPU, numbapool gets NumPy arrays unless it needs autograd."""
    x, where = arrays(draw, gpu)

    def prepare(make: type[peers.Peer], x: Any = x) -> Call:
        peer = make(draw)
        peer.load(gpu)
        forward = partial(peer.run, where=None if where is None else peer.adopt(where))
        return _both_passes(forward, x) if draw.gradient else partial(forward, peer.adopt(x))

    def given(tensor: Any) -> Any:
        return tensor if gpu or draw.gradient else tensor.numpy()

    def beside_x(weights: Any) -> Any:
        dtype = torch.float64 if draw.dtype == "float64" else torch.float32
        return given(torch.as_tensor(weights, dtype=dtype, device=x.device))

    arguments = draw.arguments() | ({} if where is None else {"where": given(where)})
    if "weights" in arguments:
        arguments["weights"] = beside_x(arguments["weights"])
    if "separable" in arguments:
        arguments["separable"] = list(map(beside_x, arguments["separable"]))
    forward = partial(getattr(numbapool, draw.function), **arguments)
    ours = _both_passes(forward, x) if draw.gradient else partial(forward, given(x))
    able = peers.able(draw, gpu, budget)

    @cache
    def expected() -> Any:
        if draw.gradient:
            return prepare(next(iter(able.values())), x.double())()
        return Reference(draw, x.cpu().numpy(), None if where is None else where.cpu().numpy())

    def check(result: Any, theirs: Any) -> None:
        compare = checks.check_gradient if draw.gradient else partial(checks.check_result, draw)
        compare(expected(), result, theirs)

    def traffic(result: Any) -> list[Traffic]:
        read = x.nbytes + (0 if where is None else where.nbytes)
        if not draw.gradient:
            return [(read, result.nbytes)]
        written = forward(x).nbytes
        return [(read, written), (written, x.nbytes)]

    return Trial(ours, {name: partial(prepare, one) for name, one in able.items()}, check, traffic)
