"""Segmented reductions: windows that hardly overlap, and that are each reduced by themselves.

Adaptive pooling has them, with sizes that differ. So has ordinary pooling by
long windows, where a walk would give each lane a window and read far apart.
Here neighbouring lanes read neighbouring cells of one window instead, and are
merged at the end.
"""
