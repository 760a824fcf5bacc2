"""The arithmetic of borders, against NumPy's padding, on every small axis."""

import itertools

import numpy as np
import pytest

from numbapool._geometry.border import Border
from numbapool._geometry.parsing import sliding_window

PADDING = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect", "wrap": "wrap"}


def _spans(mode, windows):
    for cells, before, after, (taps, stride, dilation, ceil_mode) in itertools.product(
        (1, 2, 3, 7), (0, 1, 2, 3, 8), (0, 1, 3, 9), windows
    ):
        if (taps - 1) * dilation < before + cells + after and before + after:
            placing = stride, ((before, after),), dilation, None, None, ceil_mode
            (span,) = sliding_window((cells,), taps, *placing, mode=mode).spans
            yield span, np.pad(np.arange(cells), (before, after), PADDING[mode])


@pytest.mark.parametrize("mode", PADDING)
def test_every_copy_of_some_cells_is_found_once(mode):
    for span, shown in _spans(mode, [(1, 1, 1, False)]):
        border = Border.of(span).in_numpy
        for first, count in itertools.product(np.arange(span.cells), (1, 2)):
            found = [
                (position, run.cell + run.way * (position - run.start))
                for lap in np.arange(*border.laps_with(first, count))
                for run in [border.copies(lap, first, count)]
                for position in range(run.start, run.stop)
            ]
            everywhere = enumerate(shown, -span.before)
            assert found == [(at, cell) for at, cell in everywhere if 0 <= cell - first < count]


@pytest.mark.parametrize("mode", PADDING)
def test_no_cell_has_more_shares_than_their_bound(mode):
    for span, shown in _spans(
        mode, list(itertools.product((1, 2, 5), (1, 2, 3), (1, 2), (False, True)))
    ):
        taps = np.add.outer(
            range(0, span.windows * span.stride, span.stride), range(0, span.extent, span.dilation)
        )
        assert np.bincount(shown[taps[taps < len(shown)]]).max() <= span.most_shares
