"""Trains a potential on energies, forces and stress, and saves the model that is best on the validation frames."""

import argparse
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

import kmlip
from kmlip._command.networks import MODELS, NETWORK_OPTIONS, network_options, new_model
from kmlip._command.options import READ_OPTIONS, device_of, output_folder
from kmlip._command.training_options import (
    SETTINGS,
    add_model_and_data_options,
    add_run_options,
    given_in,
    in_electronvolts,
    read_files,
    settings_of,
    split,
)
from kmlip.data import DataError
from kmlip.nn import Ensemble
from kmlip.nn._model import Model
from kmlip.train import Errors, Settings
from kmlip.train import _checkpoint as files
from kmlip.train._calling import symbols_of
from kmlip.train._evaluation import summed_errors
from kmlip.train._ranks import joined, n_ranks, own_rank, own_share, summed
from kmlip.train._reference_energies import sample_of
from kmlip.train._reports import in_words
from kmlip.train._run import Run, is_capturable, say

_PATH_LISTS = ("files", "valid", "test")
# These may differ when a run resumes. The frames that they select are checked by their digests.
_CHANGEABLE = {*_PATH_LISTS, "hold_out", *READ_OPTIONS}
_NOT_STORED = {"output", "resume", "overwrite", "device", "eager"}
_FRAMES_FOR_SEL = 1000


def add_options(parser: argparse.ArgumentParser) -> None:
    add_model_and_data_options(parser)
    add_run_options(parser)


def run(arguments: argparse.Namespace) -> None:
    given = {name: value for name, value in given_in(arguments).items() if name not in _NOT_STORED}
    if "from" in given:
        given["from"] = str(given["from"].absolute())
    stored = _checkpoint_to_resume(arguments)
    options = _merged(arguments.output, stored, given)
    device = device_of(arguments.device)
    with joined(device):
        _Job(arguments, options, stored, device).train()


def _checkpoint_to_resume(arguments: argparse.Namespace) -> files.Checkpoint | None:
    """Refuses a folder whose model or checkpoint a new run would replace. An ensemble has its first member's."""
    folder = arguments.output
    if folder is None and arguments.resume:
        raise DataError("--resume needs --output, the folder of the run")
    if folder is None or arguments.overwrite:
        return None
    stored = files.read_checkpoint(folder) or files.read_checkpoint(_member_folder(folder, 0))
    has_model = (folder / files.MODEL_FILE).exists()
    if stored is None and has_model:
        raise files.refuse_existing_run(folder, False, arguments.resume)
    if stored is not None and not arguments.resume:
        is_ensemble = "ensemble" in (stored["options"] or {})
        raise files.refuse_existing_run(folder, not files.is_finished(stored) or (is_ensemble and not has_model), False)
    if stored is not None and stored["options"] is None:
        raise DataError(f"kmlip.train.fit began the run in {folder}, so resume it with that")
    return stored


def _merged(folder: Path, stored: files.Checkpoint | None, given: dict[str, Any]) -> dict[str, Any]:
    began = {} if stored is None else stored["options"] | stored["settings"]
    if "reference_energies" in given:
        given = given | {"reference_energies": in_electronvolts(given["reference_energies"], began | given)}
    if given.get("ensemble") == 1:
        given = {name: value for name, value in given.items() if name != "ensemble"}
    if stored is not None:
        if given.get("model", began["model"]) != began["model"]:
            raise DataError(f"the run in {folder} trains another kind of model, {stored['model']}")
        files.expect_same_options(folder, began, {name: given[name] for name in given if name not in _CHANGEABLE})
    return began | given


def _member_folder(folder: Path, index: int) -> Path:
    return folder / f"member-{index + 1}"


class _Job:
    def __init__(
        self,
        arguments: argparse.Namespace,
        options: dict[str, Any],
        stored: files.Checkpoint | None,
        device: torch.device,
    ) -> None:
        self._arguments, self._options, self._stored, self._device = arguments, options, stored, device
        self._settings = settings_of(options)
        self._bases: list[Model] = []
        if "from" in options and stored is None:
            self._load_bases()
            self._take_options_of_bases()
        if "files" not in options:
            say("No file given: making copper-gold clusters and crystals, labelled by ASE's EMT model.")
        frames, valid, test = (read_files(options, name, self._settings) for name in _PATH_LISTS)
        assert frames is not None
        say("\n".join(str(part) for part in (frames, valid, test) if part is not None))
        if "from" not in options:
            options |= network_options(options, frames)
        self._elements = frames.elements
        self._sets = split(frames, valid, test, options.get("hold_out"), options["cutoff"], self._settings)

    def train(self) -> None:
        train, valid, test = self._sets
        where = f"{self._device}" if n_ranks() == 1 else f"{self._device.type} in {n_ranks()} ranks"
        say(f"{len(train)} training, {len(valid)} validation and {len(test)} test frames, on {where}")
        n_members, folder, members = self._options.get("ensemble", 1), self._arguments.output, []
        if self._arguments.resume and self._stored is None:
            say(f"{folder} holds no checkpoint: starting anew")
        for index in range(n_members):
            model, run = self._run_of(
                index, folder if n_members == 1 or folder is None else _member_folder(folder, index)
            )
            if not own_rank() and index == 0:
                folder = self._claim(folder)
            own_folder = folder if n_members == 1 or folder is None else _member_folder(folder, index)
            if not own_rank():
                files.make_folder(own_folder)
            title = "" if n_members == 1 else f"Member {index + 1} of {n_members}: "
            say(f"{title}{type(model).__name__}({model.extra_repr()})")
            run.finish(own_folder, say)
            members.append(model)
        whole = members[0] if n_members == 1 else Ensemble(members)
        if n_members > 1 and not own_rank():
            whole.save(folder / files.MODEL_FILE)
            say(f"Saved the ensemble as {folder / files.MODEL_FILE}")
        if len(test):
            sums = summed(torch.from_numpy(summed_errors(whole, own_share(test))).to(self._device))
            errors = Errors.of(sums.cpu().numpy())
            say(f"Test RMSE: {in_words((errors.energy_rmse, errors.force_rmse, errors.stress_rmse))}")

    def _claim(self, given: Path | None) -> Path:
        """With --overwrite the old checkpoints go first, so that no later --resume mixes two runs."""
        folder = output_folder(given, self._options["model"])
        if self._arguments.overwrite:
            for path in [folder / files.CHECKPOINT_FILE, *folder.glob(f"member-*/{files.CHECKPOINT_FILE}")]:
                path.unlink(missing_ok=True)
        return folder

    def _run_of(self, index: int, folder: Path | None) -> tuple[Model, Run]:
        stored = files.read_checkpoint(folder) if folder is not None and self._arguments.resume else None
        settings = dataclasses.replace(self._settings, seed=self._settings.seed + index)
        model = self._model_for(index, stored, settings).to(self._device)
        train, valid, test = self._sets
        for name, frames in (("validation", valid), ("test", test)):
            if unknown := sorted(set(frames.elements) - set(model.elements.tolist())):
                raise DataError(f"the {name} frames hold elements that no training frame has: {symbols_of(unknown)}")
        # A run that began in version 1 has no validation frames, and reports on its test frames as it did.
        held_out = valid if settings.keep_best else test
        capture = is_capturable(model) and not self._arguments.eager
        return model, Run(model, (train, held_out), settings, capture, folder, stored, _to_store(self._options))

    def _model_for(self, index: int, stored: files.Checkpoint | None, settings: Settings) -> Model:
        torch.manual_seed(settings.seed)
        options, (train, *_) = self._options, self._sets
        if stored is not None and stored["architecture"] is not None:
            model = MODELS[options["model"]](**stored["architecture"])
        elif "from" in options:
            self._load_bases()
            model = self._bases[index % len(self._bases)].with_elements(self._elements)
        else:
            model = new_model(options, self._elements, train if stored else sample_of(train, _FRAMES_FOR_SEL))
        return model.to(torch.float64 if options.get("float64") else torch.float32)

    def _load_bases(self) -> None:
        if not self._bases:
            base = kmlip.load(self._options["from"])
            self._bases = list(base.members) if isinstance(base, Ensemble) else [base]

    def _take_options_of_bases(self) -> None:
        options, (base, *others) = self._options, self._bases
        if fixed := [name for name in NETWORK_OPTIONS if name in options]:
            raise DataError(f"--{fixed[0].replace('_', '-')} does not go with --from, whose model has its architecture")
        name = next(name for name, kind in MODELS.items() if kind is type(base))
        if options.setdefault("model", name) != name or any(type(other) is not type(base) for other in others):
            raise DataError(f"{options['from']} is not a model of the kind {options['model']}; leave out --model")
        if others and options.setdefault("ensemble", len(self._bases)) != len(self._bases):
            raise DataError(f"{options['from']} has {len(self._bases)} members; leave out --ensemble")
        options["cutoff"] = base.cutoff
        if next(base.parameters()).dtype == torch.float64:
            options["float64"] = True


def _to_store(options: Mapping[str, Any]) -> dict[str, Any]:
    paths = {name: [str(Path(path).absolute()) for path in options[name]] for name in _PATH_LISTS if name in options}
    return {name: value for name, value in options.items() if name not in SETTINGS} | paths
