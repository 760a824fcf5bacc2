"""The half of each kernel family that the backends share."""
