"""Trains HIP-NN on energies and forces, and saves the model and its learning curve.

Labels are taken to be in eV and Å, and frames are counted from 0. With no FILE, it makes a small set of its own.
"""

import argparse
from collections.abc import Sequence

import torch
from torch import Tensor

import kmlip
from common.frames import Batch, DataError, Frame, Predict, elements_of, fit_reference_energies
from common.options import count, number, parser_for, positive
from common.program import Recipe
from common.training import Settings


def make_parser(description: str | None = __doc__, *, saves: bool = True) -> argparse.ArgumentParser:
    parser = parser_for(description, saves=saves)
    add = parser.add_argument_group("the network").add_argument
    depth = number(int, "a whole number from 0", lambda value: value >= 0)
    add("--cutoff", type=positive, default=5.0, metavar="Å", help="default: %(default)s")
    add("--soft-min", type=positive, default=0.75, metavar="Å", help="first sensitivity's peak (default: %(default)s)")
    add("--features", type=count, default=64, metavar="N", help="default: %(default)s")
    add("--sensitivities", type=count, default=20, metavar="N", help="default: %(default)s")
    add("--tensor-order", type=int, choices=[0, 1, 2], default=0, help="above 0 for HIP-NN-TS (default: %(default)s)")
    add("--smoothing", type=positive, metavar="S", help="of HIP-NN-TS's norms (default: that of kmlip.nn.Hipnn)")
    add("--interactions", type=count, default=2, metavar="N", help="default: %(default)s")
    add("--atom-layers", type=depth, default=3, metavar="N", help="per interaction (default: %(default)s)")
    return parser


def make_model(options: argparse.Namespace, frames: Sequence[Frame], settings: Settings) -> kmlip.nn.Hipnn:
    torch.manual_seed(settings.seed)
    elements = elements_of(frames)
    try:
        model = kmlip.nn.Hipnn(
            elements,
            cutoff=options.cutoff,
            n_features=options.features,
            n_sensitivities=options.sensitivities,
            tensor_order=options.tensor_order,
            n_interactions=options.interactions,
            n_atom_layers=options.atom_layers,
            soft_min=options.soft_min,
            **({} if options.smoothing is None else {"smoothing": options.smoothing}),
        )
    except ValueError as error:
        raise DataError(f"--soft-min does not suit --cutoff: {error}") from error
    model.reference_energies.copy_(fit_reference_energies(frames, elements))
    return model.to(settings.device, settings.dtype)


def predictor_of(model: kmlip.nn.Hipnn) -> Predict:
    def predict(batch: Batch) -> tuple[Tensor, Tensor]:
        prediction = model(batch.numbers, batch.positions, batch.cell, batch.pbc, batch.batch, pairs=batch.pairs)
        return prediction.energy, prediction.forces

    return predict


main = Recipe("hipnn", make_parser, make_model, predictor_of).main

if __name__ == "__main__":
    main()
