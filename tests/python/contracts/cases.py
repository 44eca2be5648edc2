"""Small programs that between them run every operator. Each contract is tested on all of them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

import kmlip
from kmlip._ops.interaction import Gaussians, pair_geometry, tensor_invariants, tensor_messages, tensor_norms

CUTOFF = 3.0
_MOST_NEIGHBOURS = 40


class Scene(NamedTuple):
    positions: Tensor  # (frames, atoms, 3)
    cell: Tensor
    features: Tensor  # (frames, atoms, 12): rows of a multiple of 16 bytes, so that vector loads are used
    species: Tensor

    @classmethod
    def random(cls, device, n_frames=3, n_atoms=10, dtype=torch.float32):
        cell = 2 * max(n_atoms, 8) ** (1 / 3) * (torch.eye(3) + 0.1 * torch.rand(n_frames, 3, 3))
        values = torch.rand(n_frames, n_atoms, 3) @ cell, cell, torch.randn(n_frames, n_atoms, 12)
        return cls(*(value.to(device, dtype) for value in values), torch.randint(2, (n_frames, n_atoms)).to(device))

    def copy_(self, other):
        for mine, theirs in zip(self, other, strict=True):
            mine.copy_(theirs)


class Case(nn.Module):
    """A small program. With `reads=False` it uses `max_pairs` or `check=False`, so it reads nothing from the device."""

    n_reads = 1  # How often it reads from the device with `reads=True`.
    has_dense_layers = False  # Whether torch's matrix products take part.

    def __init__(self, reads=True):
        super().__init__()
        self.reads = reads

    def capacity(self, species):
        return None if self.reads else _MOST_NEIGHBOURS * species.numel()

    def search(self, positions, cell, species, **options):
        pairs = kmlip.neighbor_list(positions, CUTOFF, cell, max_pairs=self.capacity(species), **options)
        return pairs, kmlip.pair_vectors(positions, pairs, cell)


class Rows(Case):
    def forward(self, positions, cell, features, species):
        segments = kmlip.Segments(species.flatten(), 2, check=self.reads)
        return kmlip.gather_rows(kmlip.segment_sum(features.flatten(0, 1), segments).square(), segments)


class Sums(Case):
    def forward(self, positions, cell, features, species):
        atoms = torch.arange(species.numel(), device=species.device)
        pairs = kmlip.Pairs(atoms.flip(0) // 3, atoms * species.flatten(), species.numel(), check=self.reads)
        features = features.flatten(0, 1)
        env = kmlip.envsum(positions.flatten(0, 1), features, pairs)
        return kmlip.featsum(env, kmlip.sensesum(env, features, pairs), pairs) / 1000


class JoinedLists(Case):
    def forward(self, positions, cell, features, species):
        atoms, kinds = torch.arange(species.numel(), device=species.device), species.flatten()
        lists = [kmlip.Pairs(first, atoms * kinds, species.numel(), check=False) for first in (atoms, atoms // 2)]
        pairs = kmlip.Pairs.cat(lists)
        if self.reads:
            pairs.check()
        sense, features = (torch.cat([values, values.square()]).flatten(0, 1) for values in (positions, features))
        return kmlip.envsum(sense, features, pairs) / 100


class FullList(Case):
    def forward(self, positions, cell, features, species):
        pairs, vectors = self.search(positions, cell, species)
        return kmlip.segment_sum(vectors.square(), pairs.by_first)


class HalfList(Case):
    def forward(self, positions, cell, features, species):
        pairs, vectors = self.search(positions, cell, species, half=True, pbc=(True, False, True))
        return kmlip.segment_sum(vectors.square(), pairs.by_second)


class Nearest(Case):
    def forward(self, positions, cell, features, species):
        table = kmlip.nearest_neighbors(positions, CUTOFF, _MOST_NEIGHBOURS, cell, species=species, check=self.reads)
        return table.vectors.square() * table.species.unsqueeze(2)


class Verlet(Case):
    n_reads = 3  # The first search, the flag and the second search.

    def forward(self, positions, cell, features, species):
        verlet = kmlip.VerletList(CUTOFF - 0.5, 0.5, max_pairs=self.capacity(species))
        verlet(2 * positions.detach(), 2 * cell.detach())
        pairs = verlet(positions, cell)
        return kmlip.segment_sum(kmlip.pair_vectors(positions, pairs, cell).square(), pairs.by_first)


class Interaction(Case):
    def forward(self, positions, cell, features, species):
        pairs, vectors = self.search(positions, cell, species)
        weighted = features.flatten(0, 1).unflatten(1, (3, 4))
        return kmlip.tensor_interaction(vectors, vectors.square(), weighted, pairs) / 100


class InteractionSteps(Case):
    """The steps of an interaction, called as the hippynn adapter calls them."""

    has_dense_layers = True

    def __init__(self, reads=True):
        super().__init__(reads)
        self.register_buffer("peaks", torch.tensor([[1.0, 1.5, 2.0, 2.5]]))
        self.register_buffer("weights", torch.randn(4, 8, 12) / 10)

    def forward(self, positions, cell, features, species):
        pairs, vectors = self.search(positions, cell, species)
        geometry = pair_geometry(None, vectors, self.peaks, 2 * self.peaks, CUTOFF, 1)
        features, scales = features.flatten(0, 1), [self.weights[0, :, 0]]
        return tensor_norms(tensor_messages(features, self.weights, geometry, pairs), scales, 1.0)


class WideInteractionSteps(InteractionSteps):
    """Wide enough for the banded sums, with many features and with few."""

    def __init__(self, reads=True):
        super().__init__(reads)
        self.weights = torch.randn(4, 64, 12) / 30

    def forward(self, positions, cell, features, species):
        pairs, vectors = self.search(positions, cell, species)
        harmonics = pair_geometry(None, vectors, None, None, CUTOFF, 2).harmonics
        terms, features = Gaussians(vectors, harmonics, self.peaks, 8 * self.peaks, CUTOFF), features.flatten(0, 1)
        many, few = (tensor_messages(features[:, :n], self.weights[..., :n], terms, pairs) for n in (12, 3))
        return many + few


class Invariants(Case):
    n_reads = 0

    def forward(self, positions, cell, features, species):
        return tensor_invariants(features.flatten(0, 1)[:, :9, None], 3)


class Equivariant(Case):
    def __init__(self, reads=True):
        super().__init__(reads)
        self.basis = kmlip.nn.BesselBasis(9, CUTOFF)
        self.convolution = kmlip.nn.EquivariantConvolution([(3, 0), (3, 1)], [(1, 1, 0), (0, 1, 1), (1, 2, 1)])

    def forward(self, positions, cell, features, species):
        pairs, vectors = self.search(positions, cell, species, half=True)
        weights = self.basis((vectors[:, 0].square() + vectors[:, 1].square() + 1).sqrt())
        return self.convolution(features.flatten(0, 1), kmlip.spherical_harmonics(vectors, 2), weights, pairs) / 100


class Contraction(Case):
    has_dense_layers = True

    def __init__(self, reads=True):
        super().__init__(reads)
        self.contraction = kmlip.nn.SymmetricContraction(2, 3, 1, [0, 1])

    def forward(self, positions, cell, features, species):
        elements = kmlip.Segments(species.flatten(), 2, check=self.reads)
        return self.contraction(features.flatten(0, 1).unflatten(1, (4, 3)), elements) / 10


class Network(Case):
    has_dense_layers = True

    def __init__(self, reads=True):
        super().__init__(reads)
        sizes = {"n_features": 20, "n_sensitivities": 4, "n_atom_layers": 1}
        self.model = kmlip.nn.Hipnn([1, 2], cutoff=CUTOFF, tensor_order=2, **sizes)

    def forward(self, positions, cell, features, species):
        pairs = kmlip.neighbor_list(positions, CUTOFF, cell, max_pairs=self.capacity(species))
        out = self.model(species.flatten() + 1, positions.flatten(0, 1), cell, pairs=pairs, forces=False)
        return out.energy.to(positions.dtype)


class PeriodicAev(Case):
    def __init__(self, reads=True):
        super().__init__(reads)
        radial = {"radial_cutoff": CUTOFF, "radial_eta": 4, "radial_shifts": [1, 1.5, 2, 2.5]}
        angular = {"angular_cutoff": 2.5, "angular_eta": 2, "zeta": 3.5, "angular_shifts": [1, 2]}
        self.aev = kmlip.nn.AEV(2, **radial, **angular, sections=[0.5, 1, 2, 2.5])

    def forward(self, positions, cell, features, species):
        return self.aev(species, positions, cell, max_pairs=self.capacity(species))


class MoleculeAev(PeriodicAev):
    def forward(self, positions, cell, features, species):
        return super().forward(positions, None, features, species)


class AevOfHalfList(PeriodicAev):
    def forward(self, positions, cell, features, species):
        pairs, vectors = self.search(positions, cell, species, half=True)
        return self.aev.from_pairs(species, vectors, pairs)


class Matrix(Case):
    def __init__(self, reads=True):
        super().__init__(reads)
        self.register_buffer("davg", torch.randn(2, 60, 4))
        self.register_buffer("dstd", 1 + torch.rand(2, 60, 4))

    def env(self, positions, cell, species, **options):
        terms = {"rcut": CUTOFF, "rcut_smth": 1.0, "davg": self.davg, "dstd": self.dstd, "protection": 0.5}
        return kmlip.env_mat(positions, species, cell, sel=[30, 30], check=self.reads, **terms, **options)

    def forward(self, positions, cell, features, species):
        return self.env(positions, cell, species).em


class MatrixOfTable(Matrix):
    def forward(self, positions, cell, features, species):
        table, shifts, _ = torch.ops.kmlip._env_table(positions.detach(), species, cell.detach(), CUTOFF, [30, 30], 2)
        env = self.env(positions, cell, species, nlist=table, shifts=shifts)
        if self.reads:
            env.check()
        return env.em


class ForceAndVirial(Matrix):
    def forward(self, positions, cell, features, species):
        env = self.env(positions.detach(), cell.detach(), species, deriv=True)
        net_deriv = env.em_deriv[..., 0] * features[..., None, :4].square()
        return torch.cat([kmlip.prod_force(net_deriv, env), kmlip.prod_virial(net_deriv, env)[1].flatten(2)], 2)


CASES = [
    Rows,
    Sums,
    JoinedLists,
    FullList,
    HalfList,
    Nearest,
    Verlet,
    Interaction,
    InteractionSteps,
    WideInteractionSteps,
    Invariants,
    Equivariant,
    Contraction,
    Network,
    PeriodicAev,
    MoleculeAev,
    AevOfHalfList,
    Matrix,
    MatrixOfTable,
    ForceAndVirial,
]


def results_of(function, scene, order=2):
    """The output and its derivatives. Each is passed as its own grad_output, so that no torch sum affects the bits."""
    inputs = [tensor.detach().requires_grad_() for tensor in scene[:3]]
    latest = [function(*inputs, scene.species)]
    results = list(latest)

    def gradients_of(outputs, **options):
        gradients = torch.autograd.grad(outputs, inputs, outputs, allow_unused=True, **options)
        return [gradient for gradient in gradients if gradient is not None]

    if order > 0:
        results += gradients_of(latest, retain_graph=order > 1)  # With no graph, some operators take a shorter way.
    if order > 1:
        latest = gradients_of(latest, create_graph=True)
        results += latest + gradients_of(latest)
    return [result.detach() for result in results]
