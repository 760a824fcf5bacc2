"""The CPU's scans. One stage does the height and the width together."""

from __future__ import annotations

from functools import partial

from numbapool._kernels.family import Family, Plan, chained
from numbapool._kernels.scan import can_scan, scans_pay, stages_of
from numbapool._kernels.task import Task
from numbapool.cpu.scan import lines, planes

#: A second stage, through memory, pays from so many taps along all three axes together.
_RELAYED_FROM = 72


def _pays(task: Task) -> bool:
    depth, height, _ = axes = task.grid.axes
    if not depth.idle and sum(axis.taps for axis in axes) < _RELAYED_FROM:
        return False
    return scans_pay(task) and (lines if height.idle else planes).pays(task)


def _prepare(task: Task, device: object) -> Plan:
    kind, along = (lines, 2) if task.grid.height.idle else (planes, 1)
    first, *later = stages_of(task, along)
    launches = [kind.prepare(task, first), *(lines.prepare(task, stage) for stage in later)]
    return chained(launches, takes_weights=False)


SCAN = Family("scan", partial(can_scan, together=2), _pays, _prepare)
