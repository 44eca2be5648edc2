"""The benchmark of the neighbour search."""
