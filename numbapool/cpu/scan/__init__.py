"""The CPU's scans: long windows that roll along one axis, or along two."""

from __future__ import annotations

from numbapool._kernels.family import Family, Plan
from numbapool._kernels.scan import can_scan
from numbapool._kernels.task import Task
from numbapool.cpu.scan import lines, planes


def _pays(task: Task) -> bool:
    return lines.pays(task) if task.grid.height.idle else planes.pays(task)


def _prepare(task: Task, device: object) -> Plan:
    return lines.prepare(task) if task.grid.height.idle else planes.prepare(task)


SCAN = Family("scan", lambda task: can_scan(task, axes=2), _pays, _prepare)
