"""The arithmetic of each operation, apart from the walk over the windows.

A kernel brings the loops and the memory accesses; a formula says what to do
with the lanes. Both backends compile the same formulas, which is why they agree.
"""
