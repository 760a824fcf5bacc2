"""What the first release stored loads now, and gives what it gave then."""

import subprocess
import tarfile

import pytest

from tests.helpers.processes import ROOT, run_python

FIRST_RELEASE = "ec0ed02"
SAVE = """
    import os, torch, numbapool as nb
    from numbapool.torch import Dilation2d, replace_pooling
    from torch import nn

    assert nb.__file__.startswith(os.getcwd())
    at = {"layout": "NCHW"}

    class Everything(nn.Module):
        def forward(self, x, weights):
            y, indices = nb.max_pool(x, 3, 2, 1, return_indices=True, **at)
            eroded, offsets = nb.erode(x, weights=weights, return_offsets=True, cval=3, **at)
            packed = nb.space_to_batch(x, 2, 1, **at)
            results = [
                nb.max_unpool(y, indices.byte(), x.shape, **at),
                nb.max_pool_backward(y, x.shape, 3, 2, 1, indices=indices, **at),
                nb.erode_backward_weights(eroded, x, weights=weights, offsets=offsets, **at),
                nb.avg_pool(x, (2, 3), padding="same", dtype=torch.float64, **at),
                nb.lp_pool(x, 2, p=float("inf"), **at),
                nb.adaptive_avg_pool(x, (3, None), **at),
                nb.white_tophat(x, nb.disk(1), **at),
                nb.depth_to_space(nb.batch_to_space(packed, 2, 1, **at), 2, order="crd", **at),
            ]
            return torch.cat([one.flatten().double() for one in results])

    x, weights = torch.randn(2, 4, 6, 6), torch.randn(4, 2, 3)
    model = replace_pooling(nn.Sequential(Dilation2d(4, 3), nn.MaxPool2d(2), nn.AvgPool2d(2)))
    nn.init.normal_(model[0].weight)
    program = torch.export.export(Everything(), (x, weights))
    torch.export.save(program, "program.pt2")
    y = Everything()(x.requires_grad_(), weights)
    labels = nb.max_pool(x.detach(), 2, return_indices=True, return_offsets=True, **at)
    stored = x, weights, y, torch.autograd.grad(y.sum(), x), labels
    torch.save((stored, model, model.state_dict(), model(x)), "stored.pt")
"""


@pytest.mark.stress
@pytest.mark.usefixtures("always_numbapool")  # PyTorch's own means round in another order.
@pytest.mark.filterwarnings("ignore")  # PyTorch's own, about the buffers that it loads.
def test_what_the_first_release_stored(torch, tmp_path):
    import numbapool.torch

    archive = tmp_path / "release.tar"
    subprocess.run(["git", "archive", "-o", archive, FIRST_RELEASE], cwd=ROOT, check=True)
    with tarfile.open(archive) as release:
        release.extractall(tmp_path, filter="data")
    run_python(SAVE, tmp_path)
    stored, model, state, expected = torch.load(tmp_path / "stored.pt", weights_only=False)
    x, weights, y, dx, (pooled, indices, offsets) = stored
    assert torch.equal(model(x), expected)
    layer = torch.nn.Sequential(numbapool.torch.Dilation2d(4, 3))
    layer.load_state_dict(state)
    assert torch.equal(model[1:](layer(x)), expected)
    found = torch.export.load(tmp_path / "program.pt2").module()(x, weights)
    assert torch.equal(found, y)
    torch.testing.assert_close(torch.autograd.grad(found.sum(), x), dx)
    unpooled = numbapool.max_unpool(pooled, indices, x.shape, layout="NCHW")
    placed = numbapool.max_pool_backward(pooled, x.shape, 2, offsets=offsets, layout="NCHW")
    assert torch.equal(placed, unpooled)
    assert torch.equal(unpooled.amax((2, 3)), x.amax((2, 3)).relu())
