"""Turns `indices` or `offsets` into coordinates, with which PyTorch can index a tensor."""

from __future__ import annotations

import torch

from numbapool._geometry.window import Window


def winners_of(
    window: Window, kind: str, labels: torch.Tensor
) -> tuple[list[torch.Tensor], list[torch.Tensor], torch.Tensor]:
    """Return each winner's cell and tap along each axis, and whether its window has that cell.

    The coordinates broadcast to the shape of the labels, and are always in range.
    """
    rest = labels.long()
    found = rest >= 0
    cells: list[torch.Tensor] = []
    taps: list[torch.Tensor] = []
    for later, span in enumerate(reversed(window.spans)):
        cell = at = torch.arange(span.windows, device=labels.device).view(-1, *[1] * later)
        tap = at.new_zeros(1)
        if labels.ndim - 1 - later in window.pooled:
            first, count = at * span.stride - span.before, span.taps
            if span.adaptive:
                first = at * span.cells // span.windows
                count = -(-(at + 1) * span.cells // span.windows) - first  # type: ignore[assignment]
            base = span.taps if kind == "offsets" else span.cells
            digit, rest = rest % base, rest // base
            tap = digit if kind == "offsets" else (digit - first) // span.dilation
            cell = first + tap * span.dilation
            found = found & (tap >= 0) & (tap < count) & (cell >= 0) & (cell < span.cells)
            if kind == "indices":
                found = found & (cell == digit)
            cell, tap = cell.clamp(0, span.cells - 1), tap.clamp(0, span.taps - 1)
        cells.insert(0, cell)
        taps.insert(0, tap)
    return cells, taps, found & (rest == 0)
