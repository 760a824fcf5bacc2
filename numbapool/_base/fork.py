"""Tells whether this process is a fork. Imported with the package, so that it sees every one."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_FIRST_PID = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


@cache
def _forked_before_import() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    in_worker = multiprocessing and multiprocessing.parent_process()
    if (
        multiprocessing
        and in_worker
        and multiprocessing.get_start_method(allow_none=True) == "fork"
    ):
        return True
    with suppress(OSError, ValueError, IndexError):
        after_name = Path("/proc/self/stat").read_text().rpartition(")")[2]
        return bool(int(after_name.split()[6]) & _FORKED_WITHOUT_EXEC)
    return False


def is_fork() -> bool:
    """Tell whether this process was forked from another, before or after the import."""
    return os.getpid() != _FIRST_PID or _forked_before_import()
