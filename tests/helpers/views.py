"""Makes views of arrays, and tells which kernel families read them."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np

from numbapool._engine import call as engine
from numbapool._engine.dispatch import family_for
from numbapool._formulas.nearest import Covered
from numbapool._geometry.layout import memory_order


def _order(array):
    return memory_order(array.shape, array.strides, array.itemsize)


def dense_copy(array):
    """Return a copy in the memory order that numbapool takes the array to have."""
    order = _order(array)
    return array.transpose(order).copy().transpose(np.argsort(order))


def random_view(rng, array):
    """Return the cells as a crop of random bytes, in the same memory order.

    Slower axes may skip cells or run backward. One may show its first cells at every position.
    """
    order = _order(array)
    cells = array.transpose(order)
    slices, lengths = [], []
    for slowness, length in enumerate(cells.shape[::-1]):
        # A gap in the fastest axes makes a copy likely, and so tests little.
        plain = rng.random() < (0.5 if slowness else 0.3)
        steps = [1, 1, 2, 3, -1, -1, -2] if slowness else [1] * 9 + [2, -1]
        step, before, after = (1, 0, 0) if plain else (rng.choice(steps), *rng.integers(4, size=2))
        slices.insert(0, (slice(before, before + length * abs(step)), slice(None, None, step)))
        lengths.insert(0, before + length * abs(step) + after)
    noise = rng.integers(256, size=(*lengths[:-1], lengths[-1] * array.itemsize), dtype=np.uint8)
    crop, steps = zip(*slices, strict=True)
    view = noise.view(array.dtype)[crop][steps]
    view[...] = cells
    if view.ndim > 1 and rng.integers(5) == 0:
        first = (slice(None),) * rng.integers(view.ndim - 1) + (slice(1),)
        view = np.broadcast_to(view[first], view.shape)
    return view.transpose(np.argsort(order))


@contextmanager
def families_used():
    """Count the passes of each family, and as "NAME in place" those that read a view.

    Replays are not seen.
    """
    used, call = Counter(), engine.Call
    real_plan, real_lines, real_distances = call.plan, engine.prepared_lines, call.distances

    def count(name, in_place):
        used.update([name, *[f"{name} in place"] * in_place])

    def plan(self, work, instead=None):
        found = real_plan(self, work, instead)
        family = instead or family_for(self._lead.device, self.order, work)[0]
        count(family.name, bool(work.steps) and not found.spare and found.portions == 1)
        return found

    def lines(device, task):
        found = real_lines(device, task)
        count("lines", found.in_place)
        return found

    def distances(self, task, x, results):
        count("balls" if isinstance(task.finish, Covered) else "distances", False)
        real_distances(self, task, x, results)

    with (
        mock.patch.multiple(call, plan=plan, distances=distances),
        mock.patch.object(engine, "prepared_lines", lines),
    ):
        yield used
