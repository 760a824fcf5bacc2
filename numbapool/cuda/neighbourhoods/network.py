"""The GPU's networks, for windows of a few cells. Threads load their taps straight from memory.

Windows that lie wholly on cells need no test for any tap. So a large array takes one launch for
those, and one for the *rim*: the windows that reach beyond the ends of an axis.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numba import cuda

from numbapool._arrays.gpu import SIMULATED
from numbapool._arrays.operand import Launch
from numbapool._formulas.order.comparators import in_order
from numbapool._formulas.order.network import Taps, through_network
from numbapool._formulas.order.statistics import Statistic
from numbapool._geometry.grid import ceil_divide, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.family import Family, Plan
from numbapool._kernels.neighbourhoods.frame import ARRAYS, Frame, Job, Line, Neighbourhood, Reader
from numbapool._kernels.neighbourhoods.network import Fit, fit, has_network, taps_of
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.trees import leaves, refill
from numbapool.cuda.neighbourhoods import cells
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.instructions import extreme_of_shorts, inliner_for
from numbapool.cuda.runtime.memory import gather
from numbapool.cuda.runtime.words import packed, unpacked

#: A thread takes as many windows as have about so many taps, so that its loads overlap. Marks
#: and labels take about as many registers again.
TAPS_IN_FLIGHT, _MOST_LANES = 100, 4
#: A pass with so many times the terms of one that gets its own kernel has a launch for the rim.
RIMS_FROM = 2**12
#: A loop over a table maps so many taps to their cells in each turn. More are slow to compile.
_MOST_MAPPED = 9
_COUNTER = np.dtype(np.uint32)


class _Stretch(NamedTuple):
    """Some windows along one axis: so many from the first on, but for a gap after a few."""

    count: Divider  # type: ignore[assignment]
    first: Lanes
    gap_after: Lanes
    gap: Lanes

    def window(self, step: Lanes) -> Lanes:
        return self.first + step + np.where(step < self.gap_after, 0, self.gap)


class _Block(NamedTuple):
    """The windows that are in a stretch along each axis."""

    first_item: Lanes
    stretches: tuple[_Stretch, ...]
    #: The threads that share a row of results.
    threads: Divider


class _Region(NamedTuple):
    """The windows of a launch, and their taps."""

    #: One if they are inside, or else one for each axis.
    blocks: tuple[_Block, ...]
    inner: Divider
    taps: Lanes
    labels: tuple[Lanes, ...]
    #: If they are inside: the elements from a window's first tap to each run.
    distances: tuple[Lanes, ...]


class NetworkVariant(NamedTuple):
    """What tells one such kernel from another."""

    reader: Reader
    fit: Fit
    #: Whether every tap lies on a cell.
    inside: bool
    lanes: int
    #: Inside, the taps come in runs of so many neighbouring elements.
    run: int
    one_channel: bool
    #: Elsewhere, the taps along each axis of a box that fits exactly. Other taps are in a table.
    box: tuple[int, ...] = ()

    @property
    def baked(self) -> _Region:
        """None stands for a number that is passed at run time."""
        (size, exact, _), gap = self.fit, 0 if self.inside else None
        block = _Block(gap, (_Stretch(UNKNOWN_DIVIDER, None, gap, gap),) * 3, UNKNOWN_DIVIDER)
        return _Region(
            (block,) * (1 if self.inside else 3),
            Divider.of(1) if self.one_channel else UNKNOWN_DIVIDER,
            size if exact else None,
            (None,) * size * self.reader.formula.labelled,
            (None,) * (size // self.run) * self.inside,
        )


class _Windows(NamedTuple):
    """Those of one thread."""

    plane: Lanes
    starts: tuple[Lanes, ...]
    channel: Lanes
    #: The elements of their results, and which of them exist.
    target: Lanes
    exists: Lanes


def _has_shorts(formula: Statistic) -> bool:
    return formula.source.kind != "f" and formula.source.size <= 2


def _in_order_by_pairs(keys: Sequence[Lanes], ranks: Collection[int]) -> list[Lanes]:
    """Do as `in_order`, with the keys of two windows in each word."""
    dtype = keys[0].dtype
    short = np.dtype(f"{dtype.kind}2")
    extremes = (partial(extreme_of_shorts, largest, dtype.kind == "i") for largest in (False, True))
    found = in_order([packed(key.astype(short)) for key in keys], ranks, *extremes)
    return [unpacked(words, short).astype(dtype) for words in found]


def _block_of(region: _Region, item: Lanes) -> _Block:
    found, *later = region.blocks
    for block in later:
        pairs = zip(leaves(found), leaves(block), strict=True)
        found = refill(found, (np.where(item < block.first_item, *pair) for pair in pairs))
    return found


def network_kernel(variant: NetworkVariant, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes every window of a region."""
    reader, (size, exact, sorts), inside, lanes, run, _, box = variant
    formula, index, inline = reader.formula, reader.index, inliner_for(capability)
    group = max(count for count in range(1, _MOST_MAPPED + 1) if size % count == 0)

    # Before 9.0, a pair takes several instructions.
    pairs = _has_shorts(formula) and lanes % 2 == 0 and (capability >= (9, 0) or SIMULATED)

    def find_windows(frame: Frame, region: _Region, item: Lanes) -> _Windows:
        item = item.astype(index)
        first_item, (depth, height, width), threads = _block_of(region, item)
        plane, layer, row, thread = split_up(
            item - first_item, (depth.count, height.count, threads)
        )
        length = width.count.divisor * region.inner.divisor
        elements = thread + np.arange(lanes, dtype=index) * threads.divisor
        column, channel = region.inner.divide(np.minimum(elements, length - 1))
        windows = depth.window(layer), height.window(row), width.window(column)
        starts = tuple(map(Line.start, frame.lines, windows))
        target = offset_of(frame.window_shape, (plane, *windows, channel))
        return _Windows(plane, starts, channel, target, elements < length)

    def finish(job: Job, region: _Region, windows: _Windows, keys: Any, absent: Any) -> None:
        absent = tuple(one | (region.taps <= at) for at, one in enumerate(absent))
        whole = inside and exact and not formula.has_gaps
        taps = Taps(keys, None if whole else absent, region.labels, _COUNTER)
        taps = taps._replace(in_order=_in_order_by_pairs) if pairs else taps
        cells.store(
            job, windows.target, through_network(formula, taps, job.settings, sorts), windows.exists
        )

    @inline
    def compute_inside(arrays: Any, q: Lanes, numbers: Any, item: Lanes) -> None:
        job, region = reader.open(arrays, q, numbers, variant.baked)
        windows = find_windows(job.frame, region, item)
        first = job.frame.element((windows.plane, *windows.starts, windows.channel))
        starts = ((first + distance).astype(np.int64) for distance in region.distances)
        loaded = (cells.keys_at(reader, job, start + tap) for start in starts for tap in range(run))
        finish(job, region, windows, *zip(*loaded, strict=True))

    @inline
    def compute_box(arrays: Any, q: Lanes, numbers: Any, item: Lanes) -> None:
        """Map each of a window's layers, rows and columns to a cell once."""
        job, region = reader.open(arrays, q, numbers, variant.baked)
        windows, picks = find_windows(job.frame, region, item), np.indices(box).reshape(3, -1)
        along = zip(job.frame.lines, windows.starts, box, strict=True)
        positions = [at + line.dilation * np.arange(taps, dtype=index) for line, at, taps in along]
        place = job.frame.place(windows.plane, positions, windows.channel, reader.reach, picks)
        found = cells.keys_under(reader, job, place)
        finish(job, region, windows, *(tuple(one[at] for at in range(size)) for one in found))

    @inline
    def open_listed(arrays: Any, q: Lanes, numbers: Any, item: Lanes) -> tuple[Any, ...]:
        """Also return the groups of taps, and inputs that are all absent."""
        job, region = reader.open(arrays, q, numbers, variant.baked)
        nothing = np.zeros(size, formula.keys.dtype), ~np.uint64(0)
        groups = ceil_divide(region.taps, group) if group < size else np.int32(1)
        return job, region, find_windows(job.frame, region, item), groups, nothing

    @inline
    def push_group(job: Job, table: Any, windows: _Windows, number: Lanes, held: Any) -> Any:
        """Put some keys before the others. A bit for each says whether it is absent."""
        taps = number.astype(np.int32) * group + np.arange(group, dtype=np.int32)
        along = enumerate(windows.starts)
        positions = [start + gather(table, index, axis * size + taps) for axis, start in along]
        place = job.frame.place(windows.plane, positions, windows.channel, reader.reach)
        keys, absent = cells.keys_under(reader, job, place)
        bits = sum(absent[lane].astype(np.uint64) << lane for lane in range(group))
        return np.concatenate([keys, held[0]])[np.arange(size)], held[1] << group | bits

    @inline
    def finish_listed(job: Job, region: _Region, windows: _Windows, held: Any) -> None:
        inputs = ((held[0][at], held[1] >> at & 1 != 0) for at in range(size))
        finish(job, region, windows, *zip(*inputs, strict=True))

    compute = compute_inside if inside else compute_box

    def network_unrolled(arrays: Any, items: int, q: float, numbers: Any) -> None:
        item = cuda.grid(1)
        while item < items:
            compute(arrays, q, numbers, item)
            item += cuda.gridsize(1)

    def network(arrays: Any, items: int, q: float, numbers: Any) -> None:
        item = cuda.grid(1)
        while item < items:
            job, region, windows, groups, held = open_listed(arrays, q, numbers, item)
            for number in range(groups - 1, -1, -1):
                held = push_group(job, arrays[ARRAYS], windows, number, held)
            finish_listed(job, region, windows, held)
            item += cuda.gridsize(1)

    return network_unrolled if inside or box else network


def _regions(own: Neighbourhood) -> Iterator[tuple[list[list[_Stretch]], bool]]:
    """Yield the blocks of windows of each launch, and whether they are inside."""
    lines = own.frame.lines
    bounds = [line.within(0, line.border.cells) for line in lines]
    whole = [_Stretch(Divider.of(line.windows), 0, 0, 0) for line in lines]
    inside = all(pair == (0, line.windows) for pair, line in zip(bounds, lines, strict=True))
    if inside or any(a == b for a, b in bounds) or not own.task.worth_a_compile(RIMS_FROM):
        yield [whole], inside
        return
    middle = [_Stretch(Divider.of(stop - first), first, 0, 0) for first, stop in bounds]
    yield [middle], True
    blocks = []
    for axis, (first, stop) in enumerate(bounds):
        if rim := lines[axis].windows - (stop - first):
            own_axis = _Stretch(Divider.of(rim), 0, first, stop - first)
            blocks.append([*middle[:axis], own_axis, *whole[axis + 1 :]])
    yield blocks, False


def _launcher(own: Neighbourhood, parts: list[list[_Stretch]], inside: bool, device: int) -> Launch:
    frame, chosen = own.frame, cast(Fit, fit(own))
    reader, taps = own.reader(index_dtype(own.largest_number())), taps_of(own, chosen.size)
    formula = replace(own.formula, native=True)
    distances = taps * np.array([[line.dilation] for line in frame.lines])
    lanes, run, runs, tables = 1, 1, (), []
    box = own.box if chosen.exact and own.footprint is None and not inside else ()
    if inside:
        formula = formula if formula.has_gaps else formula.over(own.taps, own.task.parameter)
        plain = chosen.exact and not (formula.has_gaps or formula.labelled)
        lanes = max(min(TAPS_IN_FLIGHT // chosen.size // (1 if plain else 2), _MOST_LANES), 1)
        lanes += lanes % 2 * _has_shorts(formula)
        reader = reader._replace(reach="none")
        neighbours = frame.inner * frame.lines[2].dilation == 1 and own.footprint is None
        run = own.box[2] if chosen.exact and neighbours else 1
        runs = tuple(frame.pitches.step((0, *distances), frame.inner)[::run])
    elif not box:
        tables = [distances.astype(reader.index).ravel()]
        chosen = chosen._replace(exact=False)  # So that more calls share the kernel.
    variant = NetworkVariant(
        reader._replace(formula=formula), chosen, inside, lanes, run, frame.inner == 1, box
    )
    blocks, items = [], 0
    for stretches in parts:
        layers, rows, columns = (stretch.count.divisor for stretch in stretches)
        threads = ceil_divide(columns * frame.inner, lanes)
        blocks.append(_Block(items, tuple(stretches), Divider.of(threads)))
        items += frame.outer * layers * rows * threads
    region = _Region(
        (*blocks, *blocks[-1:] * (len(variant.baked.blocks) - len(blocks))),
        Divider.of(frame.inner),
        own.taps,
        tuple(frame.offset(taps)) * formula.labelled,
        runs,
    )
    kernel, numbers = (network_kernel, variant), (variant.baked, region)
    return cells.launcher(own, device, kernel, items, numbers, tables=tables)


def _prepare(task: Task, device: int) -> Plan:
    own = Neighbourhood.of(task)
    launches = [_launcher(own, *region, device) for region in _regions(own)]

    def run(arrays: Any, weights: Any, call: Any) -> None:
        for launch in launches:
            call.launch(launch, arrays)

    return Plan(run)


NETWORK = Family(
    "network",
    has_network,
    lambda task: task.worth_specialising,
    _prepare,
    (Statistic,),
    reads_views=True,
)
