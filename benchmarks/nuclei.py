"""The six window steps of `examples/nuclei.py`, each beside every peer that can do it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from importlib import import_module
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch.nn import functional

from benchmarks import timing
from examples import nuclei
from examples.nuclei import BACKGROUND, BALL, CENTRE, DEBRIS, REACH, SIGMA, SPACING, Step

LEGEND = "Times in ms, each of a library's fastest way. speed-up: best peer / numbapool."
#: The cells that the blur reaches along each axis.
_RADII = [int(4 * sigma + 0.5) for sigma in SIGMA]
#: On the peers, each nucleus must keep at least this intersection over union with numbapool's.
_LEAST_OVERLAP = 0.9
#: A library's ways, each as a step's name and a function. A step may have several, or none.
Ways = Iterator[tuple[str, Step]]


class Library(NamedTuple):
    """A library's ways, and how it takes a NumPy array. That conversion is not timed."""

    ways: Callable[[], Ways]
    own: Step = np.asarray


def _host(array: Any) -> Any:
    if torch.is_tensor(array):
        return array.cpu().numpy()
    return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)


def _cupy_array(array: Any) -> Any:
    return import_module("cupy").asarray(array)


def _tensor(array: Any, device: str = "cuda") -> Any:
    """PyTorch has no median of uint16, and float32 holds its values."""
    return torch.tensor(array if array.dtype == bool else array.astype(np.float32), device=device)


def _taps(axis: int) -> Any:
    taps = np.exp(-0.5 * (np.arange(-_RADII[axis], _RADII[axis] + 1) / SIGMA[axis]) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def _ndimage(module: str, own: Step, **distances: bool) -> Ways:
    """SciPy or CuPy. For a box or a ball, their default border is as good as none."""
    ndi, ball = import_module(module), own(BALL)
    yield "median", lambda x: ndi.median_filter(x, 3, mode="nearest")
    yield "blur", lambda x: ndi.gaussian_filter(x, SIGMA, output=np.float32, mode="nearest")
    yield "top-hat", lambda x: ndi.white_tophat(x, BACKGROUND)
    yield (
        "opening",
        lambda x: ndi.binary_dilation(ndi.binary_erosion(x, ball, border_value=1), ball),
    )
    yield "opening", lambda x: ndi.grey_opening(x.view(np.uint8), footprint=ball).view(bool)
    yield "distance", lambda x: ndi.distance_transform_edt(x, SPACING, **distances)
    yield "maxima", lambda x: ndi.maximum_filter(x, CENTRE) == x


def _skimage() -> Ways:
    ski = import_module("skimage")
    filters, morphology = ski.filters, ski.morphology
    background, centre = (
        morphology.footprint_rectangle(box, decomposition="separable")
        for box in (BACKGROUND, CENTRE)
    )
    yield "median", lambda x: filters.median(x, np.ones((3, 3, 3), bool), mode="nearest")
    yield "blur", lambda x: filters.gaussian(x.astype(np.float32), SIGMA, mode="nearest")
    yield "top-hat", lambda x: morphology.white_tophat(x, background)
    yield "opening", lambda x: morphology.opening(x, BALL)
    yield "maxima", lambda x: morphology.dilation(x, centre) == x


def _diplib() -> Ways:
    """DIPlib names the axes in reverse, and rounds a blur's radius up."""
    dip = import_module("diplib")
    cube, ball = dip.Kernel(3, "rectangular"), dip.SE(dip.Image(BALL, None))
    background, centre = (dip.SE(list(box[::-1]), "rectangular") for box in (BACKGROUND, CENTRE))
    truncation = 0.999 * min(np.divide(_RADII, SIGMA))

    def on_images(function: Any, *arguments: Any) -> Step:
        return lambda x: np.asarray(function(dip.Image(x, None), *arguments))

    def distance(x: Any) -> Any:
        """With a pixel size below 1, DIPlib 3.6.1 gets some distances wrong."""
        image, finest = dip.Image(x, None), min(SPACING)
        image.SetPixelSize([step / finest for step in SPACING[::-1]], "um")
        y = np.asarray(dip.EuclideanDistanceTransform(image, "object"))
        return np.multiply(y, finest, out=y)

    dilate = on_images(dip.Dilation, centre)
    yield "median", on_images(dip.MedianFilter, cube, ["zero order"])
    yield "blur", on_images(dip.GaussFIR, list(SIGMA[::-1]), [0], ["zero order"], truncation)
    yield "top-hat", on_images(dip.Tophat, background)
    yield "opening", on_images(dip.Opening, ball)
    yield "distance", distance
    yield "maxima", lambda x: dilate(x) == x


def _opencv() -> Ways:
    """OpenCV has two axes. So it filters each slice, and then an image whose rows are slices."""
    cv2 = import_module("cv2")
    taps, nearest = [_taps(axis) for axis in range(3)], {"borderType": cv2.BORDER_REPLICATE}

    def by_slices(function: Any, x: Any, dtype: Any, *arguments: Any, **options: Any) -> Any:
        y = np.empty(x.shape, dtype)
        for source, target in zip(x, y, strict=True):
            function(source, *arguments, dst=target, **options)
        return y

    def blur(x: Any) -> Any:
        y = by_slices(cv2.sepFilter2D, x, np.float32, cv2.CV_32F, taps[2], taps[1], **nearest)
        return cv2.filter2D(y.reshape(len(y), -1), -1, taps[0][:, None], **nearest).reshape(x.shape)

    def by_box(function: Any, x: Any, box: tuple[int, ...]) -> Any:
        y = by_slices(function, x, x.dtype, np.ones(box[1:], np.uint8))
        return function(y.reshape(len(y), -1), np.ones((box[0], 1), np.uint8)).reshape(x.shape)

    def by_ball(function: Any, merge: Any, x: Any) -> Any:
        """Each layer of the ball's upper half serves the slices that far above and below."""
        middle, *layers = BALL[len(BALL) // 2 :].view(np.uint8)
        y = by_slices(function, x, x.dtype, middle)
        for shift, layer in enumerate(layers, 1):
            part = by_slices(function, x, x.dtype, layer)
            merge(y[shift:], part[:-shift], out=y[shift:])
            merge(y[:-shift], part[shift:], out=y[:-shift])
        return y

    def opening(x: Any) -> Any:
        eroded = by_ball(cv2.erode, np.minimum, x.view(np.uint8))
        return by_ball(cv2.dilate, np.maximum, eroded).view(bool)

    yield "blur", blur
    yield "top-hat", lambda x: x - by_box(cv2.dilate, by_box(cv2.erode, x, BACKGROUND), BACKGROUND)
    yield "opening", opening
    yield "maxima", lambda x: by_box(cv2.dilate, x, CENTRE) == x


def _edt() -> Ways:
    options = {"anisotropy": SPACING, "parallel": numba.get_num_threads()}
    edt = import_module("edt")
    squares = partial(edt.edtsq, **options)
    yield "opening", lambda x: squares(squares(x) <= DEBRIS**2) <= DEBRIS**2
    yield "distance", partial(edt.edt, **options)


def _fastmorph() -> Ways:
    opening = import_module("fastmorph").spherical_open
    yield "opening", lambda x: opening(x, DEBRIS, numba.get_num_threads(), SPACING)


def _torch(device: str = "cuda") -> Ways:
    """Boxes and the blur go axis by axis. PyTorch has no distance transform."""
    torch.backends.cudnn.allow_tf32 = False  # It would keep only 10 bits of each cell.
    taps = [_tensor(_taps(axis), device) for axis in range(3)]
    ball = _tensor(BALL, device).half()[None, None]

    def along(axis: int, length: int) -> list[int]:
        return [length if other == axis else 1 for other in range(3)]

    def padded(x: Any, radii: list[int]) -> Any:
        return functional.pad(x[None, None], [n for n in radii[::-1] for _ in "ab"], "replicate")

    def median(x: Any) -> Any:
        windows = padded(x, [1, 1, 1])[0, 0].unfold(0, 3, 1).unfold(1, 3, 1).unfold(2, 3, 1)
        return windows.reshape(*x.shape, 27).median(-1).values

    def blur(x: Any) -> Any:
        filters = (one.reshape(1, 1, *along(axis, -1)) for axis, one in enumerate(taps))
        return reduce(functional.conv3d, filters, padded(x, _RADII))[0, 0]

    def dilate(x: Any, box: tuple[int, ...]) -> Any:
        for window in map(along, range(3), box):
            x = functional.max_pool3d(x[None], window, 1, [n // 2 for n in window])[0]
        return x

    def reached(x: Any) -> Any:
        return functional.conv3d(x.half()[None, None], ball, padding="same")[0, 0] > 0.5

    yield "median", median
    yield "blur", blur
    yield "top-hat", lambda x: x - dilate(-dilate(-x, BACKGROUND), BACKGROUND)
    yield "opening", lambda x: reached(~reached(~x))
    yield "maxima", lambda x: dilate(x, CENTRE) == x


CPU_PEERS = {
    "scipy": Library(partial(_ndimage, "scipy.ndimage", np.asarray)),
    "skimage": Library(_skimage),
    "diplib": Library(_diplib),
    "opencv": Library(_opencv),
    "edt": Library(_edt),
    "fastmorph": Library(_fastmorph),
}
GPU_PEERS = {
    "cupy": Library(
        partial(_ndimage, "cupyx.scipy.ndimage", _cupy_array, float64_distances=False), _cupy_array
    ),
    "torch": Library(_torch, _tensor),
}


def _through_host(way: Step, own: Step, x: Any) -> Any:
    return _host(way(own(x)))


def _grow_in_scipy(peaks: Any) -> Any:
    """Do what the example's `grow` does."""
    ndi = import_module("scipy.ndimage")
    seeds = peaks * peaks.cumsum().reshape(peaks.shape)
    seeds *= ndi.maximum_filter(seeds, CENTRE) == seeds
    distances, nearest = ndi.distance_transform_edt(seeds == 0, SPACING, return_indices=True)
    return seeds[tuple(nearest)] * (distances <= REACH)


def _check(step: str, result: Any, expected: Any, time: float) -> None:
    """Sums and roots may differ by rounding. All else must be equal."""
    rtol = 1e-5 if step in ("blur", "distance") else 0
    if wrong := np.count_nonzero(~np.isclose(result, expected, rtol, 0)):
        most = abs(np.subtract(result, expected, dtype=float)).max()
        raise AssertionError(
            f"it takes {time:.3g} ms, but {wrong} cells differ by up to {most:.3g}"
        )


def _compare(labels: Any, theirs: Any, planted: Any) -> str:
    """Check that the peers find the same nuclei, and say how alike those are."""
    overlaps, counts = nuclei.matches(labels, theirs), [*map(nuclei.count, (labels, theirs))]
    said = (
        f"Of {nuclei.count(planted)} planted nuclei, numbapool finds "
        f"{len(nuclei.matches(labels, planted))}. It has {counts[0]} labels, and the peers have "
        f"{counts[1]}. {len(overlaps)} match, with an intersection over union of at least "
        f"{overlaps.min(initial=1):.3f}."
    )
    if counts != [np.count_nonzero(overlaps >= _LEAST_OVERLAP)] * 2:
        raise AssertionError(said)
    return said


def _row(step: str, ours: float, peers: dict[str, float], names: list[str]) -> dict[str, Any]:
    best = min(peers, key=peers.__getitem__, default="-")
    times = {name: peers.get(name, "-") for name in names}
    verdict = {"best peer": peers.get(best, "-"), "which": best}
    speed_up = peers[best] / ours if peers else "-"
    return {"step": step, "numbapool": ours, **times, **verdict, "speed-up": speed_up}


def measure(
    gpu: bool, progress: Callable[[str], None], shape: tuple[int, ...] = nuclei.SHAPE
) -> tuple[list[dict[str, Any]], str]:
    """Return a row for each step and one for their sums, and a report on the whole pipeline."""
    volume, planted = nuclei.stack(shape)
    own, libraries = (_cupy_array, GPU_PEERS) if gpu else (np.asarray, CPU_PEERS)
    ways = []
    for name, library in libraries.items():
        try:
            ways += [(name, library.own, *one) for one in library.ways()]
        except ModuleNotFoundError:
            continue
    names = list(dict.fromkeys(name for name, *_ in ways))
    # SciPy on the host stands in for a step that no peer gets right, but is then not timed.
    rows, best = [], dict(CPU_PEERS["scipy"].ways())

    def contest(step: str, x: Any) -> Any:
        """Time each library on what the pipeline gives to this step, and return our result."""
        progress(f"{step}: numbapool")
        call, times = partial(nuclei.STEPS[step], x), {}
        expected, ours = _host(call()), timing.milliseconds(call, gpu)
        for name, convert, _, way in (one for one in ways if one[2] == step):
            progress(f"{step}: {name}")
            try:
                theirs = partial(way, convert(_host(x)))
                result, time = _host(theirs()), timing.milliseconds(theirs, gpu)
                _check(step, result, expected, time)
            except Exception as error:
                print(f"\nA way of {name} is left out of {step}: {error!r:.200}", file=sys.stderr)
                continue
            if time < min(times.values(), default=np.inf):
                best[step] = partial(_through_host, way, convert)
            times[name] = min(time, times.get(name, time))
        rows.append(_row(step, ours, times, names))
        return call()

    array = own(volume)
    labels = nuclei.segment(array, {step: partial(contest, step) for step in nuclei.STEPS}).labels
    progress("the whole pipeline")
    whole = timing.milliseconds(partial(nuclei.segment, array), gpu)
    said = _compare(_host(labels), nuclei.segment(volume, best, _grow_in_scipy).labels, planted)
    if paired := [row for row in rows if row["which"] != "-"]:
        ours, theirs = (sum(row[key] for row in paired) for key in ("numbapool", "best peer"))
        rows.append(_row(f"sum of {len(paired)}", ours, {"each step's": theirs}, names))
    return rows, f"{said}\nWith thresholds and growing the labels, numbapool takes {whole:.3g} ms."
