"""Makes a NequIP model use kmlip's equivariant operators."""

from kmlip.interop._swap import AnyModel, accelerated

__all__ = ["accelerate"]


def accelerate(model: AnyModel) -> AnyModel:
    """Swaps the layers of a NequIP model in place, and warns of those that it leaves alone.

    The model keeps its state dict. It is saved as a plain one, which loads where kmlip is not installed.
    """
    return accelerated(model, "nequip", "NequIP", f"{__name__}._modules")
