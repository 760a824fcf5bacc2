"""The workloads and their targets."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Row:
    """One workload. A training row is a forward pass and then a backward pass."""

    name: str
    operation: str  # "max", "mean" or "l2"
    window: int
    stride: int
    padding: int
    #: Items in a batch on the CPU and on the GPU, then one item's channels and lengths.
    batch: tuple[int, int]
    item: tuple[int, ...]
    channels_last: bool = False
    dtype: str = "float32"
    train: bool = False

    @property
    def geometry(self) -> tuple[int, int, int]:
        """Window, stride and padding."""
        return self.window, self.stride, self.padding

    def shape(self, gpu: bool) -> tuple[int, ...]:
        """Return the input's shape with channels second, whatever its memory order."""
        return self.batch[gpu], *self.item

    def target(self, gpu: bool) -> tuple[float, float]:
        """Return the most floors, and the least speed-up on the fastest peer (5% is noise)."""
        if self.train:
            return (1.5 if gpu else 2.0), 2.0
        return (1.25 if gpu else 1.5), 0.95


_RESNET = Row("resnet", "max", 3, 2, 1, (32, 128), (64, 112, 112))
_INCEPTION = Row("inception", "mean", 3, 1, 1, (64, 256), (288, 35, 35))
_L2 = replace(_RESNET, name="l2", operation="l2", padding=0)

ROWS = (
    _RESNET,
    replace(_RESNET, name="resnet-nhwc", channels_last=True),
    replace(_RESNET, name="resnet-half", channels_last=True, dtype="float16", batch=(32, 256)),
    replace(_RESNET, name="resnet-train", train=True),
    Row("vgg", "max", 2, 2, 0, (16, 64), (128, 112, 112)),
    _INCEPTION,
    replace(_INCEPTION, name="inception-train", train=True),
    _L2,
    replace(_L2, name="l2-train", train=True),
    Row("video", "max", 2, 2, 0, (2, 8), (64, 16, 112, 112)),
)
