"""Adapters for other packages. Each imports its package only when it is used."""

from kmlip.interop import ase, deepmd, hippynn, mace, nequip, sevennet, torchani, torchsim

__all__ = ["ase", "deepmd", "hippynn", "mace", "nequip", "sevennet", "torchani", "torchsim"]
