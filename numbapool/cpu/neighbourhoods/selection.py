"""The CPU's selection: the general family for statistics, which searches each window by itself."""

from __future__ import annotations

import math

from numbapool._formulas.order.statistics import Majority, Quantile, Statistic
from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.neighbourhoods.frame import Neighbourhood
from numbapool._kernels.neighbourhoods.ranks import fits_a_tile
from numbapool._kernels.neighbourhoods.selection import counter_for
from numbapool._kernels.task import Task
from numbapool.cpu.neighbourhoods import across, along, strips
from numbapool.cpu.neighbourhoods.staging import lanes_of

#: With more taps, one strip's cells would not stay in the cache.
MOST_ACROSS = 2**13
#: In cycles: a register in a round, a staged row or pixel, and the rest of a round.
_TALLY_COST, _ROW_COST, _PIXEL_COST, _ROUND_COST = 2.5, 70, 6, 50
#: A strip takes as many rounds as its slowest window, which is so many times the usual. The
#: quantile of bytes takes a fixed number.
_SLOWEST, _BYTE_ROUNDS = 1.4, 9


def _rounds(own: Neighbourhood) -> float:
    """Guess how many a window takes. A majority takes few on labels, and many on noise."""
    values = min(own.taps, 256**own.formula.source.size) + 1
    if isinstance(own.formula, Majority):
        return 2 + values / 8
    return math.log2(values) + 2 + 3 * own.formula.labelled


def _strip_cost(own: Neighbourhood) -> int:
    rounds = _SLOWEST * _rounds(own)
    if isinstance(own.formula, Quantile) and own.formula.source.size == 1:
        rounds = _BYTE_ROUNDS
    registers = counter_for(own, own.taps).itemsize // own.formula.source.size
    return math.ceil(rounds * own.taps * registers * _TALLY_COST)


def cost_in_strips(own: Neighbourhood, strip_cost: int, most_taps: int) -> float:
    """Return the cycles for a window, given those for a strip of them."""
    if not (own.taps <= most_taps and math.prod(own.box) <= 8 * most_taps and fits_a_tile(own)):
        return math.inf
    (*_, width), inner = own.frame.lines, own.frame.inner
    lanes, in_a_row = lanes_of(own), width.windows * inner
    used = in_a_row / ceil_divide(in_a_row, lanes)
    new = math.prod(min(line.taps, line.stride) for line in own.frame.lines[:2]) * width.taps
    staged = 0 if width.stride == strips.stager_for(own).stride else new / min(inner, lanes)
    return float(strip_cost / used + _PIXEL_COST * staged)


def _across_cost(own: Neighbourhood) -> float:
    return cost_in_strips(own, _strip_cost(own), MOST_ACROSS)


def _along_cost(own: Neighbourhood) -> float:
    *rest, pixels = own.most_steps
    rows, apart = math.prod(rest), own.frame.lines[2].dilation * own.frame.inner > 1
    each_round = _ROUND_COST + _TALLY_COST * rows * pixels / lanes_of(own)
    return float(_rounds(own) * each_round + rows * (_ROW_COST + _PIXEL_COST * pixels * apart))


def cost(own: Neighbourhood) -> float:
    """Return about how many cycles a window takes."""
    return min(_across_cost(own), _along_cost(own))


def _prepare(task: Task, device: object) -> Plan:
    own = Neighbourhood.of(task)
    if task.worth_specialising and _across_cost(own) < _along_cost(own):
        return single(across.prepare(own, _strip_cost(own)))
    return along.prepare(own)


SELECTION = Family(
    "selection", lambda task: True, lambda task: True, _prepare, (Statistic,), reads_views=True
)
