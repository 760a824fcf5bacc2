"""Chooses the kernel for a stage, and its tiles."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.lines.stages import Stage
from numbapool.cuda.lines.rows import RUN, Shared
from numbapool.cuda.runtime.driver import MOST_SHARED_BYTES, WARP

#: The threads of a block, and the results of a thread whose rows share their cells.
THREADS, ROWS = 256, 16
#: The blocks that must fit in the registers, for a state of one part.
BLOCKS = 4
#: A thread asks for the cells that are this far ahead. Its successors find them in the cache.
AHEAD_BYTES = 2**23
#: The taps that such a thread loads together, for short columns and for others.
CHUNKS = 5, 9
#: The channels of a tile, where a pixel has more. Their float32 fill a sector of memory.
CHANNELS = 8
#: Each tap along the depth goes through all of those along the height. More do not pay.
MOST_FUSED_TAPS = 30


class Strip(NamedTuple):
    """The columns of a block that fuses the width."""

    pixels: int
    channels: int
    #: The pixels that it keeps the sums of.
    staged: int


def turned(stage: Stage) -> Stage:
    """Return a stage as the kernels are to see it. A lone axis is best as the height."""
    depth, height, _ = stage.filters
    return stage.turned if depth.idle and height.idle and stage.inner >= CHANNELS else stage


def thread_shape(stage: Stage) -> tuple[int, int]:
    """Return a `Variant`'s rows and its chunk."""
    (_, height, width), formula, channels = stage.filters, stage.formula, stage.channels
    if not stage.is_specialised:
        return ROWS // 2, 0
    if height.span.windows < 3:
        return 1, 0
    row = width.span.windows * stage.inner
    rows_differ = (
        channels and channels.length > 1 and row <= channels.pitch < row * height.span.windows
    )
    if not height.is_steady or height.dilation > 1 or rows_differ:
        return ROWS // 2, 0
    rows = ROWS * 4 // formula.work.itemsize
    return rows, CHUNKS[bool(not channels or height.taps > CHUNKS[0])]


def bounds(stage: Stage) -> tuple[int, int]:
    """Return the `launch_bounds`."""
    return THREADS, BLOCKS // stage.formula.parts


def ahead(stage: Stage) -> int:
    """Return that of a `Tiling`."""
    row = stage.filters[2].span.cells * stage.inner
    return min(ceil_divide(AHEAD_BYTES, row * stage.formula.read[0].itemsize), stage.cells // row)


def row_chunk(stage: Stage) -> int:
    """Return that of a `Variant`."""
    width = stage.filters[2]
    return CHUNKS[1] * (width.is_steady and width.dilation == 1 and stage.is_specialised)


def column_bytes(stage: Stage) -> int:
    """Return the shared memory that one part of a column's states takes."""
    shared = Shared(stage.formula.work, thread_shape(stage)[0])
    return shared.group * shared.pitch * shared.work.itemsize


def idle_pixels(stage: Stage) -> int:
    """Return how far beyond a tile's sums its runs may load."""
    return row_chunk(stage) and RUN + row_chunk(stage)


def tile_of(stage: Stage) -> Strip | None:
    """Return the tile of a stage whose width is to be fused."""
    width = stage.filters[2]
    if stage.channels or width.taps == 1 or width.slack:
        return None
    channels = ceil_divide(stage.inner, ceil_divide(stage.inner, CHANNELS))
    room, results = (
        MOST_SHARED_BYTES // (column_bytes(stage) * stage.formula.parts),
        width.span.windows,
    )

    def staged(pixels: int) -> int:
        return width.spread(pixels) - 1 + width.extent

    # A tile is widened to leave its halo a small share, as far as there is room.
    wanted = THREADS * ceil_divide(3 * staged(1) * channels, THREADS)
    columns = min(wanted, max(room - idle_pixels(stage) * channels, 0) // WARP * WARP)
    pixels = bisect_right(
        range(1, min(results, columns // channels) + 1), columns // channels, key=staged
    )
    if not pixels or (pixels < results and 4 * width.spread(pixels + 1) < staged(pixels)):
        return None
    if 4 * CHANNELS <= pixels < results:
        pixels -= pixels % CHANNELS  # Then tiles start at sectors.
    return Strip(pixels, channels, staged(pixels))


def fuses(stage: Stage) -> bool:
    """Tell whether the axes of a stage are done sooner together than apart."""
    depth, height, width = stage.filters
    reads = depth.taps * depth.span.windows / max(depth.span.cells, depth.span.windows)
    if depth.taps > 1 and reads * height.taps > MOST_FUSED_TAPS:
        return False
    return width.taps == 1 or tile_of(stage) is not None
