"""Makes DeePMD-kit's PyTorch models use kmlip's search and environment matrix."""

import importlib

from kmlip.interop._versions import adapting

__all__ = ["disable", "enable"]

# Each of these modules imports the function by name, so it must be replaced in each of them.
_USERS = {
    "deepmd.pt.model.model.make_model": "extend_input_and_build_neighbor_list",
    "deepmd.pt.model.descriptor.se_a": "prod_env_mat",
    "deepmd.pt.model.descriptor.se_atten": "prod_env_mat",
}


def enable() -> None:
    """Takes over the search, and the matrix of se_e2_a and attention descriptors, for every model in this process.

    A saved model does not depend on kmlip, and a scripted or frozen model is DeePMD-kit's own.
    """
    with adapting("deepmd"):
        _use(importlib.import_module("kmlip.interop.deepmd._functions").OURS)


def disable() -> None:
    """Undoes `enable`."""
    _use(importlib.import_module("kmlip.interop.deepmd._functions").THEIRS)


def _use(functions: dict[str, object]) -> None:
    users = {importlib.import_module(module): name for module, name in _USERS.items()}
    for module, name in users.items():
        getattr(module, name)  # Raises before anything is replaced, if this release lacks one of the names.
    for module, name in users.items():
        setattr(module, name, functions[name])
