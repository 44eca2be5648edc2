"""Shared by the whole package: the compiled library, the base class of Pairs, stored files and the self-check."""
