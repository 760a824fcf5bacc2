"""PyTorch as a live reference for max and mean pooling, and its tensors as arguments."""

from functools import partial

import numpy as np
import pytest

import numbapool

pytestmark = pytest.mark.slow

# shape, window, stride, padding, dilation, ceil_mode; all large enough for specialised kernels.
GEOMETRIES = [
    ((3, 5, 2001), 4, 3, 2, 2, True),
    ((2, 16, 57, 61), 3, 2, 1, 1, False),
    ((2, 3, 64, 131), 2, 2, 0, 1, True),
    ((2, 24, 35, 35), 3, 1, 1, 2, False),
    ((1, 4, 40, 45), 13, 1, 6, 1, False),
    ((2, 4, 9, 22, 23), (2, 3, 2), (2, 2, 1), (1, 1, 0), 1, True),
]


def tensor(torch, shape, channels_last, device):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


def gradient(torch, function, x, grad):
    # The reference is computed on the CPU, from a contiguous copy.
    leaf = x.detach().cpu().contiguous().requires_grad_()
    return torch.autograd.grad(function(leaf), leaf, grad.cpu())[0]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_max_pool(torch, device, geometry, channels_last):
    shape, *sizes, ceil_mode = geometry
    x = tensor(torch, shape, channels_last, device).round(decimals=1)  # With ties.
    theirs = getattr(torch.nn.functional, f"max_pool{len(shape) - 2}d")
    expected, expected_indices = theirs(
        x.cpu().contiguous(), *sizes, ceil_mode, return_indices=True
    )
    where = {"axes": range(2, len(shape)), "ceil_mode": ceil_mode}
    y, indices = numbapool.max_pool(x, *sizes, **where, return_indices=True)
    assert y.device == indices.device == x.device
    assert torch.equal(y.cpu(), expected)
    assert torch.equal(indices.cpu(), expected_indices)
    assert torch.equal(numbapool.max_pool(x, *sizes, **where), y)
    grad = torch.randn_like(y)
    dx = gradient(torch, lambda leaf: theirs(leaf, *sizes, ceil_mode), x, grad)
    for saved in {"indices": indices}, {}:
        torch.testing.assert_close(
            numbapool.max_pool_backward(grad, x, *sizes, **where, **saved).cpu(), dx
        )


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_avg_pool(torch, device, geometry, channels_last):
    shape, *sizes, _, ceil_mode = geometry
    x = tensor(torch, shape, channels_last, device)
    theirs = getattr(torch.nn.functional, f"avg_pool{len(shape) - 2}d")
    for include in False, True:
        options = {"ceil_mode": ceil_mode, "count_include_pad": include}
        y = numbapool.avg_pool(x, *sizes, axes=range(2, len(shape)), **options)
        torch.testing.assert_close(y.cpu(), theirs(x.cpu(), *sizes, **options))
        grad = torch.randn_like(y)
        dx = numbapool.avg_pool_backward(
            grad, x.shape, *sizes, axes=range(2, len(shape)), **options
        )
        torch.testing.assert_close(
            dx.cpu(), gradient(torch, lambda leaf, o=options: theirs(leaf, *sizes, **o), x, grad)
        )


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "bool", "uint8", "int64"])
def test_a_tensor_keeps_its_dtype_and_memory_format(torch, device, dtype):
    x = (tensor(torch, (2, 16, 32, 32), True, device) * 9).clamp(min=0).to(getattr(torch, dtype))
    y = numbapool.max_pool(x, 2, layout="NCHW")
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert y.dtype == x.dtype
    assert torch.equal(y, torch.nn.functional.max_pool2d(x.double(), 2).to(x.dtype))


def test_lazy_views(torch, device):
    x = torch.arange(12.0, device=device).reshape(3, 4)
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    for view in negated, x.T[1:], x[0].expand(3, 4):
        assert torch.equal(
            numbapool.max_pool(view, 2, 1),
            numbapool.max_pool(view.resolve_neg().contiguous(), 2, 1),
        )
    assert numbapool.max_pool(negated, 3).item() == 0


def test_autograd_notices_that_out_changed(torch):
    weight, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * saved).sum()
    assert numbapool.sum_pool(torch.ones(4), 2, out=saved) is saved
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_without_plain_memory_are_refused(torch):
    freed, shrunk = torch.ones(4, 4)[1:], torch.ones(4, 4)
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(60)
    for odd in freed, shrunk, torch.ones(4).to_sparse(), torch.ones(4, dtype=torch.complex64):
        with pytest.raises(TypeError, match="x must"):
            numbapool.max_pool(odd, 2)


def test_tensors_and_ndarrays_mix_on_the_host(torch):
    dx = numbapool.max_pool_backward(torch.tensor([5.0]), np.array([1, 3]), 2)
    assert torch.equal(dx, torch.tensor([0.0, 5.0]))
    assert numbapool.avg_pool(torch.tensor([1, 2]), 2, dtype=torch.bfloat16).dtype == torch.bfloat16


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((8, 130, 7, 7), 1),
        ((5, 70, 38, 38), 7),
        ((1, 3, 700, 901), (2, 3)),
        ((2, 9, 9, 12, 13), (None, 20, 5)),
    ],
)
def test_adaptive_pooling(torch, device, shape, size, channels_last):
    x, where = tensor(torch, shape, channels_last, device), {"axes": range(2, len(shape))}
    x = x.round(decimals=1)  # With ties.
    mean, largest = (
        partial(
            getattr(torch.nn.functional, f"adaptive_{name}_pool{len(shape) - 2}d"), output_size=size
        )
        for name in ("avg", "max")
    )
    y = numbapool.adaptive_avg_pool(x, size, **where)
    torch.testing.assert_close(y.cpu(), mean(x.cpu().double()).float())
    grad = torch.randn_like(y)
    dx = numbapool.adaptive_avg_pool_backward(grad, x.shape, size, **where)
    torch.testing.assert_close(
        dx.cpu(), gradient(torch, mean, x, grad), atol=1e-6 * dx.abs().max(), rtol=0
    )
    y, indices = numbapool.adaptive_max_pool(x, size, **where, return_indices=True)
    assert all(
        map(
            torch.equal,
            (y.cpu(), indices.cpu()),
            largest(x.cpu().contiguous(), return_indices=True),
        )
    )
    dx = numbapool.adaptive_max_pool_backward(grad, x.shape, size, **where, indices=indices)
    torch.testing.assert_close(dx.cpu(), gradient(torch, largest, x, grad))


@pytest.mark.parametrize("channels_last", [False, True])
def test_unpooling(torch, device, channels_last):
    x, theirs = (
        tensor(torch, (3, 20, 91, 90), channels_last, device),
        torch.nn.functional.max_unpool2d,
    )
    y, indices = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
    spread = numbapool.max_unpool(y, indices, x.shape, layout="NCHW")
    assert torch.equal(spread, theirs(y, indices, 2, output_size=x.shape))
    dy = gradient(torch, lambda leaf: theirs(leaf, indices.cpu(), 2, output_size=x.shape), y, x)
    assert torch.equal(numbapool.max_unpool_backward(x, indices, layout="NCHW").cpu(), dy)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("block", [2, 3])
def test_pixel_shuffle(torch, device, block, channels_last):
    x, where = (
        tensor(torch, (3, 36, 60, 78), channels_last, device),
        {"layout": "NCHW", "order": "crd"},
    )
    assert torch.equal(numbapool.depth_to_space(x, block, **where), torch.pixel_shuffle(x, block))
    assert torch.equal(numbapool.space_to_depth(x, block, **where), torch.pixel_unshuffle(x, block))
