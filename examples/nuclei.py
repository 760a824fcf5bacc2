"""Segments the nuclei of a made-up fluorescence stack, and draws one slice at four stages."""

from __future__ import annotations

import argparse
import struct
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import numbapool

SHAPE = 48, 384, 384
#: In µm: slices 1 apart, and a camera's 6.5 µm pixels behind a 20x objective.
SPACING = 1.0, 0.325, 0.325
#: In µm. The nuclei's radii lie between these.
SMALLEST, LARGEST = 3.5, 5.0
#: In counts above the background. It is about half of what the dimmest nucleus gives.
THRESHOLD = 110


def box(reach: float) -> tuple[int, ...]:
    """Return the lengths of a box that reaches so many µm each way."""
    return tuple(2 * round(reach / step) + 1 for step in SPACING)


#: A blur of 0.5 µm evens out shot noise and chromatin.
SIGMA = tuple(0.5 / step for step in SPACING)
#: No nucleus can hold this box, so what does is background.
BACKGROUND = box(1.5 * LARGEST)
#: In µm. Specks and threads that cannot hold a ball of this radius are debris.
DEBRIS = 1.2
BALL = numbapool.ball(DEBRIS, SPACING)
#: A nucleus has one centre within this box.
CENTRE = box(2.0)
#: In µm. No part of a nucleus is farther from its centre. Dask needs such a bound for its halos.
REACH = 1.5 * LARGEST

#: Each step takes an array of NumPy, CuPy or Dask, and returns the same kind.
Step = Callable[[Any], Any]


def grow(peaks: Any) -> Any:
    """Give each cell the number of its nearest peak. Equal peaks close together count once."""
    seeds = peaks * peaks.ravel().cumsum(axis=0, dtype=np.int32).reshape(peaks.shape)
    seeds = seeds * (numbapool.dilate(seeds, size=CENTRE) == seeds)
    return numbapool.expand_labels(seeds, REACH, spacing=SPACING)


STEPS: Mapping[str, Step] = {
    "median": lambda x: numbapool.median_pool(x, (3, 3, 3), 1, "same", mode="nearest"),
    "blur": lambda x: numbapool.gaussian_blur(x, SIGMA, mode="nearest", dtype=np.float32),
    "top-hat": lambda x: numbapool.white_tophat(x, size=BACKGROUND),
    "opening": lambda x: numbapool.opening(x, BALL),
    "distance": lambda x: numbapool.distance_transform(x, spacing=SPACING, max_distance=REACH),
    "maxima": lambda x: numbapool.dilate(x, size=CENTRE) == x,
}


class Stages(NamedTuple):
    """A volume without its noise, that without its background, and the nuclei's labels."""

    smooth: Any
    signal: Any
    labels: Any


def segment(volume: Any, steps: Mapping[str, Step] = STEPS, grow: Step = grow) -> Stages:
    """Find the nuclei. Two that touch are parted, as each has its own deepest cell."""
    smooth = steps["blur"](steps["median"](volume))
    signal = steps["top-hat"](smooth)
    mask = steps["opening"](signal > THRESHOLD)
    depth = steps["distance"](mask)
    peaks = steps["maxima"](depth) & (depth > SMALLEST / 2)
    return Stages(smooth, signal, grow(peaks) * mask)


def scatter(extent: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Return the centres and radii, in µm, of whole nuclei. Every fourth touches the one before."""
    centres, radii = np.empty((0, 3)), np.empty(0)
    margin, wanted = LARGEST + 2, extent.prod() / 4000
    for _ in range(round(100 * wanted)):
        radius, centre = rng.uniform(SMALLEST, LARGEST), rng.uniform(margin, extent - margin)
        touches = len(radii) % 4 == 1
        if touches:
            way = rng.standard_normal(3)
            centre = centres[-1] + 0.9 * (radius + radii[-1]) * way / np.linalg.norm(way)
        gaps = np.linalg.norm(centres - centre, axis=1) - radii - radius
        inside = (abs(centre - extent / 2) <= extent / 2 - margin).all()
        if inside and (gaps[: len(gaps) - touches] > 1).all():
            centres, radii = np.vstack([centres, centre]), np.append(radii, radius)
        if len(radii) >= wanted:
            break
    return centres, radii


def stack(shape: tuple[int, ...] = SHAPE, seed: int = 0) -> tuple[Any, Any]:
    """Return a uint16 volume, and the labels of the nuclei that are planted in it."""
    rng, extent = np.random.default_rng(seed), np.multiply(shape, SPACING)
    axes = [step * np.arange(length) for length, step in zip(shape, SPACING, strict=True)]
    planted, glow, nearest = np.zeros(shape, np.int32), np.zeros(shape), np.ones(shape)
    for label, (centre, radius) in enumerate(zip(*scatter(extent, rng), strict=True), 1):
        near = [abs(axis - at) < 1.5 * radius for axis, at in zip(axes, centre, strict=True)]
        cells, stretch = np.ix_(*near), rng.uniform(0.9, 1.1, 3)
        z, y, x = ((axes[n][cells[n]] - centre[n]) / stretch[n] for n in range(3))
        away = np.sqrt(z**2 + y**2 + x**2) / radius
        planted[cells] = np.where(away < nearest[cells], label, planted[cells])
        nearest[cells] = np.minimum(away, nearest[cells])
        chromatin = 1 + 0.2 * np.sin(1.7 * z + label) * np.sin(2.1 * y) * np.sin(1.9 * x + y)
        soft_edge = 1 / (1 + np.exp((away - 1) * radius / 0.25))
        glow[cells] = np.maximum(glow[cells], rng.uniform(200, 400) * chromatin * soft_edge)
    z, y, x = np.ix_(*axes)
    haze = 150 + 400 * np.exp(-((y - 30) ** 2 + (x - 85) ** 2) / 60**2 - z / 100)
    volume = rng.poisson(glow + haze).astype(np.uint16)
    volume[:, rng.random(shape[1:]) < 0.002] = 4095  # A hot pixel is hot in every slice.
    return volume, planted


def count(labels: Any) -> int:
    """Return the number of different labels, without the background."""
    return len(np.unique(labels[labels > 0]))


def matches(labels: Any, others: Any) -> Any:
    """Return the intersection over the union for each pair of nuclei where that is above a half."""
    both = (labels > 0) & (others > 0)
    base = int(others.max()) + 1
    pairs, shared = np.unique(labels[both].astype(int) * base + others[both], return_counts=True)
    sizes = np.bincount(labels.ravel())[pairs // base] + np.bincount(others.ravel())[pairs % base]
    overlaps = shared / (sizes - shared)
    return overlaps[overlaps > 0.5]


def draw(volume: Any, stages: Stages, path: Path) -> None:
    """Write the middle slice of the volume and of each stage, side by side, as a PNG."""
    greys, colours, middle = 64, 191, len(volume) // 2
    *images, labels = (one[middle] for one in (volume, *stages))
    panels = [np.clip(image * (greys / 900), 0, greys - 1) for image in images]
    panels.append(np.where(labels, greys + labels % colours, 0))
    picture = np.hstack([np.pad(one, 2, constant_values=greys - 1) for one in panels])
    palette = [
        np.linspace([0] * 3, [255] * 3, greys),
        np.random.default_rng(0).integers(60, 256, (colours, 3)),
    ]
    chunks = [
        b"IHDR" + struct.pack(">2I5B", *picture.shape[::-1], 8, 3, 0, 0, 0),  # 8 bits, a palette
        b"PLTE" + np.vstack(palette).astype(np.uint8).tobytes(),
        # Each row starts with a 0, for no filter.
        b"IDAT" + zlib.compress(np.pad(picture, [(0, 0), (1, 0)]).astype(np.uint8).tobytes(), 9),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(one)}sI", len(one) - 4, one, zlib.crc32(one)) for one in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def on_a_gpu(volume: Any) -> Stages:
    """Segment a copy in CuPy, and bring the stages back."""
    import cupy

    return Stages(*map(cupy.asnumpy, segment(cupy.asarray(volume))))


def through_dask(volume: Any) -> Stages:
    """Segment lazily, in chunks of half of each axis, and compute the stages."""
    import dask.array as da

    chunks = tuple(-(-length // 2) for length in volume.shape)
    return Stages(*da.compute(*segment(da.from_array(volume, chunks))))


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--gpu", action="store_true", help="run on a GPU; needs CuPy")
    choice.add_argument("--dask", action="store_true", help="run chunk by chunk; needs Dask")
    parser.add_argument("--output", type=Path, default="nuclei.png", help="default: nuclei.png")
    options = parser.parse_args()
    if not options.output.parent.is_dir():
        parser.error(f"--output: there is no folder {options.output.parent}")
    volume, planted = stack()
    stages = (on_a_gpu if options.gpu else through_dask if options.dask else segment)(volume)
    overlaps = matches(stages.labels, planted)
    print(f"Found {count(stages.labels)} nuclei, and {count(planted)} were planted.")
    print(f"{len(overlaps)} match, with a mean intersection over union of {overlaps.mean():.2f}.")
    draw(volume, stages, options.output)
    print(f"{options.output} shows a slice: raw, denoised, without its background, and labelled.")


if __name__ == "__main__":
    main()
