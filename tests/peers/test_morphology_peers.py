"""SciPy, OpenCV and PyTorch agree with numbapool, on photographs that scikit-image ships.

These arrays are large enough for the planner's own tiles. The simulator gets a crop.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from numbapool import ball, disk
from tests.helpers.backends import Simulator
from tests.helpers.strategies import MODES

pytestmark = pytest.mark.slow

cv2 = pytest.importorskip("cv2")
ndimage = pytest.importorskip("scipy.ndimage")
data = pytest.importorskip("skimage.data")

LOPSIDED = np.tril(np.ones((6, 9), bool), 2) & (np.arange(9) != 3)


@pytest.fixture
def photo(backend):
    def load(name, dtype=np.uint8):
        image = getattr(data, name)().astype(dtype)
        return image[100:124, 90:118].copy() if isinstance(backend, Simulator) else image

    return load


@pytest.mark.parametrize("mode", MODES[1:])
def test_border_modes_against_scipy(backend, photo, mode):
    x = photo("coins")
    for element in {"size": (4, 37)}, {"footprint": LOPSIDED}:
        expected = ndimage.minimum_filter(x, **element, mode=mode, cval=90)
        assert_array_equal(backend.erode(x, **element, mode=mode, cval=90), expected)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("opening", "grey_opening"),
        ("closing", "grey_closing"),
        ("white_tophat", "white_tophat"),
        ("black_tophat", "black_tophat"),
        ("morphological_gradient", "morphological_gradient"),
    ],
)
def test_compound_operations_against_scipy(backend, photo, name, theirs):
    x = photo("page")
    expected = getattr(ndimage, theirs)(x, footprint=disk(4))
    assert_array_equal(getattr(backend, name)(x, disk(4), mode="reflect"), expected)


def test_a_rolling_ball_against_scipy(backend, photo):
    x, (rows, columns) = photo("camera", np.float64), np.ogrid[-3:4, -3:4]
    cap = np.sqrt(np.maximum(9 - rows**2 - columns**2, 0)) + 0.25 * columns
    expected = ndimage.grey_opening(x, footprint=disk(3), structure=cap, mode="nearest")
    assert_array_equal(backend.opening(x, disk(3), weights=cap, mode="nearest"), expected)


@pytest.mark.parametrize(
    "element", [{"footprint": ball(2)}, {"size": (9, 13, 11)}], ids=["ball", "box"]
)
def test_a_volume_against_scipy(backend, photo, element):
    image = photo("brick", np.uint16)[::3, ::3] * 257
    x = np.stack([np.roll(image, layer * layer, 0) for layer in range(len(image) // 4)])
    assert_array_equal(
        backend.dilate(x, **element), ndimage.maximum_filter(x, **element, mode="constant")
    )


def test_a_mask_against_scipy(backend, photo):
    x = photo("coins") > 110
    assert_array_equal(
        backend.opening(x, disk(2), mode="constant"), ndimage.binary_opening(x, disk(2))
    )


@pytest.mark.parametrize(
    ("name", "footprint"),
    [
        ("camera", np.ones((3, 3))),
        ("camera", np.ones((31, 18))),
        ("camera", np.ones((301, 151))),
        ("camera", disk(25)),
        ("camera", disk(12) ^ np.pad(disk(9), 3)),
        ("astronaut", np.ones((3, 3))),
        ("astronaut", LOPSIDED),
    ],
    ids=["3 x 3", "box", "long box", "disk", "ring", "colour 3 x 3", "colour"],
)
def test_against_opencv(backend, photo, name, footprint):
    x, footprint = photo(name), footprint.astype(np.uint8)
    if isinstance(backend, Simulator):  # The element shrinks with the photograph.
        step = -(-len(footprint) // 20)
        footprint = footprint[::step, ::step].copy()
    assert_array_equal(backend.dilate(x, footprint, axes=(0, 1)), cv2.dilate(x, footprint))


def test_a_large_mean_against_scipy(backend, photo):
    x = photo("camera", np.float32)
    sums, counts = (
        ndimage.uniform_filter(one, (21, 45), np.float64, "constant")
        for one in (x, np.ones_like(x))
    )
    assert_allclose(backend.avg_pool(x, (21, 45), 1, "same"), sums / counts, rtol=2.0**-23)


@pytest.mark.parametrize("padded", [False, True])
def test_the_gradient_of_a_large_mean_against_pytorch(backend, photo, torch, padded):
    x = torch.tensor(photo("page", np.float64)[None], requires_grad=True)
    y = torch.nn.functional.avg_pool2d(x, (9, 20), 1, (3, 10), count_include_pad=padded)
    dx = backend.avg_pool_backward(
        y.detach().numpy(),
        tuple(x.shape),
        (9, 20),
        1,
        (3, 10),
        layout="CHW",
        count_include_pad=padded,
    )
    assert_allclose(dx, torch.autograd.grad(y, x, y)[0].numpy(), rtol=1e-13)


def test_large_windows_and_their_indices_against_pytorch(backend, photo, torch):
    x = photo("camera", np.float32)[None, None]
    expected = torch.nn.functional.max_pool2d(torch.from_numpy(x), 19, 2, 9, return_indices=True)
    for ours, theirs in zip(
        backend.max_pool(x, 19, 2, 9, layout="NCHW", return_indices=True), expected, strict=True
    ):
        assert_array_equal(ours, theirs.numpy())


def test_gradients_against_autograd(backend, photo, torch):
    rng = np.random.default_rng(0)
    x = photo("astronaut", np.float64)[None, :200]
    weights, grad = rng.standard_normal((3, 4, 3)) * 20, rng.standard_normal(x[:, 2:, 3:].shape)
    leaves = [torch.tensor(one, requires_grad=True) for one in (x, weights)]
    patches = leaves[0].unfold(1, 3, 1).unfold(2, 4, 1) - leaves[1].permute(2, 0, 1)
    expected = torch.autograd.grad(patches.amin((-2, -1)), leaves, torch.from_numpy(grad))
    for function, theirs in zip(
        (backend.erode_backward, backend.erode_backward_weights), expected, strict=True
    ):
        assert_allclose(
            function(grad, x, weights=weights, layout="NHWC", padding=0), theirs.numpy(), atol=1e-11
        )
