"""The data, the peer and the check for a random call of pooling or dilation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map

import numbapool
from benchmarks.cliffs.pool_draws import Draw
from benchmarks.cliffs.trial import Trial
from benchmarks.contest import Call
from benchmarks.timing import Traffic

_TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}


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


def _ours(draw: Draw, gpu: bool) -> Ours:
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


def _suits_opencv(draw: Draw) -> bool:
    few_channels = draw.order == "last" and draw.shape[1] <= 128
    return len(draw.shape) == 4 and (draw.order in ("first", "leading") or few_channels)


def _opencv(draw: Draw, x: Any) -> Call:
    import cv2

    last, kernel = draw.order == "last", _element(draw).astype(np.uint8).reshape(draw.window, -1)
    images = x.permute(0, 2, 3, 1).numpy() if last else x.flatten(0, 1).numpy()

    def dilate() -> Any:
        result = np.empty_like(images)
        for image, target in zip(images, result, strict=True):
            cv2.dilate(image, kernel, target)
        return result.transpose(0, 3, 1, 2) if last else result.reshape(x.shape)

    return dilate


def _ndimage(draw: Draw, x: Any) -> Call:
    if x.is_cuda:
        import cupy
        from cupyx.scipy import ndimage

        array, put = cupy.from_dlpack(x), cupy.asarray
    else:
        from scipy import ndimage

        array, put = x.numpy(), np.asarray
    size = [draw.window if axis in draw.axes else 1 for axis in range(x.ndim)]
    box = draw.operation == "box"
    shaping = {"size": size} if box else {"footprint": put(_element(draw).reshape(size))}
    return partial(ndimage.maximum_filter, array, **shaping, mode="constant")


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
        )


def trial(draw: Draw, gpu: bool) -> Trial:
    """Make a call's data. Its one peer also gives the expected result."""
    x, grad, call, inputs = _ours(draw, gpu)

    def check(result: Any, expected: Any) -> None:
        if expected is None:
            return
        if not draw.morphs and (x.element_size() < 4 or grad is not None):
            # PyTorch adds halves up in halves, and some of its channels-last gradients are wrong.
            plain = [one if one is None else _plain(one.double()) for one in (x, grad)]
            expected = _pytorch(draw, *plain)()
        _check(draw, result, expected)

    def traffic(result: Any) -> list[Traffic]:
        written = result if type(result) is tuple else [result]
        return [(sum(one.nbytes for one in inputs), sum(one.nbytes for one in written))]

    if not draw.morphs:
        peer = {"PyTorch": partial(_pytorch, draw, x, grad)}
    elif _suits_opencv(draw) and not gpu:
        peer = {"OpenCV": partial(_opencv, draw, x)}
    else:
        peer = {"CuPy" if gpu else "SciPy": partial(_ndimage, draw, x)}
    return Trial(call, peer, check, traffic)
