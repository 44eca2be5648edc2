"""The benchmark of gather_rows and segment_sum."""
