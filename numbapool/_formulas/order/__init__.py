"""Statistics that need all cells of a window at once: quantiles and the majority."""
