"""A stage as a kernel sees it: some numbers, a table of floats, and one of starts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.linear import Scalars
from numbapool._geometry.border import UNKNOWN_BORDER, Border
from numbapool._geometry.filters import NO_WEIGHT, Gains
from numbapool._geometry.pitches import UNKNOWN_PITCHES, Pitches
from numbapool._jit.lanes import Lanes, Symbol
from numbapool._kernels.broadcast import Broadcast, baked_broadcast
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider
from numbapool._kernels.lines.stages import Stage
from numbapool._kernels.trees import Tree, refill

#: Each list of weights starts at a multiple of so many entries.
ALIGNED = 4


class Ends(NamedTuple):
    """Where some `Gains` are among the floats: their head, a 1, and their tail."""

    at: Lanes
    #: They start at `first`. The positions from `head` to `last` have the 1, and `tail` follow.
    first: Lanes
    head: Lanes
    last: Lanes
    tail: Lanes

    def entry(self, position: Lanes) -> Lanes:
        """Return where the gain of a position is. One beyond them gets some gain too."""
        head = np.minimum(np.maximum(position, self.first), self.head) - self.first
        return self.at + head + np.minimum(np.maximum(position - self.last, 0), self.tail)

    def are_plain(self, first: Lanes, last: Lanes) -> Lanes:
        """Tell whether a range of positions is on the axis, and has the gain 1."""
        return (first >= self.head) & (last <= self.last)


class Line(NamedTuple):
    """A `Filter`."""

    border: Border
    results: Lanes
    phases: Divider
    advance: Lanes
    taps: Lanes
    dilation: Lanes
    #: Where the first result's taps start.
    origin: Lanes
    #: Where its entries start in the two tables.
    firsts: Lanes
    weights: Lanes
    gains_in: Ends
    gains_out: Ends

    def start(self, result: Lanes, first_at: Callable[[Lanes], Lanes]) -> tuple[Lanes, Lanes]:
        """Return where a result's taps start, and its phase, given a way to read the starts."""
        if not isinstance(self.phases.divisor, Symbol) and self.phases.divisor == 1:
            return result * self.advance + self.origin, result * 0
        period, phase = self.phases.divide(result)
        return period * self.advance + first_at(self.firsts + phase), phase


class Frame(NamedTuple):
    """The numbers of a stage."""

    outer: Lanes
    depth: Line
    height: Line
    width: Line
    inner: Lanes
    #: As in `Channels`, and the entries of one channel's weights.
    channel_pitch: Divider
    channels: Divider
    channel_entries: Lanes
    broadcast: Broadcast
    pitches: Pitches

    def baked(self, stage: Stage) -> Frame:
        """Return what a kernel has as constants: an idle depth, and which axes have one phase."""
        baked = _UNKNOWN._replace(broadcast=baked_broadcast(self.broadcast))
        if not stage.is_specialised:
            return baked
        depth, height, width = (
            line._replace(phases=Divider.of(1)) if own.phases == 1 else line
            for line, own in zip(baked[1:4], stage.filters, strict=True)
        )
        is_flat = stage.filters[0].idle and self.depth.results == 1
        baked = baked._replace(depth=self.depth if is_flat else depth, height=height, width=width)
        if self.channels.divisor > 1:
            return baked
        return baked._replace(channel_pitch=Divider.of(1), channels=Divider.of(1))

    @property
    def is_flat(self) -> bool:
        """Of one that is baked: whether there is only one layer, which is not filtered."""
        return self.depth.taps is not None

    def channel_start(self, result: Lanes) -> Lanes:
        """Return how far into dense weights those of an element of the result start."""
        return self.channels.divide(self.channel_pitch.divide(result)[0])[1] * self.channel_entries


_ENDS = Ends(*[None] * len(Ends._fields))
_LINE = Line._make([UNKNOWN_BORDER, None, UNKNOWN_DIVIDER, *[None] * 6, _ENDS, _ENDS])
_UNKNOWN = Frame(
    None, _LINE, _LINE, _LINE, None, UNKNOWN_DIVIDER, UNKNOWN_DIVIDER, None, (), UNKNOWN_PITCHES
)


class Tables(NamedTuple):
    """The arrays of a stage. The floats start with its `Scalars`."""

    floats: NDArray[Any]
    #: For each of those: a position in the caller's weights, or `NO_WEIGHT`. None if all are that.
    picks: NDArray[np.int64] | None
    firsts: NDArray[np.int64]


def dense_positions(stage: Stage) -> NDArray[np.int64]:
    """Return where each dense weight is: by its channel, and by a phase and a tap for each axis."""
    _, length, apart = stage.channels or (1, 1, 0)
    positions = np.arange(length) * apart
    for own in stage.filters:
        along = own.weights if own.is_given else np.zeros((1, 1), np.int64)
        exists = np.logical_and.outer(positions != NO_WEIGHT, along != NO_WEIGHT)
        positions = np.where(exists, np.add.outer(positions, along), NO_WEIGHT)
    return positions


def framed(
    stage: Stage, weights: Sequence[NDArray[Any]], channels: int = 1
) -> tuple[Frame, Tables]:
    """Describe a stage, given each axis's weights as its kernel wants them.

    Dense weights stand in the place of one axis's, for so many `channels` in turn.
    """
    #: By where they start.
    parts: dict[int, NDArray[Any]] = {0: np.array(stage.scalars, float)}
    size = len(stage.scalars)

    def listed(array: NDArray[Any]) -> int:
        nonlocal size
        start = size + -size % ALIGNED
        parts[start], size = array.ravel(), start + array.size
        return start

    def ends(gains: Gains, length: int) -> Ends:
        head, tail = gains.before + len(gains.head), len(gains.tail)
        return Ends(listed(gains.listed), gains.before, head, length - gains.after - tail - 1, tail)

    lines, firsts = [], itertools.accumulate((one.phases for one in stage.filters), initial=0)
    for own, first, table in zip(stage.filters, firsts, weights, strict=False):
        span = own.span
        gains = ends(own.gains_in, span.cells), ends(own.gains_out, span.windows)
        steps = Divider.of(own.phases), own.advance, own.taps, own.dilation, own.firsts[0]
        lines.append(Line(Border.of(span), span.windows, *steps, first, listed(table), *gains))
    pitch, entries = stage.channels.pitch if stage.channels else 1, max(map(np.size, weights))
    by_channel = Divider.of(pitch), Divider.of(channels), entries // channels
    frame = Frame(stage.outer, *lines, stage.inner, *by_channel, stage.broadcast, stage.pitches)  # type: ignore[arg-type, call-arg]

    floats = np.zeros(size, stage.formula.work)
    is_given = any(part.dtype.kind == "i" for part in parts.values())
    picks = np.full(size, NO_WEIGHT) if is_given else None
    with np.errstate(over="ignore", under="ignore"):
        for start, part in parts.items():
            table = picks if picks is not None and part.dtype.kind == "i" else floats
            table[start : start + part.size] = part
    return frame, Tables(floats, picks, np.concatenate([one.firsts for one in stage.filters]))


def scalars_in(read: Callable[[int], Lanes]) -> Scalars:
    """Return a stage's scalars, given a way to read its floats."""
    return Scalars(*map(read, range(len(Scalars._fields))))


def blank(tree: Tree) -> Tree:
    """Return some numbers as they are baked, if all are passed at run time."""
    return refill(tree, itertools.repeat(None))
