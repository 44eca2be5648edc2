"""hippynn's own pair finder, network and energy head, with the weights of one of our models."""

from typing import NamedTuple

import torch
from hippynn.layers.pairs import OpenPairIndexer, PeriodicPairIndexer
from hippynn.layers.targets import HEnergy
from hippynn.networks.hipnn import Hipnn, HipnnQuad, HipnnVec
from torch import Tensor, nn

import kmlip


class Result(NamedTuple):
    energy: Tensor
    forces: Tensor


class HippynnReference(nn.Module):
    """It is called as the model is. The frames of a batch must have one size, and be all open or all fully periodic."""

    def __init__(self, model: kmlip.nn.Hipnn) -> None:
        super().__init__()
        given, weight = model.architecture, next(model.parameters())
        self.cutoff, self._order = model.cutoff, given["tensor_order"]
        distances = (given["soft_min"], given["soft_max"] or 0.85 * self.cutoff, self.cutoff)
        sizes = (given["n_features"], given["n_sensitivities"], *distances, given["n_atom_layers"])
        kind = (Hipnn, HipnnVec, HipnnQuad)[self._order]
        self.network = kind(*sizes, given["n_interactions"], [0, *given["elements"]]).to(weight)
        self.head = HEnergy(self.network.feature_sizes).to(weight)
        self.network.blocks.load_state_dict(model.blocks.state_dict())
        self.head.layers.load_state_dict(model.heads.state_dict())
        self._elements, self._references = model.elements.clone(), model.reference_energies.clone()

    def forward(
        self, numbers: Tensor, positions: Tensor, cell: Tensor | None, pbc: Tensor | None, batch: Tensor
    ) -> Result:
        n_frames, atoms = int(batch[-1]) + 1, torch.arange(len(numbers), device=numbers.device)
        positions = positions.detach().view(n_frames, -1, 3).requires_grad_()
        padded = (positions, torch.ones_like(positions[..., 0], dtype=torch.bool), atoms, atoms)
        if cell is None:
            lengths, first, second, vectors = OpenPairIndexer(self.cutoff)(*padded)
        else:
            lengths, first, second, vectors, *_ = PeriodicPairIndexer(self.cutoff)(*padded, cell)
        one_hot = numbers.unsqueeze(1) == self._elements
        blocks = self.network(one_hot, first, second, lengths, *[vectors] * (self._order > 0))
        energy = self.head(blocks, batch, n_frames)[0][:, 0]
        (gradient,) = torch.autograd.grad(energy.sum(), positions, create_graph=True)
        return Result(energy + (one_hot * self._references).view(n_frames, -1).sum(1), -gradient.view(-1, 3))
