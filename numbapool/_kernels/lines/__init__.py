"""Weighted sums along up to three axes: the half of the lines family that the backends share."""
