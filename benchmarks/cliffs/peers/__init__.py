"""The libraries that random calls are timed beside, and which of them a call can afford."""

from __future__ import annotations

import math

from benchmarks.cliffs.calls import Draw
from benchmarks.cliffs.peers.ndimage import Ndimage, Thresholds
from benchmarks.cliffs.peers.opencv import OpenCV, OpenCVThresholds
from benchmarks.cliffs.peers.pytorch import PyTorch, Unfolded
from benchmarks.cliffs.peers.recipes import Peer
from benchmarks.cliffs.peers.specialists import Bottleneck, ScikitImage

#: These run on either device, so they alone decide which calls are drawn, and how large.
_PORTABLE = PyTorch, Unfolded, Ndimage, Thresholds
_ON_THE_CPU = OpenCV, OpenCVThresholds, Bottleneck, ScikitImage
#: A peer may go over the budget by this factor, as shapes are rounded up.
_SLACK = 2


def _cost(peer: type[Peer], draw: Draw) -> float:
    return math.inf if draw.gradient and not peer.differentiates else peer(draw).cost()


def least_cost(draw: Draw) -> float:
    """Return the cost for each cell of the cheapest peer that every machine has."""
    return min(_cost(peer, draw) for peer in _PORTABLE)


def able(draw: Draw, gpu: bool, budget: float) -> dict[str, type[Peer]]:
    """Return by name, from the cheapest, the peers that can make a call within a budget."""
    most = _SLACK * max(budget / math.prod(draw.shape), least_cost(draw))
    costs = {peer: _cost(peer, draw) for peer in _PORTABLE + (() if gpu else _ON_THE_CPU)}
    return {
        peer.name.replace("SciPy", "CuPy") if gpu else peer.name: peer
        for peer in sorted(costs, key=costs.__getitem__)
        if costs[peer] <= most
    }
