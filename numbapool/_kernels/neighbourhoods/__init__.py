"""The shared halves of the three families that find a `Statistic`: network, ranks and selection."""
