"""Large windows, footprints and weights, worked out in scratch memory.

A kernel copies a *slab*, a tile of the array with its halo and its padding, to
scratch memory. There every tap is a fixed distance from its window's first
cell, so the kernel needs to know no shapes: it runs a short *program* of steps,
each of which combines a few shifted copies of a table into another table. The
program is data, which is why a new size or footprint needs no compile.
"""
