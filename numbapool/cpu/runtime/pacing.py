"""What a launch learns from the clock: how long a slice to run, and whether threads pay.

No result depends on any of it.
"""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

#: Waking a thread pays only if it gets this many terms.
TERMS_PER_THREAD = 2**17
#: Python sees Ctrl-C between the slices of a launch, which should take about this long.
SLICE_SECONDS = 0.1
#: A thread's terms in the first slice. The dearest ones take 50 ns each, and most about 0.1 ns.
FIRST_TERMS, _USUAL_SECONDS = 2**23, 1e-10
#: The most by which a slice outgrows the last, whose tiles may have been unusually cheap.
_GROWTH = 4

#: In seconds: what threads may lose at first, and the most of their gains that is set against that.
_FIRST_CREDIT, _MOST_CREDIT = 1e-3, 1e-2
#: After threads lose some time, launches run alone for so many times as long. Each further loss
#: doubles that, up to the most. So trying threads again costs a small share of the time.
_LEAST_WAIT, _MOST_WAIT = 8, 64
#: A longer loss is not from waiting for a core, but from a pause of the process, for example.
_LONGEST_STALL = 0.05
#: A loss of so many seconds ago says nothing about the cores, however little work came since.
_FORGOTTEN_AFTER = 4
#: A launch that takes this many times as long as the last loss gains from threads even so.
_LONG_FROM = 4


class Workload(NamedTuple):
    """What a launch can be shared out in, and about how many terms it has."""

    tiles: int
    terms: int
    #: A band with fewer tiles repeats much of its neighbours' work. No slice is cut so short.
    least_tiles: int = 1

    @property
    def most_bands(self) -> int:
        """How many threads it is worth."""
        return min(self.tiles, self.terms // TERMS_PER_THREAD)

    @property
    def usual_seconds(self) -> float:
        """A guess at how long one thread takes."""
        return _USUAL_SECONDS * self.terms

    @property
    def is_short(self) -> bool:
        """Whether it needs no slices, however dear its terms are."""
        return self.terms <= FIRST_TERMS

    @property
    def first_band_tiles(self) -> int:
        """A thread's tiles in the first slice."""
        return FIRST_TERMS * self.tiles // self.terms


def next_band(tiles: int, seconds: float) -> int:
    """Return a thread's tiles in the next slice, given how long one takes for those of the last."""
    return int(tiles * min(SLICE_SECONDS / max(seconds, 1e-9), _GROWTH))


class Crowding:
    """Keeps short launches off the threads while other work holds the cores.

    A launch ends only once each thread has had a core. Where all are taken, that wait is some
    milliseconds, which is far longer than a short launch takes alone.
    """

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock, self._lost_at = clock, 0.0
        self._credit, self._wait = _FIRST_CREDIT, _LEAST_WAIT
        #: In seconds: the last loss, and the work that is still to be done alone because of it.
        self._loss = self._owed = 0.0

    def threads_pay(self, seconds: float) -> bool:
        """Tell whether to share out what one thread takes about so long for."""
        return (
            self._owed <= 0
            or seconds > _LONG_FROM * self._loss
            or self._clock() > self._lost_at + _FORGOTTEN_AFTER
        )

    def ran_alone(self, seconds: float) -> None:
        """Note work that was done on one thread."""
        self._owed -= seconds

    def ran_in_threads(self, gain: float) -> None:
        """Note the seconds that threads saved. A loss is negative."""
        # One stall after a run of gains may be a pause of the whole machine, as virtual ones make.
        self._credit += max(gain, -_MOST_CREDIT) if self._credit >= _MOST_CREDIT else gain
        if self._credit >= _MOST_CREDIT:
            self._credit, self._wait, self._owed = _MOST_CREDIT, _LEAST_WAIT, 0.0
        elif self._credit < 0:
            self._loss, self._lost_at = min(-gain, _LONGEST_STALL), self._clock()
            self._owed = self._loss * self._wait
            self._credit, self._wait = _FIRST_CREDIT, min(2 * self._wait, _MOST_WAIT)
