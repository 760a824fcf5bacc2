"""Networks and a loss, written out for machines where torchvision is not installed."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional

CLASSES = 1000


def _convolution(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)
    )


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.long = nn.Sequential(
            _convolution(before, after, 3, stride), nn.ReLU(True), _convolution(after, after, 3)
        )
        self.short = _convolution(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.long(x) + self.short(x)).relu_()


def _resnet(widths: list[int]) -> nn.Module:
    stem = _convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    blocks = map(_Residual, [64, *widths], widths)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], CLASSES)
    return nn.Sequential(*stem, *blocks, *head)


def stem() -> nn.Module:
    """Return ResNet's stem, with one block after it."""
    return _resnet([64])


def resnet18() -> nn.Module:
    """Return ResNet-18 (He et al., 2015)."""
    return _resnet([64, 64, 128, 128, 256, 256, 512, 512])


class _Fire(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(before, after // 8, 1)
        self.expand = nn.ModuleList(nn.Conv2d(after // 8, after // 2, k, 1, k // 2) for k in (1, 3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.squeeze(x).relu_()
        return torch.cat([one(x).relu_() for one in self.expand], 1)


def squeezenet() -> nn.Module:
    """Return SqueezeNet 1.1 (Iandola et al., 2016), without its dropout."""
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, 2), nn.ReLU(True)]
    for widths in (64, 128, 128), (128, 256, 256), (256, 384, 384, 512, 512):
        layers += [nn.MaxPool2d(3, 2, ceil_mode=True), *map(_Fire, widths, widths[1:])]
    head = nn.Conv2d(512, CLASSES, 1), nn.ReLU(True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, *head)


def _eroded(x: torch.Tensor) -> torch.Tensor:
    """Erode a volume by a cross."""
    windows = (3, 1, 1), (1, 3, 1), (1, 1, 3)
    a, b, c = (-functional.max_pool3d(-x, k, 1, [n // 2 for n in k]) for k in windows)
    return a.minimum(b).minimum(c)


def _skeleton(x: torch.Tensor, rounds: int = 3) -> torch.Tensor:
    """Gather what an opening removes from a volume, as that is eroded further and further."""
    skeleton = torch.zeros_like(x)
    for _ in range(rounds + 1):
        inner = _eroded(x)
        ridge = (x - functional.max_pool3d(inner, 3, 1, 1)).relu()
        skeleton, x = skeleton + (ridge * (1 - skeleton)).relu(), inner
    return skeleton


def cldice(guess: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Return the soft clDice loss (Shit et al., 2021), which compares skeletons of volumes."""
    guessed, true = _skeleton(guess), _skeleton(truth)
    precision = ((guessed * truth).sum() + 1) / (guessed.sum() + 1)
    recall = ((true * guess).sum() + 1) / (true.sum() + 1)
    return 1 - 2 * precision * recall / (precision + recall)
