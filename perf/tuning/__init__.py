"""The sweep of tile sizes."""
