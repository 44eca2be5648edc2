"""Builds a network like PaiNN from kmlip's public operators, and trains it on your files or the demo's frames."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

import kmlip


class Results(NamedTuple):
    energy: Tensor
    forces: Tensor


def perceptron(n_inputs: int, width: int, n_outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_inputs, width), nn.SiLU(), nn.Linear(width, n_outputs))


class Layer(nn.Module):
    """Scalars are (atoms, channels), and vectors (atoms, 3, channels)."""

    def __init__(self, width: int, n_radial: int) -> None:
        super().__init__()
        # One block of scalars stays scalar, another is spread along the pair, and the vectors are carried as they are.
        blocks, paths = [(width, 0), (width, 0), (width, 1)], [(0, 0, 0, 0.2), (1, 1, 1, 0.2), (2, 0, 1, 0.2)]
        self.convolution = kmlip.nn.EquivariantConvolution(blocks, paths)
        self.filters = nn.Linear(n_radial, self.convolution.n_weights, bias=False)
        self.senders = perceptron(width, width, 3 * width)
        self.mix = nn.Linear(width, 2 * width, bias=False)
        self.gates = perceptron(2 * width, width, 3 * width)

    def forward(
        self, scalars: Tensor, vectors: Tensor, harmonics: Tensor, basis: Tensor, pairs: kmlip.Pairs
    ) -> tuple[Tensor, Tensor]:
        width = scalars.shape[1]
        sent, scales = self.senders(scalars).split([2 * width, width], 1)
        features = torch.cat([sent, (scales[:, None] * vectors).flatten(1)], 1)
        sums = self.convolution(features, harmonics, self.filters(basis), pairs)
        scalars, vectors = scalars + sums[:, :width], vectors + sums[:, width:].unflatten(1, (3, 2, width)).sum(2)

        left, right = self.mix(vectors).chunk(2, 2)
        norms = (right.square().sum(1) + 1e-4).sqrt()
        shift, for_products, for_vectors = self.gates(torch.cat([scalars, norms], 1)).chunk(3, 1)
        return scalars + shift + for_products * (left * right).sum(1), vectors + for_vectors[:, None] * left


class Painn(nn.Module):
    def __init__(self, energy_per_atom: float, cutoff: float = 5.0, width: int = 32, n_layers: int = 2) -> None:
        super().__init__()
        self.energy_per_atom, self.cutoff = energy_per_atom, cutoff
        self.embedding, self.basis = nn.Embedding(119, width), kmlip.nn.BesselBasis(12, cutoff)
        self.layers = nn.ModuleList(Layer(width, 12) for _ in range(n_layers))
        self.head = perceptron(width, width, 1)

    def forward(self, numbers: Tensor, positions: Tensor, cell: Tensor | None, pbc: Tensor, batch: Tensor) -> Results:
        # A half list has each pair once, and the convolution sends it both ways.
        pairs = kmlip.neighbor_list(positions, self.cutoff, cell, pbc, batch, half=True)
        with torch.enable_grad():
            positions = positions.detach().requires_grad_()
            directions = kmlip.pair_vectors(positions, pairs, cell)
            geometry = kmlip.spherical_harmonics(directions, 1), self.basis(directions.norm(dim=1))
            scalars = self.embedding(numbers)
            vectors = scalars.new_zeros(len(scalars), 3, scalars.shape[1])
            for layer in self.layers:
                scalars, vectors = layer(scalars, vectors, *geometry, pairs)
            energies = self.head(scalars)[:, 0].double() + self.energy_per_atom
            energy = kmlip.segment_sum(energies, kmlip.Segments(batch, pairs.n_systems))
            return Results(energy, -torch.autograd.grad(energy.sum(), positions, create_graph=True)[0])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args(arguments)
    frames, test = (kmlip.data.read(options.files) if options.files else kmlip.data.demo()).split(0.1)
    sample = frames[:1000].batch()
    torch.manual_seed(0)
    model = Painn(float((sample.energy / sample.sizes).nanmean()))
    before = kmlip.train.evaluate(model, test).force_rmse
    kmlip.train.fit(model, frames, steps=options.steps, stress_weight=0)
    after = kmlip.train.evaluate(model, test).force_rmse
    print(f"The test error of the forces went from {before:.4f} to {after:.4f} eV/Å")


if __name__ == "__main__":
    main()
