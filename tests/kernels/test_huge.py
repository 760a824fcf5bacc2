"""Arrays of over 2³¹ and over 2³² cells, forward and backward.

Such an array repeats a block along its first axis. So every block of its result must equal the
first, the middle or the last one of the result for three blocks, which the other tests vouch for.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import numbapool as nb
from numbapool import ndimage
from tests.helpers.backends import forced, forget_plans
from tests.helpers.views import families_used

pytestmark = pytest.mark.stress


class Layout(NamedTuple):
    """No power of two is a multiple of a block, so a position that wraps finds other values."""

    block: tuple
    axes: tuple

    def bins(self, x):
        return [55 if axis else len(x) // self.block[0] * 1001 for axis in self.axes]


LAYOUTS = {
    "many planes": Layout((1001, 132, 156), (1, 2)),
    "one plane": Layout((4116, 4092), (0, 1)),
    "one row": Layout((12 * 1_400_003,), (0,)),
}


@pytest.fixture(params=[31, 32], ids="bit{}".format)
def cells(request):
    return 2**request.param


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


@pytest.fixture
def repeated(torch, device, layout):
    def make(blocks, dtype):
        block = np.random.default_rng(0).integers(0, 200, layout.block, np.uint8)
        block = torch.from_numpy(block).to(device, getattr(torch, dtype))
        return block.expand(blocks, *layout.block).contiguous().flatten(0, 1)

    yield make
    torch.cuda.empty_cache()


def blocks_in(cells, layout):
    return cells // math.prod(layout.block) + 3


def _gradient(name, *geometry, **options):
    def both(x, layout):
        where = {"axes": layout.axes} | options
        y = getattr(nb, name)(x, *geometry, **where)
        return y, getattr(nb, f"{name}_backward")(y, x, *geometry, **where)

    return both


def _max_by_offsets(window, stride):
    def both(x, layout):
        geometry = {"window": window, "stride": stride, "padding": "same", "axes": layout.axes}
        y, offsets = nb.max_pool(x, **geometry, return_offsets=True)
        return y, offsets, nb.max_pool_backward(y.half(), x.shape, **geometry, offsets=offsets)

    return both


def _adaptive(x, layout):
    y = nb.adaptive_avg_pool(x, layout.bins(x), axes=layout.axes, dtype="float16")
    return y, nb.adaptive_avg_pool_backward(y, x.shape, layout.bins(x), axes=layout.axes)


def _unpool(x, layout):
    where = {"axes": layout.axes}
    y, indices = nb.max_pool(x, 13, 12, "same", **where, return_indices=True)
    yield nb.max_unpool(y, indices, x.shape, **where)
    yield nb.max_unpool_backward(x.half(), indices, **where)
    yield nb.max_pool_backward(y.half(), x.shape, 13, 12, "same", **where, indices=indices)


def _morphology(function, element, **options):
    def call(x, layout):
        name, values = element
        values = values[len(values) // 2] if len(layout.axes) == 1 else values
        return [function(x, **{name: values}, **options, axes=layout.axes)]

    return call


def _many(layout):
    """Return a window that is too large for a network."""
    return 24 if len(layout.axes) > 1 else 300


def _where(x, layout):
    """The mask is as large as `x`. It leaves no window empty, whose mean would be NaN."""
    return [nb.avg_pool(x, 4, 3, "same", axes=layout.axes, where=x != 7, dtype="f2")]


def _broadcast_where(x, layout):
    """The mask varies only along the first axis."""
    where = x[(slice(None), *[slice(1)] * (x.ndim - 1))] > 20
    return [nb.max_pool(x, 3, 2, "same", axes=layout.axes, where=where, mode="mirror")]


HOLLOW = np.arange(35).reshape(5, 7) % 4 > 0
#: The dtype of `x`, and a function that returns or yields results.
CALLS = {
    "walk of a max": ("uint8", _max_by_offsets(3, 2)),
    "scatter": ("uint8", _max_by_offsets(15, 3)),
    "walk of a mean": ("float16", _gradient("avg_pool", 4, 3, "same")),
    "slabs of a mean": ("float16", _gradient("avg_pool", 40, 4, "same")),
    "norm": ("float16", _gradient("lp_pool", 7, 6, "same", p=2)),
    "segmented": ("uint8", _adaptive),
    "indices": ("uint8", _unpool),
    "small box": ("uint8", lambda x, on: [nb.morphological_gradient(x, size=3, axes=on.axes)]),
    "large box": ("uint8", lambda x, on: [nb.erode(x, size=21, mode="reflect", axes=on.axes)]),
    "median of a few": ("float16", _gradient("median_pool", 3, 2, "same", mode="nearest")),
    "median of many": (
        "uint8",
        lambda x, on: [nb.median_pool(x, _many(on), 2, "same", axes=on.axes)],
    ),
    "majority of blocks": (
        "uint8",
        lambda x, on: [nb.majority_pool(x, _many(on), 12, "same", axes=on.axes)],
    ),
    "blur": ("float16", _gradient("gaussian_blur", 0.7, stride=3)),
    "blur of bytes": ("uint8", lambda x, on: [nb.gaussian_blur(x, 1, axes=on.axes, dtype="f2")]),
    "correlation": ("float16", _morphology(nb.correlate, ("weights", HOLLOW[:3, :3]))),
    "areas": ("uint8", lambda x, on: [nb.area_pool(x, on.bins(x), axes=on.axes, dtype="f2")]),
    "footprint": ("uint8", _morphology(nb.dilate, ("footprint", HOLLOW))),
    "weights": ("uint8", _morphology(nb.erode, ("weights", np.uint8([[3, 0, 9], [7, 1, 4]])))),
    "deviation": ("float16", _gradient("std_pool", 7, 6, "same")),
    "where": ("uint8", _where),
    "broadcast where": ("uint8", _broadcast_where),
    "wrapped border": ("float16", _gradient("avg_pool", 4, 3, "same", mode="wrap")),
    "ndimage": ("uint8", lambda x, on: [ndimage.uniform_filter(x, 3, axes=on.axes)]),
}
SAME = {"padding": "same", "mode": "reflect"}
#: For some kernel families, a call on bytes that they can do.
FAMILIES = {
    "walk": partial(nb.erode, size=3, **SAME),
    "packed": partial(nb.erode, size=3, **SAME),
    "slabs": partial(nb.erode, size=9, **SAME),
    "scan": partial(nb.std_pool, window=12, stride=1, dtype="uint8", **SAME),
    "network": partial(nb.median_pool, window=3, stride=1, **SAME),
    "ranks": partial(nb.quantile_pool, window=5, stride=4, q=0.3, method="lower", **SAME),
    "histograms": partial(nb.median_pool, window=4, stride=1, **SAME),
    "bitwise": partial(nb.median_pool, window=4, stride=2, **SAME),
    "selection": partial(nb.median_pool, window=12, stride=12, **SAME),
    "lines": partial(nb.gaussian_blur, sigma=0.7, dtype="uint8", **SAME),
}


def assert_repeats(torch, result, small, blocks):
    first, middle, last = small.unflatten(0, (3, -1))
    result = result.unflatten(0, (blocks, -1))
    for at, expected in enumerate([first, *[middle] * (blocks - 2), last]):
        if not torch.equal(result[at], expected):  # Another plan may add in another order.
            assert expected.is_floating_point(), f"block {at}"
            torch.testing.assert_close(result[at], expected, equal_nan=True, msg=f"block {at}")


@pytest.mark.parametrize("name", CALLS)
def test_every_block_of_the_results(torch, repeated, cells, layout, name):
    (dtype, call), blocks = CALLS[name], blocks_in(cells, layout)
    small = list(call(repeated(3, dtype), layout))
    for result in call(repeated(blocks, dtype), layout):
        assert_repeats(torch, result, small.pop(0), blocks)
        del result
    assert not small


@pytest.fixture
def fresh_plans():
    forget_plans()
    yield
    forget_plans()


@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.parametrize(
    ("device", "family"),
    [("cpu", one) for one in FAMILIES if one != "packed"]
    + [
        pytest.param("cuda", one, marks=pytest.mark.gpu)
        for one in FAMILIES
        if one not in ("histograms", "bitwise")
    ],
)
def test_a_family_on_an_array_and_its_crop(torch, repeated, cells, layout, family):
    call, blocks = partial(FAMILIES[family], axes=layout.axes), blocks_in(cells, layout)
    few, x = repeated(3, "uint8"), repeated(blocks, "uint8")
    with forced(*[family] * (family != "lines")):
        for crop in [np.s_[:], np.s_[..., 1:]][: x.ndim]:
            small = call(few[crop])
            with families_used() as used:
                assert_repeats(torch, call(x[crop]), small, blocks)
            assert used[family]


@pytest.mark.parametrize("layout", ["many planes", "one plane"], indirect=True)
def test_a_mask_by_a_large_disk(torch, repeated, cells, layout):
    def dilated(blocks):
        mask = (repeated(1, "uint8") == 7) & (repeated(1, "uint8").roll(1) < 6)
        mask = mask.expand(blocks, *mask.shape).contiguous().flatten(0, 1)
        return nb.dilate(mask, nb.disk(40), axes=layout.axes)

    blocks, small = blocks_in(cells, layout), dilated(3)
    assert 0.2 < small.float().mean() < 0.8
    with families_used() as used:
        assert_repeats(torch, dilated(blocks), small, blocks)
    assert used["balls"]


def test_the_gradient_for_weights(torch, repeated, cells, layout):
    def gradient(blocks):
        x, weights = repeated(blocks, "uint8"), np.zeros([3] * len(layout.axes), np.uint8)
        element = {"weights": weights, "stride": 6, "padding": "same", "axes": layout.axes}
        return nb.dilate_backward_weights(nb.dilate(x, **element).double(), x, **element)

    blocks, three, four = blocks_in(cells, layout), gradient(3), gradient(4)
    assert torch.equal(gradient(blocks), three + (blocks - 3) * (four - three))


def test_distances(torch, repeated, cells, layout):
    calls = (
        lambda x: nb.distance_transform(x, max_distance=9, axes=layout.axes, dtype="uint8"),
        lambda x: nb.expand_labels(x * (x == 7), 9, axes=layout.axes),
    )
    blocks = blocks_in(cells, layout)
    for call in calls:
        assert_repeats(torch, call(repeated(blocks, "uint8")), call(repeated(3, "uint8")), blocks)


def test_moves_and_strided_copies(torch, repeated, cells, layout):
    x = repeated(blocks_in(cells, layout), "uint8")[None]
    y = nb.space_to_batch(x, 2, (2, 0), axes=-1)
    assert not y[..., 0].any()
    assert all(torch.equal(y[at, ..., 1:], x[0, ..., at::2]) for at in range(2))
    assert torch.equal(nb.batch_to_space(y, 2, (2, 0), axes=-1), x)
    assert torch.equal(nb.max_pool(y[..., 1:], 1, axes=-1), y[..., 1:])


def test_one_window_over_everything(torch, repeated, cells, layout):
    blocks = blocks_in(cells, layout)
    x, everything = repeated(blocks, "uint8"), [1] * len(layout.block)
    mean = nb.adaptive_avg_pool(x, everything)
    assert mean.item() == repeated(1, "uint8").sum().item() / math.prod(layout.block)
    if x.ndim > 1:  # A window has fewer than 2**31 taps along each axis.
        assert nb.median_pool(x, tuple(x.shape)).item() == repeated(1, "uint8").median().item()
    x.view(-1)[-5] = 255
    y, indices = nb.adaptive_max_pool(x, everything, return_indices=True)
    assert (y.item(), indices.item()) == (255, x.numel() - 5)
    dx = nb.adaptive_max_pool_backward(y.half(), x.shape, everything, indices=indices).view(-1)
    assert (dx[-5], dx[:-5].amax(), dx[-4:].amax()) == (255, 0, 0)
