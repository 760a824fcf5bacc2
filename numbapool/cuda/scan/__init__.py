"""Plans and runs scans on a GPU.

A thread's block is short, so of a long window it would read nearly all. An earlier launch therefore
reduces the source in *chunks* as long as a block. Where a block's windows share many chunks, a scan
over the chunks merges those too. So the work for a window does not grow with it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from numbapool._arrays.operand import Launch, Operand
from numbapool._formulas.base import ForwardArrays
from numbapool._geometry.border import no_border
from numbapool._geometry.grid import ceil_divide, idle_axis
from numbapool._kernels.family import Family, Launcher, Plan
from numbapool._kernels.scan import ScanPlan, Stage, can_scan, scans_pay, stages_of
from numbapool._kernels.task import Task
from numbapool._kernels.trees import unbaked
from numbapool._kernels.walk.variant import baked_border
from numbapool.cuda.runtime import driver
from numbapool.cuda.scan.kernel import BLOCK, WORD, Middles, scan_kernel, words_for

#: Chunks pay where a block's windows share so many, and a scan over them from the second number.
CHUNKS_FROM, SCANNED_FROM = 6, 16
#: For one, two and three axes: the taps along the longest from which a scan pays. Over three it
#: gains little on slabs before that, and takes twice their memory.
_TAPS_FROM = {1: 5, 2: BLOCK, 3: 33}
#: A scan from cells to results waits for memory. So six blocks of 128 threads must fit in the
#: registers.
_LAUNCH_BOUNDS = 128, 6


class _Relay(NamedTuple):
    """One launch in a chain, each of which reads what the one before it wrote."""

    launch: Launch
    #: The words that it writes, unless it writes the results.
    words: int
    #: What makes its `Middles` from its source.
    for_middles: list[_Relay]


def _middles(stage: Stage, block: int) -> tuple[Middles, list[Stage]]:
    """Return those of a stage, and the stages that make them."""
    shared, blocks = stage.axis.taps // block - 1, ceil_divide(stage.axis.windows, block)
    if stage.axis.stride > 1 or shared < CHUNKS_FROM:
        return Middles(0, 0, block), []
    count, stop = blocks + shared - 1, (shared + 1) * block
    chunks = stage.axis._replace(
        windows=count, taps=block, stride=block, before=stage.axis.before - block
    )
    stages = [stage._replace(axis=chunks, finishes=False)]
    if shared < SCANNED_FROM:
        return Middles(count, shared, stop), stages
    over_chunks = idle_axis(count)._replace(windows=blocks, taps=shared)
    stages.append(Stage(stage.target_planes, over_chunks, stage.inner, no_border(count)))
    return Middles(blocks, 1, stop), stages


def _relay(task: Task, device: int, stage: Stage) -> _Relay:
    block = min(stage.axis.taps, BLOCK) if stage.axis.stride == 1 else 1
    variant, frame, items, read, written = ScanPlan.of(task, stage, 1, block)
    border = baked_border(stage.border)
    variant = replace(variant, baked=variant.baked._replace(block=block, border=border))
    middles, earlier = _middles(stage, block)
    for_middles = [_relay(task, device, one) for one in earlier]
    words = 0 if stage.finishes else words_for(variant.formula, stage.windows)
    extents = [
        *(read if stage.lifts else [(words_for(variant.formula, stage.cells), WORD)]),
        *([(words, WORD)] if words else written),
        (for_middles[-1].words, WORD) if for_middles else None,
    ]
    light = stage.lifts and stage.finishes and variant.formula.source.size < WORD.itemsize
    source = driver.Source(scan_kernel, variant, variant.index, _LAUNCH_BOUNDS if light else None)
    numbers = [*unbaked(variant.baked, frame), *middles]
    launch = driver.launcher(source, device, items, task.parameter, numbers, extents)
    return _Relay(launch, words, for_middles)


def _run(
    chain: Sequence[_Relay], source: list[Operand], results: list[Operand], call: Launcher
) -> list[Operand]:
    """Return what the last launch wrote."""
    for launch, words, for_middles in chain:
        middles = _run(for_middles, source, [], call)[0] if for_middles else None
        target = [call.temporary(words, WORD)] if words else results
        call.launch(launch, [*source, *target, middles])
        source = target
    return source


def _spare(chain: Sequence[_Relay]) -> int:
    return sum(one.words * WORD.itemsize + _spare(one.for_middles) for one in chain)


def _prepare(task: Task, device: int) -> Plan:
    chain = [_relay(task, device, stage) for stage in stages_of(task)]

    def run(given: Sequence[Operand | None], weights: Operand | None, call: Launcher) -> None:
        arrays = ForwardArrays(*given)
        _run(chain, arrays.sources, arrays.results, call)

    return Plan(run, _spare(chain))


def _pays(task: Task) -> bool:
    taps = [axis.taps for axis in task.grid.axes if not axis.idle]
    return scans_pay(task) and bool(taps) and max(taps) >= _TAPS_FROM[len(taps)]


SCAN = Family("scan", partial(can_scan, together=1), _pays, _prepare)
