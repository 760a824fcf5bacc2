"""The CPU's scans. One stage can do the height and the width together."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import cast

from numbapool._formulas.base import Reduction
from numbapool._kernels.family import Family, Plan, chained
from numbapool._kernels.scan import Stage, can_scan, scans_pay, stages_of
from numbapool._kernels.task import Task
from numbapool.cpu.scan import lines, planes

#: Stages that hand states on through memory pay from so many taps along an axis, on average.
_RELAYED_FROM = 24


def _stages(task: Task) -> tuple[ModuleType, list[Stage]]:
    """Return the kernel of the first stage, and all stages.

    Many channels make a tile's states too large, but give the width lanes of its own.
    """
    alone = lines.pays(task) and not cast(Reduction, task.formula).reads_windows
    if task.grid.height.idle or (alone and not planes.pays(task)):
        return lines, stages_of(task)
    return planes, stages_of(task, first=1)


def _pays(task: Task) -> bool:
    if not scans_pay(task):
        return False
    kind, (_, *later) = _stages(task)
    taps = [axis.taps for axis in task.grid.axes if not axis.idle]
    return bool(kind.pays(task)) and not (later and sum(taps) < _RELAYED_FROM * len(taps))


def _prepare(task: Task, device: object) -> Plan:
    kind, (first, *later) = _stages(task)
    launches = [kind.prepare(task, first), *(lines.prepare(task, stage) for stage in later)]
    return chained(launches, takes_weights=False)


SCAN = Family("scan", partial(can_scan, together=2), _pays, _prepare)
