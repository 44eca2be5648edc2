"""hippynn's networks on batches whose pairs are given, and the check of their forces."""

import copy
import functools
from pathlib import Path
from typing import NamedTuple, cast

import ase.io
import numpy as np
import torch
from hippynn.custom_kernels import set_custom_kernels
from hippynn.networks.hiphop import HipHopNNModule
from hippynn.networks.hipnn import Hipnn, HipnnQuad, HipnnVec
from torch import Tensor, nn

import kmlip
from harness.measure import checked_error
from training_step.network import ATOM_LAYERS, CUTOFF, FEATURES, INTERACTIONS, SENSITIVITIES

NETWORKS = {"order0": Hipnn, "order1": HipnnVec, "order2": HipnnQuad, "hop": HipHopNNModule}
ELEMENTS = [1, 6, 7, 8]
_CHECKED_ATOMS = 200
_TOLERANCE = 1e-3


class Frames(NamedTuple):
    positions: Tensor
    one_hot: Tensor
    first: Tensor
    second: Tensor
    offsets: Tensor
    n_frames: int

    def leading(self, n_atoms: int) -> "Frames":
        """The first atoms and the pairs among them."""
        kept = (self.first < n_atoms) & (self.second < n_atoms)
        first, second, offsets = self.first[kept], self.second[kept], self.offsets[kept]
        return Frames(self.positions[:n_atoms], self.one_hot[:n_atoms], first, second, offsets, 1)


@functools.cache
def frames_for(name: str, data: Path, device: torch.device) -> Frames:
    """Loads a workload and finds its pairs. The training batches are smaller on a CPU."""
    path, on_gpu, on_cpu = {
        "molecules": ("conformers/28.xyz", 512, 64),
        "water": ("water.xyz", 16, 1),
        "1C17": ("structures/1C17.pdb", 1, 1),
        "water-box": ("water.xyz", 1, 1),
    }[name]
    frames = list(ase.io.iread(data / path, slice(on_gpu if device.type == "cuda" else on_cpu)))
    frames = [frames[0].repeat(8)] if name == "water-box" else frames
    positions = torch.tensor(np.concatenate([atoms.positions for atoms in frames]), device=device)
    cells = torch.tensor(np.stack([atoms.cell[:] for atoms in frames]), device=device)
    pairs = kmlip.neighbor_list(positions.view(len(frames), -1, 3), CUTOFF, cells, name.startswith("water"))
    offsets = kmlip.pair_vectors(torch.zeros_like(positions), pairs, cells)
    one_hot = torch.tensor(np.concatenate([atoms.numbers for atoms in frames])[:, None] == ELEMENTS, device=device)
    return Frames(
        positions.float(), one_hot.float(), pairs.first.clone(), pairs.second.clone(), offsets.float(), len(frames)
    )


def energies_and_gradient(modules: nn.ModuleList, work: Frames, create_graph: bool) -> tuple[Tensor, Tensor]:
    network, head = modules
    x = work.positions.to(next(head.parameters())).clone().requires_grad_()
    vectors = x[work.second] - x[work.first] + work.offsets
    blocks = network(
        work.one_hot, work.first, work.second, vectors.norm(dim=1), *[vectors] * (type(network) is not Hipnn)
    )
    energies = cast(Tensor, sum(head(block) for block in blocks[1:])).view(work.n_frames, -1).sum(1)
    return energies, torch.autograd.grad(energies.sum(), x, create_graph=create_graph)[0]


class Potential:
    def __init__(self, network: str, work: Frames, accelerated: bool, kernels: str) -> None:
        torch.manual_seed(0)
        net = NETWORKS[network](FEATURES, SENSITIVITIES, 0.75, 5.5, CUTOFF, ATOM_LAYERS, INTERACTIONS, [0, *ELEMENTS])
        self._modules = nn.ModuleList([net, nn.Linear(FEATURES, 1)]).to(work.positions.device)
        self._reference = copy.deepcopy(self._modules).double()
        if accelerated:
            kmlip.interop.hippynn.accelerate(net)
        self._work, self._kernels = work, kernels
        self._optimizer = torch.optim.Adam(
            self._modules.parameters(), 1e-5, fused=True, capturable=work.positions.is_cuda
        )
        self._graph: torch.cuda.CUDAGraph | None = None
        self.sizes = (len(work.positions), len(work.first), SENSITIVITIES, FEATURES)
        set_custom_kernels(kernels)

    def infer(self) -> Tensor:
        return energies_and_gradient(self._modules, self._work, create_graph=False)[1]

    def train(self) -> None:
        energies, gradient = energies_and_gradient(self._modules, self._work, create_graph=True)
        self._optimizer.zero_grad()
        (energies.square().mean() + gradient.square().mean()).backward()
        self._optimizer.step()

    def replay(self) -> None:
        """Replays the step as a graph, which the first call captures.

        Use no other pair list after that. It would evict the sorted list that hippynn caches and the graph refers to.
        """
        if self._graph is None:
            stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self.train()
            with torch.cuda.graph(self._graph, stream=stream):
                self.train()
        self._graph.replay()

    def error(self) -> float:
        """The relative error of the forces on a part of the batch, against hippynn's plain torch in float64."""
        part = self._work.leading(_CHECKED_ATOMS)
        actual = energies_and_gradient(self._modules, part, create_graph=False)[1]
        self._reference.load_state_dict(self._modules.state_dict())
        set_custom_kernels("_pytorch_raw")
        expected = energies_and_gradient(self._reference, part, create_graph=False)[1]
        set_custom_kernels(self._kernels)
        return checked_error("the force", actual, expected, _TOLERANCE)
