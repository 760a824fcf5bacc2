"""Chooses the kernel for a stage, and its tiles."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.lines.stages import Stage
from numbapool.cuda.lines.rows import RUN, Shared
from numbapool.cuda.runtime.driver import MOST_SHARED_BYTES, WARP

#: The threads of a block, and of one whose windows slide along the width with a halo of more
#: columns than a warp has threads.
THREADS, WIDE_THREADS = 128, 256
#: The `launch_bounds` that leave a thread 72 registers, and 80 to slide among channels.
BOUNDS, CHANNEL_BOUNDS = (448, 2), (256, 3)
#: The float32 results of a thread whose rows share their cells. Otherwise it has half as many.
ROWS = 16
#: The taps that are loaded together: of short dense weights, and of others.
SHORT_CHUNK, CHUNK = 5, 9
#: A thread asks for the cells that are this far ahead. Its successors find them in the cache.
AHEAD_BYTES = 2**20
#: A strip is widened to so many times its halo, as far as there is room.
HALOS = 8
#: The channels of a strip, where a pixel has more. Their float32 fill a sector of memory.
CHANNELS = 8
#: Each tap along the depth goes through all of those along the height. More do not pay.
MOST_FUSED_TAPS = 16
#: An array with fewer rows leaves a thread only one.
FEW_ROWS = 3


class Strip(NamedTuple):
    """The columns of a block that fuses the width."""

    pixels: int
    channels: int
    #: The pixels that it keeps the sums of.
    staged: int


def turned(stage: Stage) -> Stage:
    """Return a stage as the kernels are to see it. A lone axis may be better as the height."""
    depth, height, width = stage.filters
    if not (depth.idle and height.idle):
        return stage
    suits_strips = height.span.cells >= FEW_ROWS and strip_of(stage)
    is_long = width.is_steady and width.taps > SHORT_CHUNK and not suits_strips
    return stage.turned if stage.inner >= CHANNELS or is_long else stage


def thread_shape(stage: Stage) -> tuple[int, int]:
    """Return a `Variant`'s rows and its chunk."""
    (_, height, width), channels = stage.filters, stage.channels
    if not stage.is_specialised:
        return ROWS // 2, 0
    if height.span.windows < FEW_ROWS:
        return 1, 0
    row = width.span.windows * stage.inner
    varies = channels and channels.length > 1 and row <= channels.pitch < row * height.span.windows
    if varies or not height.is_steady or height.dilation > 1:
        return ROWS // 2, 0
    is_short = channels and height.taps <= SHORT_CHUNK
    return ROWS * 4 // stage.formula.work.itemsize, SHORT_CHUNK if is_short else CHUNK


def row_chunk(stage: Stage) -> int:
    """Return that of a `Variant`, if the width is fused."""
    width = stage.filters[2]
    slides = width.is_steady and width.dilation == 1 and width.taps > 1 and not stage.channels
    return CHUNK * (slides and stage.is_specialised)


def bounds(stage: Stage) -> tuple[int, int]:
    """Return the `launch_bounds`."""
    most, blocks = CHANNEL_BOUNDS if row_chunk(stage) and stage.inner > 1 else BOUNDS
    return most, ceil_divide(blocks, stage.formula.parts)


def threads_for(stage: Stage) -> int:
    """Return the most threads of a block that fuses the width."""
    halo = stage.filters[2].taps * min(stage.inner, CHANNELS)
    return WIDE_THREADS if row_chunk(stage) and halo > WARP else THREADS


def ahead(stage: Stage) -> int:
    """Return that of a `Tiling`."""
    row = stage.filters[2].span.cells * stage.inner
    return min(ceil_divide(AHEAD_BYTES, row * stage.formula.read[0].itemsize), stage.cells // row)


def pixel_bytes(stage: Stage, channels: int) -> int:
    """Return the shared memory that a pixel takes, for one part of a state."""
    shared = Shared(stage.formula.work, thread_shape(stage)[0])
    return shared.group * shared.pitch * shared.work.itemsize * channels


def idle_pixels(stage: Stage) -> int:
    """Return how far beyond a strip's sums its runs may load."""
    return row_chunk(stage) and RUN + row_chunk(stage)


def strip_of(stage: Stage) -> Strip | None:
    """Return the strip of a stage whose width is to be fused."""
    width, threads = stage.filters[2], threads_for(stage)
    if stage.channels or width.taps == 1 or width.slack:
        return None
    channels, results = ceil_divide(stage.inner, ceil_divide(stage.inner, CHANNELS)), width.span[1]

    def staged(pixels: int) -> int:
        return width.spread(pixels) - 1 + width.extent

    room = MOST_SHARED_BYTES // (pixel_bytes(stage, channels) * stage.formula.parts)
    columns = max(room - idle_pixels(stage), 0) * channels // WARP * WARP
    most = min(threads * ceil_divide(HALOS * staged(1) * channels, threads), columns) // channels
    pixels = bisect_right(range(1, min(results, most) + 1), most, key=staged)
    if not pixels or (pixels < results and 4 * width.spread(pixels + 1) < staged(pixels)):
        return None
    unit = max(CHANNELS // channels, 1) if pixels < 4 * CHANNELS else CHANNELS
    if unit <= pixels < results:  # Strips start at sectors, and share the width evenly.
        pixels = ceil_divide(results, ceil_divide(results, pixels - pixels % unit))
        pixels += -pixels % unit
    return Strip(pixels, channels, staged(pixels))


def fuses(stage: Stage) -> bool:
    """Tell whether the axes of a stage are done sooner together than apart."""
    depth, height, width = stage.filters
    if depth.taps > 1 and depth.reads * height.taps > MOST_FUSED_TAPS:
        return False
    return width.taps == 1 or strip_of(stage) is not None
