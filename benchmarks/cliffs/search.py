"""Chooses the random calls, and times each. One that fails does not end the run."""

from __future__ import annotations

import itertools
import math
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from importlib import import_module
from typing import Any

import numba
import torch

from benchmarks import timing
from benchmarks.cliffs import calls, draws, filters, pool_draws, pools
from benchmarks.cliffs.trial import Trial
from benchmarks.contest import Call, UnsupportedError

Draw = pool_draws.Draw | calls.Draw
#: "pooling" also draws plain dilations.
KINDS = "pooling", *draws.KINDS
#: The seconds for which each contender is timed in a round.
_SECONDS = 0.02
#: On a shared CPU, contenders take turns, so that a slow spell does not hit only one.
_CPU_ROUNDS = 3
#: What a peer may cost, on the CPU and on a GPU. That is about a second on one core. On a GPU,
#: the memory for unfolded windows is the limit.
_PEER_BUDGETS = 2**30, 2**34
_SPAWN = multiprocessing.get_context("spawn")


def label(text: str) -> tuple[str, int]:
    """Read the label of one call, such as "median-7"."""
    kind, _, number = text.rpartition("-")
    if kind not in KINDS or int(number) < 1:
        raise ValueError(text)
    return kind, int(number)


def labels(count: int, kinds: Sequence[str]) -> list[tuple[str, int]]:
    """Share calls out between kinds, which take turns."""
    kinds = list(dict.fromkeys(kinds))
    return [(kinds[at % len(kinds)], at // len(kinds) + 1) for at in range(count)]


def drawn(wanted: Sequence[tuple[str, int]], seed: int, gpu: bool) -> dict[str, Draw]:
    """Return calls by their labels, on arrays that are large enough to keep this machine busy."""
    cells = 2**26 if gpu else min(2**21 * numba.get_num_threads(), 2**24)
    streams: dict[str, Sequence[Draw]] = {}
    for kind, count in dict(sorted(wanted)).items():
        if kind == "pooling":
            streams[kind] = pool_draws.draws(count, seed, cells, cells * 2**10)
        else:
            stream = draws.draws(kind, seed, cells, _PEER_BUDGETS[gpu])
            streams[kind] = list(itertools.islice(stream, count))
    return {f"{kind}-{number}": streams[kind][number - 1] for kind, number in wanted}


def _trial(draw: Draw, gpu: bool) -> Trial:
    if isinstance(draw, pool_draws.Draw):
        return pools.trial(draw, gpu)
    return filters.trial(draw, gpu, _PEER_BUDGETS[gpu])


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"


def _free_memory(gpu: bool) -> None:
    """Give back what PyTorch and CuPy keep, as neither can use the other's."""
    if gpu:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        with suppress(ModuleNotFoundError):
            import_module("cupy").get_default_memory_pool().free_all_blocks()


def _right_peers(
    trial: Trial, result: Any, gpu: bool, left_out: dict[str, str]
) -> Iterator[tuple[float, str, Call]]:
    """Yield the time, the name and the call of each peer that gives the result."""
    for name, prepare in trial.peers.items():
        _free_memory(gpu)
        try:
            call = prepare()
            theirs, time = timing.result_and_milliseconds(call, gpu, _SECONDS)
        except ModuleNotFoundError:
            continue
        except Exception as error:
            left_out[name] = _described(error)
            continue
        try:
            trial.check(result, theirs)
        except UnsupportedError as error:
            left_out[name] = str(error)
        else:
            yield time, name, call


def _figures(draw: Draw, gpu: bool, left_out: dict[str, str]) -> dict[str, Any]:
    _free_memory(gpu)
    trial = _trial(draw, gpu)
    result = trial.ours()
    peers = sorted(_right_peers(trial, result, gpu, left_out))
    if not peers:
        trial.check(result, None)
        return {"failure": "no peer gives the result"}
    (peer_time, peer, peer_call), traffic = peers[0], trial.traffic(result)
    del result
    time = floor = math.inf
    for again in range(1 if gpu else _CPU_ROUNDS):
        time = min(time, timing.milliseconds(trial.ours, gpu, _SECONDS))
        floor = min(floor, timing.floor(traffic, gpu, _SECONDS / 2))
        if again and peer_time < 10 * time:
            peer_time = min(peer_time, timing.milliseconds(peer_call, gpu, _SECONDS))
    return {
        "peer": peer,
        "numbapool_ms": time,
        "peer_ms": peer_time,
        "peers_ms": {name: first for first, name, _ in peers} | {peer: peer_time},
        "floors": time / floor,
        "speed_up": peer_time / time,
    }


def measure(draw: Draw, gpu: bool) -> dict[str, Any]:
    """Time one call, after checking its result. Whatever goes wrong is its "failure"."""
    left_out: dict[str, str] = {}
    try:
        found = _figures(draw, gpu, left_out)
    except AssertionError as error:
        found = {"failure": f"wrong result: {_described(error)}"}
    except Exception as error:
        found = {"failure": _described(error)}
    return found | {"left_out": left_out}


def _compile(draw: Draw, gpu: bool) -> None:
    _trial(draw, gpu).ours()
    if gpu:
        torch.cuda.empty_cache()


def _use_one_thread() -> None:
    numba.set_num_threads(1)
    torch.set_num_threads(1)


def _compile_all(chosen: Sequence[Draw], gpu: bool) -> None:
    """Fill the disk cache on all cores. A call that fails here is reported when it is timed."""
    with ProcessPoolExecutor(numba.get_num_threads(), _SPAWN, _use_one_thread) as pool:
        wait([pool.submit(_compile, draw, gpu) for draw in chosen])


def run(
    chosen: dict[str, Draw], gpu: bool, progress: Callable[[str], None]
) -> list[dict[str, Any]]:
    """Time calls in another process, which a failure replaces: it may spoil a GPU's context."""
    if numba.get_num_threads() > 1:
        progress("compiling")
        _compile_all(list(chosen.values()), gpu)
    results, worker = [], ProcessPoolExecutor(1, _SPAWN)
    for at, (name, draw) in enumerate(chosen.items(), 1):
        try:
            found = worker.submit(measure, draw, gpu).result()
        except BrokenProcessPool:
            found = {"failure": "its process ended", "left_out": {}}
        if "failure" in found:
            worker.shutdown()
            worker = ProcessPoolExecutor(1, _SPAWN)
        results.append({"draw": name, "kind": draw.kind, "call": draw.name, **found})
        outcome = found.get("failure") or f"{found['speed_up']:.2f} beside {found['peer']}"
        progress(f"[{at}/{len(chosen)}] {name}: {outcome}: {draw.name}")
    worker.shutdown()
    for name in (
        "scipy",
        "cupy" if gpu else "cv2",
    ):  # The report gives the versions of what is loaded.
        with suppress(ModuleNotFoundError):
            import_module(name)
    return results
