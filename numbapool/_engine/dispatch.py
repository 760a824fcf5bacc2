"""Chooses the backend and the kernel family, and remembers the choice."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

from numbapool._base.memo import SizedCache
from numbapool._geometry.layout import Order
from numbapool._jit.first_use import imported
from numbapool._kernels.family import Family, Plan
from numbapool._kernels.lines.stages import KEPT_ENTRIES, LEAST_ENTRIES, Run
from numbapool._kernels.task import Pass, Task


def backend(device: int | None) -> Any:
    """Return the CPU backend for host memory, and else the CUDA one."""
    return imported("numbapool.cpu" if device is None else "numbapool.cuda")


@lru_cache(maxsize=1024)
def family_for(device: int | None, order: Order, work: Pass) -> tuple[Family, Task]:
    """Return the first family that can do a pass and pays, or else the last one that can."""
    task, able = Task.of(work, order), None
    for family in backend(device).FAMILIES:
        if family.takes(task):
            able = family
            if family.pays(task):
                break
    if not able:
        raise NotImplementedError(f"no kernel family can do {work}")
    return able, task


@lru_cache(maxsize=1024)
def plan(device: int | None, order: Order, work: Pass, instead: Family | None = None) -> Plan:
    """Return the way to run a pass on arrays in a `working_order`, by default in its family."""
    family, task = family_for(device, order, work)
    return (instead or family).prepare(task, device)


def _prepare(name: str, device: int | None, *task: Any) -> Any:
    """Prepare a task for the backend's module of a name, whose kernels have only that one job."""
    return imported(f"{backend(device).__name__}.{name}").prepare(*task, device)


prepared = lru_cache(maxsize=1024)(_prepare)
prepared_lines: SizedCache[Run] = SizedCache(
    partial(_prepare, "lines"), lambda run: run.entries + LEAST_ENTRIES, KEPT_ENTRIES
)
