"""Trains HIP-NN on energies and forces, and saves the model and its learning curve.

Labels are taken to be in eV and Å, and frames are counted from 0. With no FILE, it makes a small set of its own.
"""

import argparse
from collections.abc import Sequence

import torch
from ase.data import chemical_symbols
from torch import Tensor

import kmlip
from common.frames import Batch, DataError, Frame, elements_of, fit_reference_energies
from common.options import count, frames_of, number, output_folder, parser_for, positive, settings_of
from common.training import Predict, Settings, plot_learning_curve, train


def make_parser() -> argparse.ArgumentParser:
    parser = parser_for(__doc__)
    add = parser.add_argument_group("the network").add_argument
    depth = number(int, "a whole number from 0", lambda value: value >= 0)
    add("--cutoff", type=positive, default=5.0, metavar="Å", help="default: %(default)s")
    add("--soft-min", type=positive, default=0.75, metavar="Å", help="the nearest sensitivity (default: %(default)s)")
    add("--features", type=count, default=64, metavar="N", help="default: %(default)s")
    add("--sensitivities", type=count, default=20, metavar="N", help="default: %(default)s")
    add("--tensor-order", type=int, choices=[0, 1, 2], default=0, help="above 0 for HIP-NN-TS (default: %(default)s)")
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


def run(options: argparse.Namespace) -> None:
    settings = settings_of(options)
    train_frames, test_frames = frames_of(options)
    model = make_model(options, train_frames, settings)
    folder = output_folder(options, "hipnn")
    references = zip(model.elements.tolist(), model.reference_energies.tolist(), strict=True)
    print(f"{len(train_frames)} training and {len(test_frames)} test frames, on {settings.device}")
    print("Reference energies:", ", ".join(f"{chemical_symbols[z]} {energy:.4f} eV" for z, energy in references))

    reports = []
    for report in train(predictor_of(model), list(model.parameters()), train_frames, test_frames, settings):
        # At every report, so that an interrupted run leaves its model.
        reports.append(report)
        model.save(folder / "model.pt")
    plot_learning_curve(reports, folder / "learning_curve.png")
    errors = reports[-1].test
    print(f"Test RMSE: energy {errors.energy_per_atom:.2f} meV/atom, force {errors.force:.1f} meV/Å")
    print(f"Saved {folder / 'model.pt'} and {folder / 'learning_curve.png'}")


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser()
    try:
        run(parser.parse_args(arguments))
    except DataError as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")


if __name__ == "__main__":
    main()
