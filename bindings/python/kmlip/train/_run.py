"""One model's run, from its first step or its checkpoint to its last."""

import contextlib
import dataclasses
import io
import math
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

import torch
from ase.data import chemical_symbols
from torch import Tensor, nn
from tqdm import tqdm

from kmlip._base.storage import write_whole
from kmlip.data import DataError, Frames
from kmlip.nn import Ani, Hipnn
from kmlip.nn._model import Model
from kmlip.train import _checkpoint as files
from kmlip.train._calling import expect_known_elements, potential_in, weight_of
from kmlip.train._preparation import prepare, probes_for, take_out_isolated
from kmlip.train._ranks import n_ranks, own_rank, ranks_agree
from kmlip.train._reports import Report, heading, in_words, line_of, plot_learning_curve, rmses_of
from kmlip.train._selection import Selection
from kmlip.train._settings import Settings, usual_batch_size
from kmlip.train._steps import Stepper, adam_for

_N_REPORTS = 20


def say(line: str) -> None:
    with tqdm.external_write_mode():
        print(line, flush=True)


def is_capturable(model: nn.Module) -> bool:
    return type(model) in (Hipnn, Ani) and weight_of(model).is_cuda and n_ranks() == 1


class Run:
    """The constructor refuses what is wrong, and writes nothing.

    Args:
        stored: The checkpoint to go on from, which came from `folder`.
        options: What the command needs to resume. They are only stored.
    """

    def __init__(
        self,
        model: nn.Module,
        frames: tuple[Frames, Frames],
        settings: Settings,
        capture: bool,
        folder: Path | None = None,
        stored: files.Checkpoint | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        train, valid = self._frames = frames
        if not len(train):
            raise DataError("there are no frames to train on")
        expect_known_elements(model, valid)
        batched, self._isolated = take_out_isolated(model, train, settings)
        batch_size = settings.batch_size or usual_batch_size(batched, n_ranks())
        if min(batch_size, len(batched)) < n_ranks():
            given = min(batch_size, len(batched))
            raise DataError(f"a batch needs a frame for each of the {n_ranks()} ranks; it has {given}")
        self._model, self._options = model, options
        self._settings = settings = dataclasses.replace(settings, batch_size=batch_size)
        self._optimizer = adam_for(model, settings)
        self.reports: list[Report] = []
        self._warm_up_start = 0
        if stored is None or stored["version"] == 1:  # Version 1 lacks the reference energies of ANI and DeepPot.
            prepare(model, batched, valid, self._isolated, settings)
        if stored is not None:
            assert folder is not None
            self._restore(folder, stored)
        self._selection = Selection(model, valid, self._isolated, settings)
        if stored is not None:
            self._selection.restore(stored["kept"])
        if not ranks_agree(self.n_done, weight_of(model).device):
            raise DataError(f"the ranks see different checkpoints; {folder} must be a folder that they share")
        probes = probes_for(model, self._isolated, settings)
        self._stepper = Stepper(model, self._optimizer, batched, probes, settings, capture)

    @property
    def n_done(self) -> int:
        return self.reports[-1].step if self.reports else 0

    def steps(self) -> Generator[list[Tensor], None, None]:
        """Takes the remaining steps as they are drawn, with no reports. It yields what `Loss` returns."""
        with contextlib.closing(self._stepper.steps(self.n_done, self._warm_up_start)) as steps:
            for step, outputs in enumerate(steps, start=self.n_done + 1):
                self._selection.average(step)
                yield outputs

    def finish(self, folder: Path | None, say: Callable[[str], None] | None) -> None:
        """Takes the remaining steps, and leaves the model with the weights that are kept. The first rank writes."""
        folder, has_trained = None if own_rank() else folder, self.n_done < self._settings.steps
        self._introduce(say or (lambda _: None))
        if has_trained:
            self._train(folder, say)
        self._model.load_state_dict(self._selection.kept.state_dict())
        lines = []
        kept = next(report for report in self.reports if report.step == self._selection.kept_step)
        if self._settings.keep_best and len(self._frames[1]):
            weights = "averaged weights" if self._selection.is_averaged else "weights"
            lines.append(f"Kept the {weights} of step {kept.step}. Validation RMSE: {in_words(kept.valid)}")
        if folder is not None:
            model_file, plot_file = folder / files.MODEL_FILE, folder / files.PLOT_FILE
            is_left = not has_trained and model_file.exists()
            if not has_trained and not is_left:
                self._save_model(folder)
            plot_learning_curve(self.reports, plot_file)
            left = f"The run was finished, so {model_file} is as it was; a larger --steps goes on"
            lines.append(left if is_left else f"Saved {model_file} and {plot_file}")
        if say is not None and lines:
            say("\n".join(lines))

    def _introduce(self, say: Callable[[str], None]) -> None:
        if (potential := potential_in(self._model)) is not None:
            energies = dict(zip(potential.elements.tolist(), potential.reference_energies.tolist(), strict=True))
            marks = dict.fromkeys(self._isolated, " (isolated atom)")
            named = (f"{chemical_symbols[z]} {energy:.4f} eV{marks.get(z, '')}" for z, energy in energies.items())
            say(f"Reference energies: {', '.join(named)}")
        if self.n_done:
            say(f"Resuming after step {self.n_done}")

    def _train(self, folder: Path | None, say: Callable[[str], None] | None) -> None:
        n_steps, n_quantities = self._settings.steps, 2 + self._stepper.with_stress
        interval = math.ceil(n_steps / _N_REPORTS)
        recent = torch.zeros(2, n_quantities, dtype=torch.float64, device=weight_of(self._model).device)
        if say is not None:
            say(heading(n_quantities))
        with contextlib.closing(self.steps()) as steps:
            is_hidden = True if own_rank() or say is None else None  # None shows it only on a terminal.
            progress = tqdm(steps, initial=self.n_done, total=n_steps, leave=False, disable=is_hidden)
            for step, (_, squares) in enumerate(progress, start=self.n_done + 1):
                recent += squares
                if step % interval and step < n_steps:
                    continue
                report = Report(step, rmses_of(recent), self._selection.validate(step, self._stepper.with_stress))
                recent.zero_()
                if say is not None:
                    say(line_of(report, n_quantities))
                errors = [error for error in (*report.train, *report.valid) if error is not None]
                if not all(map(math.isfinite, errors)) or not all(w.isfinite().all() for w in self._model.parameters()):
                    raise DataError(f"training diverged by step {step}; try a smaller --learning-rate")
                self.reports.append(report)
                if folder is not None:
                    self._save(folder)

    def _save(self, folder: Path) -> None:
        """Saves the checkpoint and the model, in an order that lets a run recover from a kill between the two.

        The checkpoint normally goes first, so that an unfinished run never has a model without one. At the last step it
        goes second, so that a checkpoint never says that the run is finished while the model is an earlier one.
        """
        saves = [self._save_checkpoint, self._save_model]
        for save in reversed(saves) if self.n_done == self._settings.steps else saves:
            save(folder)

    def _save_model(self, folder: Path) -> None:
        kept = self._selection.kept
        if isinstance(kept, Model):
            kept.save(folder / files.MODEL_FILE)
        else:
            buffer = io.BytesIO()
            torch.save(kept.state_dict(), buffer)
            write_whole(folder / files.MODEL_FILE, buffer.getbuffer())

    def _save_checkpoint(self, folder: Path) -> None:
        contents = {
            "model": type(self._model).__name__,
            "architecture": self._model.architecture if isinstance(self._model, Model) else None,
            "options": self._options,
            "settings": dataclasses.asdict(self._settings),
            "frames": [part._digest() for part in self._frames],
            "reports": [[report.step, [*report.train], [*report.valid]] for report in self.reports],
            "weights": self._model.state_dict(),
            "moments": self._optimizer.state_dict()["state"],
            "kept": self._selection.state(),
            "warm_up_start": self._warm_up_start,
        }
        files.write_checkpoint(folder, contents)

    def _restore(self, folder: Path, stored: files.Checkpoint) -> None:
        model = self._model
        if stored["model"] != type(model).__name__:
            raise DataError(f"the run in {folder} trains another kind of model, {stored['model']}")
        if isinstance(model, Model) and stored["architecture"] not in (None, model.architecture):
            raise DataError(
                f"the run in {folder} trains a model with {stored['architecture']}; got {model.architecture}"
            )
        files.expect_same_options(folder, stored["settings"], dataclasses.asdict(self._settings))
        files.expect_same_frames(folder, stored, *self._frames)
        model.load_state_dict(model.state_dict() | stored["weights"])
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": stored["moments"]})
        self.reports = [Report(step, tuple(train), tuple(valid)) for step, train, valid in stored["reports"]]
        # More steps raise the rate that the cosine gives, so it warms up again.
        is_extended = self._settings.steps > stored["settings"]["steps"]
        self._warm_up_start = self.n_done if is_extended else stored["warm_up_start"]
