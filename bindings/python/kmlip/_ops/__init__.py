"""Thin wrappers of the compiled operators, by family."""
