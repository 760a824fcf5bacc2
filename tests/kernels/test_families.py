"""Each backend's list of kernel families, and what each of them refuses."""

from dataclasses import replace

import numpy as np
import pytest

import numbapool
from numbapool import cpu, cuda
from numbapool._arrays.operand import SIMULATOR
from numbapool._base.dtypes import FLOAT32, UNSIGNED
from numbapool._engine.dispatch import family_for
from numbapool._formulas.base import NONE_MISSING, Reduction
from numbapool._formulas.extreme import Extreme, Routed, Winner
from numbapool._formulas.norm import Peak, PeakWinner
from numbapool._formulas.order.statistics import Quantile
from numbapool._formulas.total import spread, total
from numbapool._geometry.labels import Labelling
from numbapool._geometry.parsing import adaptive_window, sliding_window
from numbapool._geometry.stencil import BOX, Stencil, Weights
from numbapool._kernels.task import Pass, Task
from tests.helpers.backends import kernels

ORDER, BYTE = (0, 1), UNSIGNED[0]
SUM, MAX = total(FLOAT32, None, 225, "none", 1.0), Extreme(FLOAT32, FLOAT32, True)
LABELLED = FLOAT32, FLOAT32, True, BYTE, np.dtype(np.uint32), True
ROUTED = Routed(FLOAT32, FLOAT32.stored, BYTE)
DISK, CROSS = (Stencil(numbapool.disk(radius).tobytes()) for radius in (7, 1))
WEIGHTED = Stencil(b"\1" * 9, Weights(FLOAT32, (3, 1), 0, 9, None))


MEDIAN = Quantile(FLOAT32, FLOAT32, NONE_MISSING, "midpoint")
SPARSE = sliding_window((64, 64), 10**9, 10**9 - 1, 10**9 - 1, 1, None, None, False)


class Undeclared(Reduction):
    lift, combine, finish = SUM.lift, SUM.combine, SUM.finish


class Magnitude(Extreme):
    def value(self, stored):
        return abs(stored)


def work(formula, taps, stencil=BOX, dilation=1, mode="ignore"):
    window = sliding_window((64, 64), taps, 1, "same", dilation, None, None, False, mode=mode)
    labelling = Labelling("offsets", window) if hasattr(formula, "labels") else None
    return Pass(formula, window, 0.5, labelling=labelling, stencil=stencil)


def test_the_backends_have_the_same_families_but_for_small_integers_and_end_in_the_walk():
    for backend, own in (cpu, {"histograms", "bitwise"}), (cuda, {"packed"}):
        names = [one.name for one in backend.FAMILIES if one.name not in own]
        assert " ".join(names) == "network ranks selection scan slabs scatter segmented walk"


@pytest.mark.parametrize("backend", [cpu, cuda], ids=["cpu", "cuda"])
@pytest.mark.parametrize(
    ("given", "able"),
    [
        (work(SUM, 3), "scan slabs segmented walk"),
        (work(replace(SUM, divisor="count"), 3), "cpu:scan slabs segmented walk"),
        (work(SUM, 3, dilation=2), "slabs walk"),
        (work(SUM, 3)._replace(window=adaptive_window((64, 64), 5, None, None)), "segmented"),
        (work(SUM, 3, Stencil(reduced=True)), "slabs"),
        (work(MAX, 3, CROSS), "slabs walk"),
        (work(MAX, 15, DISK), "slabs"),
        (work(MAX, 3, WEIGHTED), "slabs"),
        (work(MAX, 3, mode="wrap"), "scan slabs segmented walk"),
        (work(Winner(*LABELLED), 3, mode="wrap"), "slabs walk"),
        (work(SUM, 301, mode="wrap"), "slabs"),
        (work(SUM, (3, 1)), "scan slabs segmented walk"),
        (work(Winner(*LABELLED), (3, 1)), "slabs segmented walk"),
        (work(Winner(*LABELLED), 3, CROSS), "slabs"),
        (work(PeakWinner(*LABELLED), 3), "slabs segmented walk"),
        (work(Undeclared(FLOAT32, FLOAT32), 3), "segmented walk"),
        (work(ROUTED, 3), "scatter segmented walk"),
        (work(spread(FLOAT32, 9, "none", 1.0), 3), "segmented walk"),
        (work(ROUTED, 3, mode="constant"), "scatter segmented walk"),
        (work(ROUTED, 301, mode="wrap"), "walk"),
        (work(spread(FLOAT32, 9, "none", 1.0), 15, DISK), "walk"),
        (work(SUM, 15, DISK), "slabs"),
        (work(SUM, 3, CROSS), "slabs walk"),
        (work(replace(SUM, divisor="count"), 3, CROSS), "slabs"),
        (work(Undeclared(FLOAT32, FLOAT32), 15, DISK), ""),
        (work(MEDIAN, 3, CROSS, mode="wrap"), "network ranks selection"),
        (work(MEDIAN, 7), "network ranks selection"),
        (work(MEDIAN, 7)._replace(parameter=0.9), "network ranks selection"),
        (work(MEDIAN, 9), "ranks selection"),
        (work(MEDIAN, 10**9), "ranks selection"),
        (work(MEDIAN, 10**9)._replace(window=SPARSE), "selection"),
        (work(SUM, 3, WEIGHTED), ""),
        (work(Peak(FLOAT32, FLOAT32, True), 3, WEIGHTED), ""),
        (work(Magnitude(FLOAT32, FLOAT32, True), 3, WEIGHTED), ""),
    ],
)
def test_what_each_family_can_do(backend, given, able):
    task = Task.of(given, ORDER)
    able = able.replace("cpu:scan", "scan" * (backend is cpu))
    assert [one.name for one in backend.FAMILIES if one.takes(task)] == able.split()


@pytest.mark.parametrize("device", [None, SIMULATOR], ids=["cpu", "cuda"])
def test_work_that_no_family_can_do_is_refused(device):
    with pytest.raises(NotImplementedError, match="no kernel family can do"):
        family_for(device, ORDER, work(SUM, 3, WEIGHTED))


@pytest.mark.parametrize("device", [None, SIMULATOR], ids=["cpu", "cuda"])
@pytest.mark.parametrize(
    ("forced", "given", "chosen"),
    [
        *((name, work(SUM, 3), name) for name in ("slabs", "segmented", "walk")),
        ("scatter", work(ROUTED, 3), "scatter"),
        ("walk", work(SUM, 31), "walk"),
        ("scatter", work(SUM, 31), "walk"),
        ("walk", work(MAX, 15, DISK), "slabs"),
    ],
)
def test_a_family_that_is_forced_gets_all_that_it_can_do(device, forced, given, chosen):
    with kernels(forced):
        assert family_for(device, ORDER, given)[0].name == chosen
