"""Makes a TorchANI model use kmlip's AEV and neighbour search, and spares its networks needless work."""

from kmlip.interop._swap import AnyModel, accelerated

__all__ = ["accelerate"]


def accelerate(model: AnyModel) -> AnyModel:
    """Swaps the AEV computers, neighbour lists and networks of a TorchANI model in place.

    It warns of an AEV or a list that it cannot take over. The model keeps its state dict and hooks. It is saved as a
    plain one, which loads where kmlip is not installed.
    """
    return accelerated(model, "torchani", "TorchANI", f"{__name__}._swapping")
