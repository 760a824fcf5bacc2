"""What happens on first use: importing a part of the package, or loading a kernel."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from numbapool._jit.internals import compile_lock

Made = TypeVar("Made")

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compile would wait for the lock for ever.
    os.register_at_fork(
        before=compile_lock.acquire,
        after_in_parent=compile_lock.release,
        after_in_child=compile_lock.release,
    )


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the end. Only the main thread gets it."""
    handler, caught = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])


@contextmanager
def _collected_at_the_end() -> Iterator[None]:
    """Keep all new objects young, so that one quick collection finds their cycles.

    Numba leaves exceptions in cycles, which would keep every caller's frame and so its arrays.
    """
    if not gc.isenabled():
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        gc.collect(0)


@contextmanager
def first_use() -> Iterator[None]:
    """Guard an import, or the loading or compiling of a kernel, from threads, forks and Ctrl-C.

    An interrupt would leave Numba's tables half filled, or be lost in a callback from LLVM.
    """
    with _interrupt_deferred(), compile_lock, _collected_at_the_end():
        yield


def once(make: Callable[..., Made]) -> Callable[..., Made]:
    """Do as `functools.cache`, but make each thing under `first_use`, and so only once."""
    made = cache(make)

    def guarded(*arguments: Any) -> Made:
        with first_use():
            return made(*arguments)

    return cache(guarded)


#: Imports a module on first use. A fork waits for that too, or its child would hang on it.
imported: Callable[[str], Any] = once(importlib.import_module)
