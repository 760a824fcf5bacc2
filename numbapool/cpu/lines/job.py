"""What the CPU's kernel for lines is told, and how its scratch memory is laid out."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State
from numbapool._formulas.linear import Linear, Scalars
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import Broadcast
from numbapool._kernels.lines.frame import Frame, Line, scalars_in
from numbapool._kernels.trees import bind, leaves
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, keep_loops_as_written
from numbapool.cpu.runtime.memory import peek, poke

INDEX, OFFSET = np.dtype(np.int64), np.dtype(np.uint32)
#: The taps along a row that are shifted out of the same registers.
CHUNK = 9
#: A pixel in the border is copied from the same staged row, if it has at most so many channels.
MOST_COPIED = 4


class Tiling(NamedTuple):
    """A tile is a band of rows in a *strip* of columns. Its rows are done a *block* at a time."""

    #: The pixels of a strip's results, the rows of a band and of a block, and how many of the
    #: first two there are.
    pixels: Lanes
    band: Lanes
    block: Lanes
    strips: Lanes
    bands: Lanes
    #: As in `Filter`, for the width.
    slack: Lanes
    #: A staged row has so many runs of pixels: one, or else one for each tap along the width.
    runs: Lanes
    run_pixels: Lanes
    #: The elements from one of those taps to the next, in a staged row.
    tap_pitch: Lanes
    #: The rows in the ring, and 1 if neighbouring results share them. Otherwise each has its own.
    slots: Lanes
    shares: Lanes
    #: 1 if the columns are added up before the rows. Otherwise each layer has a ring of its own.
    separable: Lanes
    #: The elements in a period of the width's phases.
    period: Lanes
    #: What the weights of a tap along the width take in the table, and those of all its taps.
    tap_entries: Lanes
    row_entries: Lanes
    #: How many bytes ahead of its loads and its stores to ask for memory.
    load_ahead: Lanes
    store_ahead: Lanes
    #: Where things are in scratch memory for floats. The rings come first, and each part of a
    #: state has its own rings and sums.
    pitch: Lanes
    sums: Lanes
    part: Lanes
    gains_in: Lanes
    gains_out: Lanes
    layer_weights: Lanes
    floats: Lanes
    #: The same for integers. The layers come first.
    rows: Lanes
    sum_rows: Lanes
    pieces: Lanes
    copies: Lanes
    integers: Lanes


class Variant(NamedTuple):
    """What tells one compiled kernel from another."""

    formula: Linear
    #: The registers that are added up side by side.
    registers: int
    #: Of the sums in an even row, every so many are results.
    stride: int
    #: If the lanes along the width may differ by more than a shift: the rows of one turn.
    ragged: int
    #: If taps along the width are shuffled out of registers: the lanes from one to the next.
    shift: int
    #: If a window slides down the columns: the rows of a block. Otherwise 0.
    sliding: int
    #: The dtype of the positions in a mask that is broadcast.
    index: np.dtype[Any]  # type: ignore[assignment]
    #: The `Frame` and the `Tiling`, with None for the numbers that are passed.
    baked: tuple[Frame, Tiling]

    @property
    def lanes(self) -> int:
        """The sums in a register."""
        return REGISTER_BYTES // self.formula.work.itemsize

    @property
    def broadcast(self) -> Broadcast:
        """That of the mask, as it is baked."""
        return self.baked[0].broadcast

    def open(self, packet: Any, band: Lanes) -> Job:
        """Return what a launch was given, with the scratch memory of one band."""
        keep_loops_as_written(band)
        formula, count = self.formula, leaves(self.baked).count(None)
        read, own = len(formula.read), len(formula.read) + len(formula.written)
        arrays, _, numbers = driver.unpack(packet, own + 5, count, band, scratch=2)
        frame, tiling = bind(self.baked, numbers, INDEX)
        table, firsts, offsets, floats, integers = arrays[own:]
        return Job(
            frame,
            tiling,
            scalars_in(lambda at: peek(table, formula.work, np.int64(at))),
            tuple(arrays[:read]),
            tuple(arrays[read:own]),
            table,
            firsts,
            offsets,
            Scratch(floats, tiling.part),
            integers,
        )


class Scratch(NamedTuple):
    """A band's memory for floats."""

    array: Lanes
    #: The distance between the parts of a state.
    part: Lanes

    def get(self, formula: Linear, at: Lanes, count: int, as_bits: bool = False) -> State:
        """Load the states of some neighbours."""
        dtype = np.dtype(f"u{formula.work.itemsize}") if as_bits else formula.work
        starts = (at + part * self.part for part in range(formula.parts))
        return tuple(peek(self.array, dtype, start, count).view(dtype) for start in starts)

    def put(self, at: Lanes, state: State) -> None:
        """Store them."""
        for part, values in enumerate(state):
            poke(self.array, at + part * self.part, values)


class Job(NamedTuple):
    """The numbers and the arrays of a launch."""

    frame: Frame
    tiling: Tiling
    scalars: Scalars
    sources: tuple[Lanes, ...]
    targets: tuple[Lanes, ...]
    #: The `Tables`, and for a ragged row: where each element of a period starts.
    table: Lanes
    firsts: Lanes
    offsets: Lanes
    scratch: Scratch
    integers: Lanes

    def start(self, line: Line, result: Lanes) -> tuple[Lanes, Lanes]:
        """Do as `Line.start`."""
        return line.start(result, lambda at: peek(self.firsts, INDEX, at))
