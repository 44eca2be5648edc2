"""Trains an ANI potential on energies and forces, and saves the model and its learning curve.

Labels are taken to be in eV and Å, and frames are counted from 0. With no FILE, it makes a small set of its own.
"""

import argparse
import math
from collections.abc import Sequence

import torch
from torch import Tensor

import kmlip
from common.frames import Batch, Frame, elements_of, fit_reference_energies
from common.options import count, number, parser_for
from common.potential import Potential
from common.program import Recipe
from common.training import Settings

_NEAREST_SHIFT = 0.8


class Ani(Potential):
    """An ANI potential with ANI-2x's constants, and with its shifts spread evenly up to the given cutoffs."""

    def __init__(self, elements: list[int], cutoff: float, angular_cutoff: float, widths: list[int]) -> None:
        aev = kmlip.nn.AEV(
            len(elements),
            radial_cutoff=cutoff,
            radial_eta=19.7,
            radial_shifts=torch.linspace(_NEAREST_SHIFT, cutoff, 17)[:-1],
            angular_cutoff=angular_cutoff,
            angular_eta=12.5,
            zeta=14.1,
            angular_shifts=torch.linspace(_NEAREST_SHIFT, angular_cutoff, 9)[:-1],
            sections=(torch.arange(4) + 0.5) * math.pi / 4,
        )
        arguments = {"elements": elements, "cutoff": cutoff, "angular_cutoff": angular_cutoff, "widths": widths}
        super().__init__(arguments, [aev.n_features, *widths])
        self.aev = aev

    def describe(self, species: Tensor, positions: Tensor, batch: Batch) -> Tensor:
        where = (positions, self.aev.cutoff, batch.cell, batch.pbc, batch.batch)
        pairs = batch.pairs or kmlip.neighbor_list(*where, species=species)
        vectors = kmlip.pair_vectors(positions, pairs, batch.cell).to(next(self.parameters()).dtype)
        features = self.aev.from_pairs(species, vectors, pairs)
        if batch.pairs is None:
            self.aev.check()
        return features


def make_parser() -> argparse.ArgumentParser:
    parser = parser_for(__doc__)
    add = parser.add_argument_group("the network").add_argument
    reach = number(float, f"finite and above {_NEAREST_SHIFT}", lambda value: _NEAREST_SHIFT < value < math.inf)
    add("--cutoff", type=reach, default=5.1, metavar="Å", help="default: %(default)s")
    add("--angular-cutoff", type=reach, default=3.5, metavar="Å", help="at most --cutoff (default: %(default)s)")
    add("--width", type=count, default=96, metavar="N", help="of the hidden layers (default: %(default)s)")
    add("--layers", type=count, default=3, metavar="N", help="default: %(default)s")
    return parser


def make_model(options: argparse.Namespace, frames: Sequence[Frame], settings: Settings) -> Ani:
    torch.manual_seed(settings.seed)
    elements = elements_of(frames)
    model = Ani(elements, options.cutoff, min(options.angular_cutoff, options.cutoff), [options.width] * options.layers)
    model.reference_energies = fit_reference_energies(frames, elements)
    return model.to(settings.device, settings.dtype)


main = Recipe("ani", make_parser, make_model, lambda model: model).main

if __name__ == "__main__":
    main()
