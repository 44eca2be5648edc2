"""The options of each kind of model, and the new model that they describe."""

import argparse
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

import kmlip
from kmlip._command.options import count, number, positive
from kmlip.data import DataError, Frames
from kmlip.nn import Ani, DeepPot, Hipnn
from kmlip.nn._interaction import SMOOTHING
from kmlip.nn._model import Model
from kmlip.train._reference_energies import sample_of

MODELS: dict[str, type[Model]] = {"hipnn": Hipnn, "ani": Ani, "deep-pot": DeepPot}
# None is worked out from the data.
DEFAULTS: dict[str, dict[str, Any]] = {
    "hipnn": {
        "cutoff": None,
        "soft_min": None,
        "features": 64,
        "sensitivities": 10,
        "tensor_order": 2,
        "smoothing": SMOOTHING,
        "interactions": 3,
        "atom_layers": 1,
    },
    "ani": {"cutoff": 5.1, "angular_cutoff": 3.5, "width": 96, "layers": 3},
    "deep-pot": {"cutoff": 6.0, "smooth_from": 0.5, "width": 64, "layers": 2},
}
NETWORK_OPTIONS = list(dict.fromkeys(name for defaults in DEFAULTS.values() for name in defaults))

_FIRST_PEAK = 0.6  # As a share of the shortest distance in the data.
_SPARE_SLOTS = 1.1
_CUTOFFS, _MOST_NEIGHBORS = (6.5, 6.0, 5.5, 5.0), 50
_FRAMES_FOR_CUTOFF = 20


def add_network_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the network")
    group.add_argument("--model", choices=MODELS, help="default: hipnn")

    def add(name: str, meaning: str = "", **keywords: Any) -> None:
        used = {model: defaults[name] for model, defaults in DEFAULTS.items() if name in defaults}
        defaults = ", ".join(
            f"{'from the data' if value is None else value} for {model}" for model, value in used.items()
        )
        group.add_argument(f"--{name.replace('_', '-')}", help=f"{meaning} (default: {defaults})".lstrip(), **keywords)

    depth = number(int, "a whole number from 0", lambda value: value >= 0)
    add("cutoff", type=positive, metavar="Å")
    add("soft_min", "the first sensitivity's peak", type=positive, metavar="Å")
    add("features", type=count, metavar="N")
    add("sensitivities", type=count, metavar="N")
    add("tensor_order", "above 0 for HIP-NN-TS", type=int, choices=[0, 1, 2])
    add("smoothing", "of HIP-NN-TS's norms", type=positive, metavar="S")
    add("interactions", type=count, metavar="N")
    add("atom_layers", "for each interaction", type=depth, metavar="N")
    add("angular_cutoff", "at most --cutoff", type=positive, metavar="Å")
    add("smooth_from", "where the switch starts", type=positive, metavar="Å")
    add("width", "of the hidden layers", type=count, metavar="N")
    add("layers", type=count, metavar="N")


def network_options(given: Mapping[str, Any], frames: Frames) -> dict[str, Any]:
    """The kind of model and all of its options."""
    name = given.get("model", "hipnn")
    for option in NETWORK_OPTIONS:
        if option in given and option not in DEFAULTS[name]:
            raise DataError(f"--{option.replace('_', '-')} is not an option of --model {name}")
    chosen = {option: given.get(option, default) for option, default in DEFAULTS[name].items()}
    if name == "hipnn" and chosen["cutoff"] is None:
        chosen["cutoff"] = _cutoff_for(sample_of(frames, _FRAMES_FOR_CUTOFF))
    if name == "hipnn" and chosen["soft_min"] is None:
        shortest = float(frames.shortest_distances(frames.elements).min())
        chosen["soft_min"] = round(min(max(_FIRST_PEAK * shortest, 0.5), chosen["cutoff"] / 2), 2)
    return {"model": name, **chosen}


def new_model(options: Mapping[str, Any], elements: list[int], typical: Frames) -> Model:
    """Takes what `network_options` returns, and the frames whose neighbours DeepPot counts."""
    cutoff = options["cutoff"]
    if options["model"] == "hipnn":
        if options["soft_min"] > 0.85 * cutoff:
            raise DataError(f"--soft-min does not suit --cutoff: it must be at most {0.85 * cutoff:g}")
        return Hipnn(
            elements,
            n_features=options["features"],
            n_sensitivities=options["sensitivities"],
            n_interactions=options["interactions"],
            n_atom_layers=options["atom_layers"],
            **{name: options[name] for name in ("cutoff", "tensor_order", "soft_min", "smoothing")},
        )
    widths = [options["width"]] * options["layers"]
    if options["model"] == "ani":
        return Ani(elements, cutoff, min(options["angular_cutoff"], cutoff), widths)
    if options["smooth_from"] >= cutoff:
        raise DataError(f"--smooth-from must be below --cutoff, {cutoff}; got {options['smooth_from']}")
    return DeepPot(elements, cutoff, options["smooth_from"], _sel_for(typical, elements, cutoff), widths)


def _cutoff_for(frames: Frames) -> float:
    """Dense matter gets a shorter one: with a hundred neighbours a step is slow, and training is less stable."""
    batch = frames.batch()
    for cutoff in _CUTOFFS:
        pairs = kmlip.neighbor_list(batch.positions, cutoff, batch.cell, batch.pbc, batch.batch, by_second=False)
        if len(pairs.first) <= _MOST_NEIGHBORS * len(batch.numbers):
            break
    return cutoff


def _sel_for(frames: Frames, elements: list[int], cutoff: float) -> list[int]:
    """The most neighbours of each element that any atom has, plus a margin."""
    most = np.ones(len(elements))
    for part in frames._parts(2**13):
        batch = part.batch()
        pairs = kmlip.neighbor_list(batch.positions, cutoff, batch.cell, batch.pbc, batch.batch, by_second=False)
        is_of = batch.numbers[pairs.second].unsqueeze(1) == torch.tensor(elements)
        most = np.maximum(most, kmlip.segment_sum(is_of.float(), pairs.by_first).amax(0).numpy())
    return [math.ceil(_SPARE_SLOTS * size) for size in most.tolist()]
