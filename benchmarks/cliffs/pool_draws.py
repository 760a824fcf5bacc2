"""Seeded random calls of pooling and dilation, in shapes that no kernel was tuned for."""

from __future__ import annotations

import math
import random
from typing import NamedTuple

#: For each kind of array: its memory order, and some choices of channels and lengths.
_ARRAYS = {
    "maps": ("first", [(64, 55, 55), (32, 113, 113), (96, 27, 27), (48, 61, 97), (16, 128, 256)]),
    "tiny planes": ("first", [(512, 4, 4), (512, 7, 7), (256, 5, 9), (256, 13, 13)]),
    "one plane": ("first", [(1, 0, 2003), (1, 0, 4096)]),
    "pixels": ("last", [(1, 479, 641), (3, 479, 641), (3, 224, 224), (4, 257, 251)]),
    "channels last": ("last", [(57, 53, 47), (64, 56, 56), (256, 14, 14)]),
    "signals": ("first", [(1, 0), (8, 16001), (64, 257)]),
    "series": ("leading", [(1, 365, 0), (1, 0, 331)]),
    "volumes": ("first", [(1, 67, 101, 103), (16, 16, 56, 56), (4, 32, 64, 64)]),
    "Fortran": ("Fortran", [(1, 0, 1501), (3, 479, 641), (1, 67, 101, 103)]),
}
_WINDOWS = (2, 2, 2, 2, 3, 3, 3, 3, 3, 4, 5, 5, 7, 8, 9, 11, 15, 16, 25, 31, 50, 101)
_FLOATS = ("float32",) * 5 + ("float16", "bfloat16", "float64")
#: For each operation, what a call may ask for. "saved" is a gradient from offsets, or given `y`.
_OUTPUTS = {
    "max": ("result", "result", "result", "indices", "gradient", "saved"),
    "mean": ("result", "result", "gradient"),
    "lp": ("result", "result", "gradient", "saved"),
    "adaptive max": ("result", "indices", "gradient"),
    "adaptive mean": ("result", "gradient"),
    "box": ("result",),
    "disk": ("result",),
}
_SHARES = (30, 24, 12, 6, 8, 10, 10)


class Draw(NamedTuple):
    """One call on an array of a batch, channels, and one to three more axes."""

    operation: str
    output: str
    dtype: str
    #: Where the channels are in memory: "first" or "last". Or "Fortran", or "leading", which is
    #: as "first" but pools only the axis after the channels.
    order: str
    shape: tuple[int, ...]
    #: The taps along an axis, or an adaptive result's length.
    window: int
    stride: int
    padding: int
    dilation: int
    p: float

    @property
    def morphs(self) -> bool:
        """Whether the call is a dilation, and not pooling."""
        return self.operation in ("box", "disk")

    @property
    def kind(self) -> str:
        """The row of the summary that counts the call."""
        return "dilation" if self.morphs else "pooling"

    @property
    def function(self) -> str:
        """The name of a pooling function, in numbapool and but for its rank in PyTorch."""
        return self.operation.replace("mean", "avg").replace(" ", "_") + "_pool"

    @property
    def axes(self) -> tuple[int, ...]:
        """The pooled axes."""
        return (2,) if self.order == "leading" else tuple(range(2, len(self.shape)))

    @property
    def memory_order(self) -> tuple[int, ...]:
        """The axes, from the slowest in memory to the fastest."""
        axes = tuple(range(len(self.shape)))
        return {"last": (0, *axes[2:], 1), "Fortran": axes[::-1]}.get(self.order, axes)

    @property
    def terms_per_cell(self) -> float:
        """The work of a peer that visits each window's taps."""
        return 1 if "adaptive" in self.operation else (self.window / self.stride) ** len(self.axes)

    @property
    def name(self) -> str:
        """Describe the call in one line."""
        call = f"{self.operation} {self.window}"
        if self.operation in ("max", "mean", "lp"):
            call += f"/{self.stride}/{self.padding}"
        details = [
            f"dilation {self.dilation}" * (self.dilation > 1),
            f"p={self.p}" * (self.operation == "lp"),
            self.output * (self.output != "result"),
            self.dtype,
            "\N{MULTIPLICATION SIGN}".join(map(str, self.shape))
            + f" {self.order}" * (self.order != "first"),
        ]
        return ", ".join([call, *filter(None, details)])


def _unsized(rng: random.Random) -> Draw:
    """Draw a call whose shape has a 0 for the length that is still to be chosen."""
    order, items = _ARRAYS[rng.choice(list(_ARRAYS))]
    item = rng.choice(items)
    (operation,) = rng.choices(list(_OUTPUTS), _SHARES)
    output, window = rng.choice(_OUTPUTS[operation]), rng.choice(_WINDOWS)
    stride = rng.choice([1, 2, min(3, window), window, window])
    padding, dilation = rng.choice([0, (window - 1) // 2]), rng.choice([1] * 7 + [2, 3])
    dtype = rng.choice(_FLOATS + ("uint8", "uint16") * (output == "result" and operation != "lp"))
    if operation in ("box", "disk"):
        window, stride = window | 1, 1
        dtype = rng.choice(["uint8", "uint8", "uint16", "float32", "float32", "float64"])
    elif "adaptive" in operation:
        window = rng.choice([1, 1, 2, 3, 7, 12, 32])
    shape = int(0 in item), *item
    padding, dilation = padding * (operation != "lp"), dilation if operation == "max" else 1
    p = rng.choice([1, 1.5, 2, 2, 2.5, 3])
    return Draw(operation, output, dtype, order, shape, window, stride, padding, dilation, p)


def draws(count: int, seed: int, cells: int, most_terms: int) -> list[Draw]:
    """Draw calls on about so many cells, or on down to a 16th of them to spare the peers.

    The calls are the same for any `cells`, if `most_terms` grows with it.
    """
    rng, found = random.Random(seed), list[Draw]()
    while len(found) < count:
        draw = _unsized(rng)
        reach = (draw.window - 1) * draw.dilation + 1
        lengths = [draw.shape[axis] or math.inf for axis in draw.axes]
        size = min(cells, most_terms / draw.terms_per_cell)
        if (
            reach > min(lengths)
            or size < cells / 16
            or (draw.operation == "disk" and not lengths[1:])
        ):
            continue
        length = max(1, round(size / math.prod(filter(None, draw.shape))))
        # A plane gets an odd length, and a batch an ordinary one.
        length = max(length, reach) | 1 if draw.shape[0] else length
        found.append(draw._replace(shape=tuple(one or length for one in draw.shape)))
    return found
