"""Trains DeepPot-SE on energies and forces, and saves the model and its learning curve.

Labels are taken to be in eV and Å, and frames are counted from 0. With no FILE, it makes a small set of its own.
"""

import argparse
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import kmlip
from common.frames import Batch, DataError, Frame, collate, elements_of, fit_reference_energies
from common.options import count, parser_for, positive
from common.potential import Potential, network_of
from common.program import Recipe
from common.training import Settings

_EMBEDDING, _AXES = (16, 32), 8
_SPARE_SLOTS = 1.1
_FRAMES_FOR_STATISTICS = 20


class DeepPot(Potential):
    """A DeepPot-SE potential, with one embedding network for each element that a neighbour can have."""

    davg: Tensor
    dstd: Tensor

    def __init__(
        self, elements: list[int], cutoff: float, smooth_from: float, sel: list[int], widths: list[int]
    ) -> None:
        arguments = {"elements": elements, "cutoff": cutoff, "smooth_from": smooth_from, "sel": sel, "widths": widths}
        super().__init__(arguments, [_EMBEDDING[-1] * _AXES, *widths])
        self.cutoff, self.smooth_from, self.sel = cutoff, smooth_from, sel
        self.embeddings = nn.ModuleList(network_of([1, *_EMBEDDING]) for _ in elements)
        self.register_buffer("davg", torch.zeros(len(elements), sum(sel), 4))
        self.register_buffer("dstd", torch.ones(len(elements), sum(sel), 4))

    def matrix(self, species: Tensor, positions: Tensor, batch: Batch) -> Tensor:
        """The (atoms, slots, 4) environment matrix of a ragged batch. env_mat needs the frames padded to one size."""
        is_real = torch.arange(int(batch.sizes.max()), device=species.device) < batch.sizes.unsqueeze(1)
        env = kmlip.env_mat(
            positions.new_zeros(*is_real.shape, 3).masked_scatter(is_real.unsqueeze(2), positions),
            species.new_full(is_real.shape, -1).masked_scatter(is_real, species),
            batch.cell,
            pbc=batch.pbc,
            rcut=self.cutoff,
            rcut_smth=self.smooth_from,
            sel=self.sel,
            davg=self.davg.to(positions.dtype),
            dstd=self.dstd.to(positions.dtype),
        )
        return env.em[is_real].to(self.davg.dtype)

    def describe(self, species: Tensor, positions: Tensor, batch: Batch) -> Tensor:
        blocks = zip(self.embeddings, self.matrix(species, positions, batch).split(self.sel, 1), strict=True)
        moments = torch.stack([rows.mT @ embed(rows[..., :1]) for embed, rows in blocks]).sum(0) / sum(self.sel)
        return (moments.mT @ moments[..., :_AXES]).flatten(1)

    def normalise(self, batch: Batch) -> None:
        """Sets davg and dstd by central element, so that the radial column has zero mean and all have unit spread."""
        species = torch.searchsorted(self.elements, batch.numbers)
        matrix = self.matrix(species, batch.positions, batch)
        for kind in species.unique():
            radial, angular = matrix[species == kind].split([1, 3], 2)
            self.davg[kind, :, 0] = radial.mean()
            self.dstd[kind, :, 0] = radial.std(correction=0).clamp(min=0.01)
            self.dstd[kind, :, 1:] = angular.square().mean().sqrt().clamp(min=0.01)


def sel_for(frames: Sequence[Frame], elements: list[int], cutoff: float) -> list[int]:
    """The slots for each element: the most neighbours of that element that any atom has, plus a margin."""
    most = torch.ones(len(elements), dtype=torch.int64)
    for frame in frames:
        pairs = kmlip.neighbor_list(frame.positions, cutoff, frame.cell, frame.pbc, by_second=False)
        is_of = frame.numbers[pairs.second].unsqueeze(1) == torch.tensor(elements)
        most = most.maximum(kmlip.segment_sum(is_of.double(), pairs.by_first).amax(0).long())
    return [math.ceil(_SPARE_SLOTS * size) for size in most.tolist()]


def make_parser() -> argparse.ArgumentParser:
    parser = parser_for(__doc__, capturable=False)
    add = parser.add_argument_group("the network").add_argument
    add("--cutoff", type=positive, default=6.0, metavar="Å", help="default: %(default)s")
    add("--smooth-from", type=positive, default=0.5, metavar="Å", help="where the switch starts (default: %(default)s)")
    add("--width", type=count, default=64, metavar="N", help="of the fitting layers (default: %(default)s)")
    add("--layers", type=count, default=2, metavar="N", help="default: %(default)s")
    return parser


def make_model(options: argparse.Namespace, frames: Sequence[Frame], settings: Settings) -> DeepPot:
    if options.smooth_from >= options.cutoff:
        raise DataError(f"--smooth-from must be below --cutoff, {options.cutoff}; got {options.smooth_from}")
    torch.manual_seed(settings.seed)
    elements = elements_of(frames)
    sel = sel_for(frames, elements, options.cutoff)
    model = DeepPot(elements, options.cutoff, options.smooth_from, sel, [options.width] * options.layers)
    model.reference_energies = fit_reference_energies(frames, elements)
    model.to(settings.device, settings.dtype)
    model.normalise(
        collate(frames[:: math.ceil(len(frames) / _FRAMES_FOR_STATISTICS)], settings.dtype, settings.device)
    )
    return model


main = Recipe("deep-pot", make_parser, make_model, lambda model: model).main

if __name__ == "__main__":
    main()
