"""What a training example does between its command line and its saved model."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ase.data import chemical_symbols

from common.frames import DataError, Frame
from common.options import frames_of, output_folder, settings_of
from common.training import Predict, Settings, plot_learning_curve, train


class Recipe(NamedTuple):
    """A model has `elements`, `reference_energies` and `save(path)`."""

    name: str
    make_parser: Callable[[], argparse.ArgumentParser]
    make_model: Callable[[argparse.Namespace, Sequence[Frame], Settings], Any]
    predictor_of: Callable[[Any], Predict]

    def main(self, arguments: list[str] | None = None) -> None:
        parser = self.make_parser()
        try:
            self.run(parser.parse_args(arguments))
        except DataError as error:
            parser.exit(1, f"error: {error}\n")
        except KeyboardInterrupt:
            parser.exit(130, "interrupted\n")

    def run(self, options: argparse.Namespace) -> None:
        settings = settings_of(options)
        train_frames, test_frames = frames_of(options)
        model = self.make_model(options, train_frames, settings)
        folder = output_folder(options, self.name)
        references = zip(model.elements.tolist(), model.reference_energies.tolist(), strict=True)
        print(f"{len(train_frames)} training and {len(test_frames)} test frames, on {settings.device}")
        print("Reference energies:", ", ".join(f"{chemical_symbols[z]} {energy:.4f} eV" for z, energy in references))

        reports = []
        for report in train(self.predictor_of(model), list(model.parameters()), train_frames, test_frames, settings):
            # At every report, so that an interrupted run leaves its model.
            reports.append(report)
            model.save(folder / "model.pt")
        plot_learning_curve(reports, folder / "learning_curve.png")
        errors = reports[-1].test
        print(f"Test RMSE: energy {errors.energy_per_atom:.2f} meV/atom, force {errors.force:.1f} meV/Å")
        print(f"Saved {folder / 'model.pt'} and {folder / 'learning_curve.png'}")
