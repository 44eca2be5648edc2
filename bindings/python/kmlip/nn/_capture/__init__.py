"""CapturedStep and its parts."""
