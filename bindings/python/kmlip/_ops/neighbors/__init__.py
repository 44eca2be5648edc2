"""The forms of the neighbour search."""
