"""Makes DeePMD-kit's PyTorch models use kmlip's search and environment matrix."""

import importlib

from kmlip.interop._versions import adapting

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
    with adapting("deepmd"):
        _use(importlib.import_module("kmlip.interop.deepmd._functions").OURS)


def disable() -> None:
    """Undoes `enable`."""
    _use(importlib.import_module("kmlip.interop.deepmd._functions").THEIRS)


def _use(functions: dict[str, object]) -> None:
    users = {importlib.import_module(module): name for module, name in _USERS.items()}
    for module, name in users.items():
        getattr(module, name)  # All or none, and none where this release calls something else.
    for module, name in users.items():
        setattr(module, name, functions[name])
