"""The workloads and their targets."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

#: No slower than the fastest peer. The rest is noise.
AS_FAST = 0.95


class Target(NamedTuple):
    """The most floors, and the least speed-up on the fastest peer."""

    floors: float = math.inf
    speed_up: float = AS_FAST


def _both(*limits: float) -> tuple[Target, Target]:
    return Target(*limits), Target(*limits)


def _faster(cpu: float, gpu: float) -> tuple[Target, Target]:
    return Target(speed_up=cpu), Target(speed_up=gpu)


@dataclass(frozen=True)
class Pooling:
    """One pooling workload. A training row is a forward pass and then a backward pass."""

    name: str
    operation: str  # "max", "mean", "l2", or "adaptive", whose window is its output size
    window: int
    stride: int
    padding: int
    #: Items in a batch on the CPU and on the GPU, then one item's channels and lengths.
    batch: tuple[int, int]
    item: tuple[int, ...]
    channels_last: bool = False
    dtype: str = "float32"
    train: bool = False
    #: On the CPU and on the GPU.
    targets: tuple[Target, Target] = (Target(1.5), Target(1.25))

    @property
    def geometry(self) -> tuple[int, ...]:
        """Window, stride and padding, or else the output size."""
        return (
            (self.window,)
            if self.operation == "adaptive"
            else (self.window, self.stride, self.padding)
        )

    def shape(self, gpu: bool) -> tuple[int, ...]:
        """Return the input's shape with channels second, whatever its memory order."""
        return self.batch[gpu], *self.item

    def trained(self) -> Pooling:
        """Return the training row for this one."""
        return replace(
            self, name=f"{self.name}-train", train=True, targets=(Target(2, 2), Target(1.5, 2))
        )


@dataclass(frozen=True)
class Dilation:
    """One dilation that keeps its input's shape."""

    name: str
    #: "box" and its size, "round" and its radius, or "weights" and their size, for NHWC.
    element: str
    size: int
    dtype: str
    #: On the CPU and on the GPU.
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    targets: tuple[Target, Target] = _both()

    def shape(self, gpu: bool) -> tuple[int, ...]:
        """Return the input's shape."""
        return self.shapes[gpu]


@dataclass(frozen=True)
class Rearranging:
    """Space-to-batch, or its inverse, of a float32 NCHW array."""

    name: str
    block: int
    padding: int
    batch: tuple[int, int]
    item: tuple[int, ...]
    inverse: bool = False
    targets: tuple[Target, Target] = (Target(1.5), Target(1.25))

    def shape(self, gpu: bool) -> tuple[int, ...]:
        """Return the shape of the array that is not packed."""
        return self.batch[gpu], *self.item


@dataclass(frozen=True)
class Statistic:
    """A statistic of float32 cells over a footprint, or over windows with gaps."""

    name: str
    #: On the CPU and on the GPU.
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    #: The length of a rolling window, or the radius of a disk.
    size: int
    targets: tuple[Target, Target]

    def shape(self, gpu: bool) -> tuple[int, ...]:
        """Return the input's shape."""
        return self.shapes[gpu]


@dataclass(frozen=True)
class Ranking:
    """A median or a majority."""

    name: str
    #: A median filter over a "box" or a "disk", a "rolling" median, a "majority" of blocks, or a
    #: "majority filter"; and the window's length or radius.
    work: str
    size: int
    #: On the CPU and on the GPU.
    dtypes: tuple[str, str]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    targets: tuple[Target, Target] = _both()

    def shape(self, gpu: bool) -> tuple[int, ...]:
        """Return the input's shape."""
        return self.shapes[gpu]


@dataclass(frozen=True)
class Weighted:
    """A weighted sum."""

    name: str
    #: A "blur" and its sigma, a "correlation" and its length, or "areas" and their number.
    work: str
    size: int
    #: On the CPU and on the GPU.
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    targets: tuple[Target, Target]
    dtype: str = "float32"

    def shape(self, gpu: bool) -> tuple[int, ...]:
        """Return the input's shape."""
        return self.shapes[gpu]


@dataclass(frozen=True)
class Distance:
    """The distance transform of a mask of blobs, or with a `radius` its dilation by a ball."""

    name: str
    #: That of the blur that makes blobs of noise.
    sigma: int
    #: On the CPU and on the GPU.
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    targets: tuple[Target, Target]
    radius: int = 0

    def shape(self, gpu: bool) -> tuple[int, ...]:
        """Return the input's shape."""
        return self.shapes[gpu]


Row = Pooling | Dilation | Rearranging | Statistic | Ranking | Weighted | Distance


def _cubes(cpu: int, gpu: int, rank: int = 2) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (cpu,) * rank, (gpu,) * rank


_RESNET = Pooling("resnet", "max", 3, 2, 1, (32, 128), (64, 112, 112))
_INCEPTION = Pooling("inception", "mean", 3, 1, 1, (64, 256), (288, 35, 35))
_L2 = replace(_RESNET, name="l2", operation="l2", padding=0)
_GLOBAL = Pooling("global", "adaptive", 1, 0, 0, (256, 1024), (2048, 7, 7))
_ADAPTIVE = Pooling(
    "adaptive",
    "adaptive",
    7,
    0,
    0,
    (32, 128),
    (512, 38, 38),
    targets=(Target(2, 1.5), Target(1.5, 1.5)),
)
#: A GPU's time for one small image is that of a call.
_LONE = Target(speed_up=1), Target(speed_up=0)
_PACKING = Rearranging("space-to-batch", 2, 2, (8, 32), (256, 96, 96))
_MIXED, _FLOATS, _SHORTS = ("uint16", "float32"), ("float32",) * 2, ("uint16",) * 2
_VOLUMES = (128, 256, 256), (256, 512, 512)
_LABELS = ("uint32",) * 2, _VOLUMES

ROWS: tuple[Row, ...] = (
    _RESNET,
    replace(_RESNET, name="resnet-nhwc", channels_last=True),
    replace(_RESNET, name="resnet-half", channels_last=True, dtype="float16", batch=(32, 256)),
    _RESNET.trained(),
    Pooling("vgg", "max", 2, 2, 0, (16, 64), (128, 112, 112)),
    _INCEPTION,
    _INCEPTION.trained(),
    _L2,
    _L2.trained(),
    Pooling("video", "max", 2, 2, 0, (2, 8), (64, 16, 112, 112)),
    Pooling(
        "spp", "max", 13, 1, 6, (64, 256), (512, 20, 20), targets=(Target(4, 2.5), Target(4, 2))
    ),
    Dilation("box3", "box", 3, "uint8", _cubes(4096, 16384), _both(2)),
    Dilation("box9", "box", 9, "uint16", _cubes(4099, 9001), (Target(), Target(2))),
    Dilation("box31", "box", 31, "float32", _cubes(4096, 8192), _both(4, 1.5)),
    Dilation("disk7", "round", 7, "uint8", _cubes(4096, 8192), (Target(speed_up=3), Target(6, 20))),
    Dilation("disk25", "round", 25, "uint16", _cubes(2048, 4096), _faster(10, 30)),
    Dilation("ball5", "round", 5, "uint16", _cubes(128, 256, 3), _faster(50, 10)),
    Dilation(
        "weighted",
        "weights",
        5,
        "float32",
        ((4, 256, 256, 32), (32, 256, 256, 32)),
        _faster(2, 1.5),
    ),
    _GLOBAL,
    _GLOBAL.trained(),
    Pooling("global-one", "adaptive", 1, 0, 0, (1, 1), (96, 56, 56), True, targets=_LONE),
    Pooling("mean-one", "mean", 2, 2, 0, (1, 1), (256, 28, 28), True, targets=_LONE),
    _ADAPTIVE,
    _ADAPTIVE.trained(),
    _PACKING,
    replace(_PACKING, name="batch-to-space", inverse=True),
    Statistic("rolling-std", ((3650, 2048), (3650, 4096)), 31, (Target(speed_up=2), Target(4))),
    Statistic("focal-mean", _cubes(4096, 8192), 10, (Target(speed_up=2.5), Target(12))),
    Statistic("masked-mean", ((32, 512, 768), (256, 512, 768)), 0, _faster(1, 1)),
    Ranking("median3", "box", 3, _MIXED, _cubes(2048, 8192), (Target(speed_up=1.5), Target(1.5))),
    Ranking("median5", "box", 5, _MIXED, _cubes(2048, 8192), _faster(2, 5)),
    Ranking("median333", "box", 3, _MIXED, ((64, 256, 256), (256, 512, 512)), _faster(100, 5)),
    Ranking("median15", "box", 15, _FLOATS, _cubes(1024, 4096), _faster(30, 60)),
    Ranking("median15-u8", "box", 15, ("uint8",) * 2, _cubes(1024, 4096), _faster(1.5, 50)),
    Ranking("median-disk", "disk", 10, _SHORTS, _cubes(1024, 4096), _faster(40, 60)),
    Ranking("median555", "box", 5, _SHORTS, ((64, 128, 128), (128, 256, 256)), _faster(15, 5)),
    Ranking("rolling-median", "rolling", 31, _FLOATS, ((3650, 2048), (3650, 4096)), _faster(5, 2)),
    Ranking("majority", "majority", 2, *_LABELS, (Target(speed_up=3), Target(1.5, 0))),
    Ranking("majority333", "majority filter", 3, *_LABELS, (Target(speed_up=3), Target(15, 0))),
    Weighted("blur1", "blur", 1, _cubes(4096, 8192), _both(1.5)),
    Weighted("blur2", "blur", 2, _cubes(4096, 8192), _both(1.5)),
    Weighted("blur8", "blur", 8, _cubes(4096, 8192), _faster(2.5, 15)),
    Weighted("blur-u8", "blur", 2, _cubes(4096, 8192), _faster(1.5, 10), "uint8"),
    Weighted("blur3d", "blur", 2, _VOLUMES, _faster(5, 10)),
    Weighted("correlate5", "correlation", 5, _cubes(4096, 8192), _both(1.5)),
    Weighted("area", "areas", 1500, _cubes(4096, 8192), (Target(speed_up=2.5), Target(1.5))),
    Distance("distance2d", 24, _cubes(4096, 8192), _faster(3, 3)),
    Distance("distance3d", 8, _VOLUMES, _faster(4, 3)),
    Distance("ball20", 8, _VOLUMES, _faster(10, 5), 20),
)
#: How time grows with an element's size.
SWEEP: tuple[Row, ...] = (
    *(
        Dilation(f"box {size}", "box", size, "float32", _cubes(4096, 8192))
        for size in (3, 7, 9, 15, 31, 61, 101, 301)
    ),
    *(
        Dilation(f"disk {radius}", "round", radius, "uint16", _cubes(2048, 4096))
        for radius in (1, 3, 6, 12, 25, 50)
    ),
)
#: The same for medians.
MEDIANS: tuple[Row, ...] = tuple(
    Ranking(f"{dtype} {size}", "box", size, (dtype, dtype), _cubes(1024, 4096))
    for dtype in ("float32", "uint8")
    for size in (3, 5, 7, 9, 15, 31, 61, 101, 201)
)
