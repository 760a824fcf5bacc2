"""Looks for slow corners: times random calls beside the floor and the usual peer."""

from __future__ import annotations

import math
import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map

import numbapool
from benchmarks import report, timing
from benchmarks.contest import Call, UnsupportedError
from benchmarks.draws import Draw, draws
from benchmarks.rows import AS_FAST

LEGEND = "Times in ms. floors: numbapool / floor. speed-up: peer / numbapool."
#: The seconds for which each contender is timed in a round.
_BUDGET = 0.02
#: On a shared CPU, contenders take turns, so that a slow spell does not hit only one.
_CPU_ROUNDS = 3
_TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}


def drawn(count: int, seed: int, gpu: bool) -> list[Draw]:
    """Return calls on arrays that are large enough to keep this machine busy."""
    cells = 2**26 if gpu else min(2**21 * numba.get_num_threads(), 2**24)
    return draws(count, seed, cells, cells * 2**10)


def _random(draw: Draw, shape: Sequence[int], dtype: str, gpu: bool) -> Any:
    """Return positive numbers in the call's memory order: PyTorch's Lp takes no others."""
    order = draw.memory_order
    values = torch.rand([shape[axis] for axis in order], device="cuda" if gpu else "cpu")
    values = values + 0.25 if "float" in dtype else values * np.iinfo(dtype).max
    return values.to(getattr(torch, dtype)).permute(*np.argsort(order))


class Ours(NamedTuple):
    """A call of numbapool, with its data."""

    x: Any
    grad: Any
    call: Call
    #: What the call has to read.
    inputs: list[Any]


def _element(draw: Draw) -> Any:
    rank, radius = len(draw.axes), draw.window // 2
    if draw.operation == "box":
        return np.ones((draw.window,) * rank, bool)
    return (numbapool.disk if rank == 2 else numbapool.ball)(radius)


def ours(draw: Draw, gpu: bool) -> Ours:
    """Make a call's data. On the CPU, numbapool gets NumPy arrays of the types that NumPy has."""

    def given(tensor: Any) -> Any:
        return tensor if gpu or tensor.dtype is torch.bfloat16 else tensor.numpy()

    torch.manual_seed(0)
    x = _random(draw, draw.shape, draw.dtype, gpu)
    options: dict[str, Any] = {"axes": draw.axes}
    if draw.morphs:
        options |= (
            {"size": draw.window} if draw.operation == "box" else {"footprint": _element(draw)}
        )
        return Ours(x, None, partial(numbapool.dilate, given(x), **options), [x])
    name = draw.function
    geometry = draw.window, draw.stride, draw.padding, draw.dilation
    geometry = geometry[:1] if "adaptive" in name else geometry
    if draw.operation == "lp":
        options["p"] = draw.p
    forward = partial(getattr(numbapool, name), given(x), *geometry, **options)
    if draw.output == "indices":
        return Ours(x, None, partial(forward, return_indices=True), [x])
    if draw.output == "result":
        whole = "avg" in name and not x.is_floating_point()
        return Ours(x, None, partial(forward, dtype="float32") if whole else forward, [x])
    shape = (
        numbapool.output_shape(draw.shape, *geometry, axes=draw.axes)
        if geometry[1:]
        else [draw.window if axis in draw.axes else n for axis, n in enumerate(draw.shape)]
    )
    grad = _random(draw, shape, draw.dtype, gpu)
    inputs = [grad] if "avg" in name else [grad, x]
    if draw.output == "saved" and draw.operation == "lp":
        options["y"] = forward()
        inputs.append(options["y"])
    elif draw.output == "saved":
        options["offsets"] = inputs[1] = forward(return_offsets=True)[1]
    backward = getattr(numbapool, f"{name}_backward")
    return Ours(x, grad, partial(backward, given(grad), given(x), *geometry, **options), inputs)


def _torch_forward(draw: Draw) -> Callable[[Any], Any]:
    def per_axis(value: int, unpooled: int = 1) -> list[int]:
        return [value if axis in draw.axes else unpooled for axis in range(2, len(draw.shape))]

    name = draw.function
    pool = getattr(functional, f"{name}{len(draw.shape) - 2}d")
    options = {"return_indices": True} if draw.output == "indices" else {}
    if "adaptive" in name and draw.order == "leading":  # Keeping a long axis would take minutes.
        pool = partial(getattr(functional, f"{name}1d"), output_size=draw.window, **options)
        return lambda x: tree_map(lambda y: y.mT[None], pool(x[0].mT))
    if "adaptive" in name:
        return partial(pool, output_size=draw.window, **options)
    window, stride, dilation = map(per_axis, (draw.window, draw.stride, draw.dilation))
    if name == "lp_pool":
        return lambda x: pool(x, draw.p, *(one if one[1:] else one[0] for one in (window, stride)))
    options |= {"dilation": dilation} if name == "max_pool" else {"count_include_pad": False}
    return lambda x: pool(x, window, stride, per_axis(draw.padding, 0), **options)


def _plain(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)


def _pytorch(draw: Draw, x: Any, grad: Any) -> Call:
    """Return the eager call. A type that PyTorch lacks goes through float32, as a user's would."""
    forward = native = _torch_forward(draw)
    # In float64, its channels-last max can end with a misaligned address on a GPU.
    if x.is_cuda and (draw.operation, x.dtype, x.shape[1] % 2) == ("max", torch.float64, 1):
        x = _plain(x)
    reach = slice((draw.window - 1) * draw.dilation + 1)
    corner = _plain(x[:1, :1][(..., *[reach] * (x.ndim - 2))])
    try:
        # It takes channels-last integers only in planes so small that they could index them.
        native(corner if x.is_floating_point() or draw.order != "last" else x[:1])
    except (NotImplementedError, RuntimeError):
        dtype = x.dtype if x.is_floating_point() or "max" in draw.operation else torch.float32
        forward = lambda x: native(x.float()).to(dtype)  # noqa: E731
    if grad is None:
        return partial(forward, x)
    leaf = x.detach().requires_grad_()
    if draw.output == "gradient" and "mean" not in draw.operation:
        return lambda: torch.autograd.grad(forward(leaf), leaf, grad)[0]
    y = forward(leaf)
    return lambda: torch.autograd.grad(y, leaf, grad, retain_graph=True)[0]


def _filter(draw: Draw, x: Any) -> tuple[str, Call]:
    """Return the dilation of OpenCV where it has one, and else that of SciPy or CuPy."""
    element = _element(draw)
    suits_opencv = draw.order in ("first", "leading") or (
        draw.order == "last" and x.shape[1] <= 128
    )
    if suits_opencv and x.ndim == 4 and not x.is_cuda:
        import cv2

        last, kernel = draw.order == "last", element.astype(np.uint8).reshape(draw.window, -1)
        images = x.permute(0, 2, 3, 1).numpy() if last else x.flatten(0, 1).numpy()

        def dilate() -> Any:
            result = np.empty_like(images)
            for image, target in zip(images, result, strict=True):
                cv2.dilate(image, kernel, target)
            return result.transpose(0, 3, 1, 2) if last else result.reshape(x.shape)

        return "OpenCV", dilate
    if x.is_cuda:
        import cupy
        from cupyx.scipy import ndimage

        name, array, put = "CuPy", cupy.from_dlpack(x), cupy.asarray
    else:
        from scipy import ndimage

        name, array, put = "SciPy", x.numpy(), np.asarray
    size = [draw.window if axis in draw.axes else 1 for axis in range(x.ndim)]
    shaping = (
        {"size": size} if draw.operation == "box" else {"footprint": put(element.reshape(size))}
    )
    return name, partial(ndimage.maximum_filter, array, **shaping, mode="constant")


def _check(draw: Draw, result: Any, expected: Any) -> None:
    pairs = zip(result, expected, strict=True) if type(result) is tuple else [(result, expected)]
    for at, (got, wanted) in enumerate(pairs):
        got, wanted = torch.as_tensor(got), torch.as_tensor(wanted)
        # PyTorch counts both axes in its indices.
        if at and (draw.operation, draw.order) == ("max", "leading"):
            wanted = wanted // draw.shape[3]
        tolerance = _TOLERANCES.get(got.dtype, 1e-3 * got.is_floating_point())
        torch.testing.assert_close(
            got.double(),
            wanted.to(got.device, got.dtype).double(),
            rtol=tolerance,
            atol=tolerance * 1e-3,
            msg=lambda message: f"{draw.name}: {message}",
        )


def measure(draw: Draw, gpu: bool) -> dict[str, Any]:
    """Time one call, after checking its result."""
    x, grad, call, inputs = ours(draw, gpu)
    try:
        peer, peer_call = _filter(draw, x) if draw.morphs else ("PyTorch", _pytorch(draw, x, grad))
        expected, peer_time = timing.result_and_milliseconds(peer_call, gpu, _BUDGET)
        if not draw.morphs and (x.element_size() < 4 or grad is not None):
            # PyTorch adds halves up in halves, and some of its channels-last gradients are wrong.
            plain = [one if one is None else _plain(one.double()) for one in (x, grad)]
            expected = _pytorch(draw, *plain)()
    except RuntimeError as error:
        raise UnsupportedError(f"the peer fails on {draw.name}: {error}") from error
    result = call()
    _check(draw, result, expected)
    written = result if type(result) is tuple else [result]
    traffic = [tuple(sum(array.nbytes for array in arrays) for arrays in (inputs, written))]
    del result, written, expected
    time = floor = math.inf
    for again in range(1 if gpu else _CPU_ROUNDS):
        time = min(time, timing.milliseconds(call, gpu, _BUDGET))
        floor = min(floor, timing.floor(traffic, gpu, _BUDGET / 2))
        if again and peer_time < 10 * time:
            peer_time = min(peer_time, timing.milliseconds(peer_call, gpu, _BUDGET))
    return {
        "call": draw.name,
        "pooling": not draw.morphs,
        "peer": peer,
        "numbapool_ms": time,
        "peer_ms": peer_time,
        "floors": time / floor,
        "speed_up": peer_time / time,
    }


def _compile(draw: Draw, gpu: bool) -> None:
    ours(draw, gpu).call()
    if gpu:
        torch.cuda.empty_cache()


def compile_all(calls: Sequence[Draw], gpu: bool) -> None:
    """Fill the disk cache on all cores."""
    with ProcessPoolExecutor(
        numba.get_num_threads(), multiprocessing.get_context("spawn"), _use_one_thread
    ) as pool:
        list(pool.map(partial(_compile, gpu=gpu), calls))


def _use_one_thread() -> None:
    numba.set_num_threads(1)
    torch.set_num_threads(1)


def summary(results: Sequence[dict[str, Any]]) -> str:
    """Lay out the medians, and the ten worst calls by each measure."""
    kinds = [
        {
            "calls": f"{len(some)} of {name}",
            "median floors": statistics.median(one["floors"] for one in some),
            "median speed-up": statistics.median(one["speed_up"] for one in some),
            "slower than the peer": sum(one["speed_up"] < AS_FAST for one in some),
        }
        for name, pooling in (("pooling", True), ("dilation", False))
        if (some := [one for one in results if one["pooling"] == pooling])
    ]
    tables = [kinds]
    for title, badness in ("most floors", "floors"), ("least speed-up", "speed_up"):
        worst = sorted(results, key=lambda one: one[badness], reverse=badness == "floors")[:10]
        tables.append(
            [
                {
                    title: one["call"],
                    "ms": one["numbapool_ms"],
                    "floors": one["floors"],
                    "speed-up": one["speed_up"],
                    "peer": one["peer"],
                }
                for one in worst
            ]
        )
    return "\n\n".join(map(report.figures, tables))
