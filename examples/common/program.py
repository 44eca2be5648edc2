"""The main program that the training examples share, from the command line to the saved model."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ase.data import chemical_symbols

from common.checkpoint import MODEL_FILE, Checkpoint, refuse_existing_run
from common.frames import DataError, Frame, Predict
from common.options import frames_of, output_folder, settings_of
from common.ranks import joined, n_ranks, own_rank, ranks_agree
from common.training import Report, Settings, adam_for, plot_learning_curve, train


class Recipe(NamedTuple):
    """The parts in which the examples differ. A model must have `elements`, `reference_energies` and `save(path)`."""

    name: str
    make_parser: Callable[[], argparse.ArgumentParser]
    make_model: Callable[[argparse.Namespace, Sequence[Frame], Settings], Any]
    predictor_of: Callable[[Any], Predict]

    def main(self, arguments: list[str] | None = None) -> None:
        parser = self.make_parser()
        try:
            self.run(parser.parse_args(arguments))
        except (DataError, OSError) as error:
            parser.exit(1, f"error: {error}\n")
        except KeyboardInterrupt:
            parser.exit(130, "interrupted\n")

    def run(self, options: argparse.Namespace) -> None:
        if options.resume and options.output is None:
            raise DataError("--resume needs --output, the folder of the run")
        if options.output and not options.overwrite:
            refuse_existing_run(options.output, options.resume)
        settings = settings_of(options)
        options.steps = settings.steps
        with joined(settings.device):
            self._train(options, settings)

    def _train(self, options: argparse.Namespace, settings: Settings) -> None:
        frames = train_frames, test_frames = frames_of(options)
        if (batch_size := min(settings.batch_size, len(train_frames))) < n_ranks():
            raise DataError(f"a batch needs a frame for each of the {n_ranks()} ranks; it has {batch_size}")
        model = self.make_model(options, train_frames, settings)
        optimizer = adam_for(model.parameters())
        checkpoint = Checkpoint(options, frames, model, optimizer)
        reports = checkpoint.restore(options.output) if options.resume else []
        n_done = reports[-1].step if reports else 0
        if not ranks_agree(n_done, settings.device):
            raise DataError(f"the ranks see different checkpoints; {options.output} must be a folder that they share")
        folder = output_folder(options, self.name) if own_rank() == 0 else None

        references = zip(model.elements.tolist(), model.reference_energies.tolist(), strict=True)
        where = f"{settings.device}" if n_ranks() == 1 else f"{settings.device.type} in {n_ranks()} ranks"
        print(f"{len(train_frames)} training and {len(test_frames)} test frames, on {where}")
        print("Reference energies:", ", ".join(f"{chemical_symbols[z]} {energy:.4f} eV" for z, energy in references))
        if options.resume:
            print(f"Resuming after step {n_done}" if n_done else f"{options.output} holds no checkpoint: starting anew")

        for report in train(self.predictor_of(model), optimizer, train_frames, test_frames, settings, n_done):
            reports.append(report)
            if folder:
                _save(folder, model, checkpoint, reports, is_last=report.step == settings.steps)
        if folder:
            _finish(folder, model, reports, has_trained=n_done < settings.steps)


def _save(folder: Path, model: Any, checkpoint: Checkpoint, reports: Sequence[Report], is_last: bool) -> None:
    """Saves the checkpoint and the model, in an order that lets --resume recover from a kill between the two.

    The checkpoint normally goes first, so that an unfinished run never has a model without one. At the last step it
    goes second, so that a checkpoint never says that the run is finished while the model is an earlier one.
    """
    if not is_last:
        checkpoint.save(folder, reports)
    model.save(folder / MODEL_FILE)
    if is_last:
        checkpoint.save(folder, reports)


def _finish(folder: Path, model: Any, reports: Sequence[Report], has_trained: bool) -> None:
    model_file, plot_file = folder / MODEL_FILE, folder / "learning_curve.png"
    is_kept = not has_trained and model_file.exists()
    if not has_trained and not is_kept:
        model.save(model_file)
    plot_learning_curve(reports, plot_file)
    errors = reports[-1].test
    print(f"Test RMSE: energy {errors.energy_per_atom:.2f} meV/atom, force {errors.force:.1f} meV/Å")
    print(f"The run was finished, so {model_file} is as it was" if is_kept else f"Saved {model_file} and {plot_file}")
