"""Makes the threads of a simulated block take turns, each running up to its next barrier.

Left alone, they and the simulator's polling loop spend half of the time handing the GIL around.
"""

import threading
from functools import partial

import numpy as np
from numba.cuda.simulator import kernel


class _Thread(kernel.BlockThread):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.finished, self._turn, self._paused = False, threading.Lock(), threading.Lock()
        self._turn.acquire()
        self._paused.acquire()

    def run(self):
        self._turn.acquire()
        super().run()
        self.finished = True
        self._paused.release()

    def syncthreads(self):
        self._paused.release()
        self._turn.acquire()

    def take_a_turn(self):
        self._turn.release()
        self._paused.acquire()


def _run_block(manager, block, *arguments):
    work = partial(manager._f, *arguments)
    places = np.ndindex(*manager._block_dim)
    threads = [_Thread(work, manager, block, place, manager._debug) for place in places]
    # A missing barrier shows in only one of the two orders, so neighbouring blocks differ in it.
    left, failures = threads[:: -1 if sum(block) % 2 else 1], []
    for thread in threads:
        thread.start()
    while left:
        for thread in left:
            thread.take_a_turn()
            if thread.exception:
                failures.append(thread.exception)
        left = [thread for thread in reversed(left) if not thread.finished]
    if failures:  # The later ones may only follow from the first.
        error, traceback = failures[0]
        raise error.with_traceback(traceback)


def install():
    kernel.BlockManager.run = _run_block
