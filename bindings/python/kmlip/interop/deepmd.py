"""Makes DeePMD-kit's PyTorch models use kmlip's search and environment matrix."""

import importlib

__all__ = ["disable", "enable"]

# Each module imports its function by name.
_USERS = {
    "deepmd.pt.model.model.make_model": "extend_input_and_build_neighbor_list",
    "deepmd.pt.model.descriptor.se_a": "prod_env_mat",
    "deepmd.pt.model.descriptor.se_atten": "prod_env_mat",
}


def enable() -> None:
    """Takes over the search, and the matrix of se_e2_a and attention descriptors, for every model in this process.

    Nothing of it is saved with a model, and a scripted or frozen model is DeePMD-kit's own.
    """
    _use(importlib.import_module("kmlip.interop._deepmd_functions").OURS)


def disable() -> None:
    """Undoes `enable`."""
    _use(importlib.import_module("kmlip.interop._deepmd_functions").THEIRS)


def _use(functions: dict[str, object]) -> None:
    for module, name in _USERS.items():
        setattr(importlib.import_module(module), name, functions[name])
