"""An SSIM loss from `gaussian_blur`, beside the same from PyTorch's depthwise convolutions."""

import time

import torch
from torch.nn import functional

import numbapool

SIGMA, RADIUS = 1.5, 5


def by_numbapool(x):
    """Return the local means. As in the definition of SSIM, only whole windows count."""
    return numbapool.gaussian_blur(
        x, SIGMA, truncate=RADIUS / SIGMA, padding="valid", layout="NCHW"
    )


def by_convolutions(x):
    """Return the same, with one convolution for each axis."""
    taps = torch.exp(-0.5 * (torch.arange(-RADIUS, RADIUS + 1, device=x.device) / SIGMA) ** 2)
    channels = x.shape[1]
    taps = (taps / taps.sum()).expand(channels, 1, 1, -1)
    return functional.conv2d(functional.conv2d(x, taps, groups=channels), taps.mT, groups=channels)


def ssim_loss(x, y, blur=by_numbapool):
    """Return 1 less the structural similarity of two batches of images, from 0 to 1."""
    mean_x, mean_y = blur(x), blur(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = blur(x * y) - product, blur(x * x + y * y) - squares
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    return 1 - (luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean()


def timed(x, y, blur, repeats):
    """Return the loss, its gradient for `x`, and the median milliseconds for both."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        loss = ssim_loss(x, y, blur)
        (gradient,) = torch.autograd.grad(loss, x)
        value = loss.item()  # This waits for a GPU.
        seconds.append(time.perf_counter() - start)
    return value, gradient, 1000 * sorted(seconds)[repeats // 2]


def compare(shape, device, repeats=15):
    """Check that both ways agree, and print their times."""
    torch.manual_seed(0)
    y = torch.rand(shape, device=device)
    x = (y + 0.2 * torch.randn_like(y)).requires_grad_()
    ours, theirs = (timed(x, y, blur, repeats) for blur in (by_numbapool, by_convolutions))
    torch.testing.assert_close(ours[0], theirs[0], rtol=1e-5, atol=0)
    torch.testing.assert_close(ours[1], theirs[1], rtol=0, atol=1e-4 * theirs[1].abs().max().item())
    for name, (loss, _, milliseconds) in ("numbapool", ours), ("convolutions", theirs):
        print(f"{device:4} {shape}  {name:12}  loss {loss:.6f}  {milliseconds:7.2f} ms")


if __name__ == "__main__":
    torch.backends.cudnn.allow_tf32 = False  # It would keep only 10 bits of each cell.
    compare((4, 3, 512, 512), "cpu")
    if torch.cuda.is_available():
        compare((32, 3, 512, 512), "cuda")
