"""TorchANI's own model, with its networks: a training step, and the energies and forces of an ensemble."""

import torch
import torchani
from torch import Tensor, nn

import kmlip
from aev.workloads import CUTOFF, SYMBOLS, TOLERANCE, Molecules
from harness.measure import checked_error

_LIKE_2X = {"radial_start": 0.8, "angular_start": 0.8, "radial_cutoff": CUTOFF, "cutoff_fn": "cosine"}


def new_model(strategy: str, search: str, n_members: int) -> nn.Module:
    torch.manual_seed(0)
    options = {"repulsion": False, "self_energies": "zero", "periodic_table_index": False, **_LIKE_2X}
    model: nn.Module = torchani.arch.simple_ani(
        SYMBOLS, "", n_members, strategy=strategy, neighborlist=search, **options
    )
    return model


class WholeModel:
    """`side` is one of TorchANI's strategies, or "kmlip" for the model after `accelerate`."""

    def __init__(self, work: Molecules, side: str, search: str, n_members: int, trains: bool) -> None:
        self._work, self._n_members = work, n_members
        if side == "kmlip":
            self._model = kmlip.interop.torchani.accelerate(self._new_model("pyaev", "all_pairs"))
        else:
            self._model = self._new_model(side, search)
        self._model.requires_grad_(trains)
        self._optimizer = torch.optim.Adam(self._model.parameters(), 1e-5, fused=True)

    def training_step(self) -> None:
        energies, gradient = _predict(self._model, self._work, for_training=True)
        self._optimizer.zero_grad()
        (energies.square().mean() + gradient.square().mean()).backward(inputs=list(self._model.parameters()))
        self._optimizer.step()

    def gradient(self) -> Tensor:
        return _predict(self._model, self._work)[1]

    def error(self) -> float:
        """The relative error of the forces on a part of the input, against plain torch in float64."""
        reference = self._new_model("pyaev", "all_pairs").double()
        reference.load_state_dict(self._model.state_dict())
        sample, part, core = self._work.sample()
        expected = _predict(reference, sample)[1][:, core]
        return checked_error("the force", self.gradient()[part][:, core], expected, TOLERANCE)

    def _new_model(self, strategy: str, search: str) -> nn.Module:
        return new_model(strategy, search, self._n_members).to(self._work.positions.device)


def _predict(model: nn.Module, work: Molecules, for_training: bool = False) -> tuple[Tensor, Tensor]:
    positions = work.positions.detach().requires_grad_()
    energies = model((work.species, positions), *work.box).energies
    return energies, torch.autograd.grad(energies.sum(), positions, create_graph=for_training)[0]
