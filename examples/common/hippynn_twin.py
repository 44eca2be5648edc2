"""hippynn's own pair finder, network and energy head, with the weights of one of our models."""

import argparse

import torch
from hippynn.layers.pairs import OpenPairIndexer, PeriodicPairIndexer
from hippynn.layers.targets import HEnergy
from hippynn.networks.hipnn import Hipnn, HipnnQuad, HipnnVec
from torch import Tensor

import kmlip
from common.frames import Batch, Predict


def hippynn_twin(model: kmlip.nn.Hipnn, options: argparse.Namespace) -> tuple[Predict, list[Tensor]]:
    """Returns hippynn's version of the model and its parameters. `options` must be those that made the model.

    The frames of a batch must have one size, and be all open or all fully periodic.
    """
    weight = next(model.parameters())
    sizes = (options.features, options.sensitivities, options.soft_min, 0.85 * options.cutoff, options.cutoff)
    kind = (Hipnn, HipnnVec, HipnnQuad)[options.tensor_order]
    network = kind(*sizes, options.atom_layers, options.interactions, [0, *model.elements.tolist()]).to(weight)
    head = HEnergy(network.feature_sizes).to(weight)
    network.blocks.load_state_dict(model.blocks.state_dict())
    head.layers.load_state_dict(model.heads.state_dict())
    elements, references = model.elements.clone(), model.reference_energies.clone()

    def predict(batch: Batch) -> tuple[Tensor, Tensor]:
        n_frames, atoms = len(batch.sizes), torch.arange(len(batch.numbers), device=weight.device)
        with torch.enable_grad():
            positions = batch.positions.detach().to(weight).view(n_frames, -1, 3).requires_grad_()
            padded = (positions, torch.ones_like(positions[..., 0], dtype=torch.bool), atoms, atoms)
            if batch.cell is None:
                lengths, first, second, vectors = OpenPairIndexer(options.cutoff)(*padded)
            else:
                lengths, first, second, vectors, *_ = PeriodicPairIndexer(options.cutoff)(
                    *padded, batch.cell.to(weight)
                )
            one_hot = batch.numbers.unsqueeze(1) == elements
            blocks = network(one_hot, first, second, lengths, *[vectors] * (options.tensor_order > 0))
            energy = head(blocks, batch.batch, n_frames)[0][:, 0]
            (gradient,) = torch.autograd.grad(energy.sum(), positions, create_graph=True)
        return energy + (one_hot * references).view(n_frames, -1).sum(1), -gradient.view(-1, 3)

    return predict, [parameter for parameter in (*network.parameters(), *head.parameters()) if parameter.requires_grad]
