"""Runs a trained model through the evaluator."""

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kmlip._base.record import expect_tensors, expect_type
from kmlip._base.storage import AnyPath
from kmlip._base.units import ENERGY_UNITS, LENGTH_UNITS
from kmlip._ops.neighbors.arguments import Periodicity, periodicity_of
from kmlip._potential import own_models
from kmlip._potential.file import Contents, read_contents, write_contents
from kmlip._potential.members import Member, UnsupportedModelError, contents_of
from kmlip._potential.watch import Watch
from kmlip.interop._versions import adapting
from kmlip.nn._interaction import as_count
from kmlip.nn._loading import load
from kmlip.nn._prediction import Prediction, PredictionWithSpread

_UNKNOWN_UNIT = "unknown"


class _Compiled(NamedTuple):
    """The model as it was when it was last read."""

    contents: Contents
    evaluator: Any
    device: torch.device
    dtype: torch.dtype
    watch: Watch | None


class Potential:
    """The energies, forces and stress of a trained model, from one call with no autograd.

    It follows every later change to a model that it is given, at the cost of comparing the weights in each call. It
    raises ValueError, with the part's name, for a model that has a part which the evaluator lacks.

    Args:
        model: A `Hipnn`, `Ani` or `Ensemble`; a hippynn graph, `Predictor` or energy node; a TorchANI model; or the
            path of a file from `save` or from a kmlip model's `save`.
        device, dtype: By default those of the model. A file opens on the CPU.
        energy_unit, length_unit: The units that the model was trained in. They are recorded, and convert nothing. The
            defaults are eV and Å for kmlip's models, and hartree and Å for TorchANI's. hippynn's have none.
        chunk_size: The atoms that go through the dense layers at a time, which changes no result. 0 chooses it.
    """

    def __init__(
        self,
        model: Any,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        energy_unit: str | None = None,
        length_unit: str | None = None,
        chunk_size: int = 0,
    ) -> None:
        self._device, self._dtype, self._chunk_size = device, dtype, as_count("chunk_size", chunk_size, least=0)
        self._name, self._is_private = "the model", isinstance(model, str | os.PathLike)
        if self._is_private:
            self._name = os.fspath(model)
            model = load(model) if _is_torch_archive(model) else read_contents(model)
        own_units: tuple[Any, Any] = (None, None)
        if not isinstance(model, Contents):
            model, self._members_of, own_units = _exporter_of(model)
        self._model = model
        self._units = {
            "energy_unit": self._chosen_unit("energy_unit", energy_unit, own_units[0], ENERGY_UNITS),
            "length_unit": self._chosen_unit("length_unit", length_unit, own_units[1], LENGTH_UNITS),
        }
        self._compiled: _Compiled | None = None
        self._current()

    def __call__(
        self,
        numbers: Tensor,
        positions: Tensor,
        cell: Tensor | None = None,
        pbc: Periodicity | None = None,
        batch: Tensor | None = None,
        *,
        stress: bool = False,
        spread: bool = False,
    ) -> Any:
        """Takes what `Hipnn` takes. Returns a `Prediction` with no graph, or with `spread` a `PredictionWithSpread`.

        Positions may be float32 or float64 whatever the model's dtype, and the forces and stress have theirs.
        """
        expect_type("numbers", numbers, Tensor)
        expect_type("positions", positions, Tensor)
        expect_tensors(cell=cell, batch=batch)
        flags, axes = (None, None) if pbc is None else periodicity_of(pbc, cell, positions.device)
        periodicity = flags, axes if flags is None else None
        options = bool(stress), bool(spread), self._chunk_size
        results = self._current().evaluator.evaluate(numbers, positions, cell, *periodicity, batch, *options)
        return PredictionWithSpread(*results) if spread else Prediction(*results[:5])

    def save(self, path: AnyPath) -> None:
        """Writes the file that `kmlip::Potential` reads. A failure leaves an older file as it was."""
        self.factors()
        write_contents(path, self._current().contents)

    def factors(self) -> tuple[float, float]:
        """The model's units of energy and length, in eV and Å."""
        if _UNKNOWN_UNIT in self._units.values():
            raise ValueError("a hippynn graph does not record its units: give Potential energy_unit and length_unit")
        return ENERGY_UNITS[self.energy_unit], LENGTH_UNITS[self.length_unit]

    @property
    def energy_unit(self) -> str:
        return self._units["energy_unit"]

    @property
    def length_unit(self) -> str:
        return self._units["length_unit"]

    @property
    def elements(self) -> list[int]:
        return [int(number) for number in self._current().contents.metadata["elements"].split(",")]

    @property
    def n_members(self) -> int:
        return int(self._current().contents.metadata["n_members"])

    @property
    def cutoff(self) -> float:
        return float(self._current().evaluator.cutoff())

    @property
    def device(self) -> torch.device:
        return self._current().device

    @property
    def dtype(self) -> torch.dtype:
        return self._current().dtype

    @property
    def workspace_bytes(self) -> int:
        """The memory that it keeps between calls, which is that of the largest call so far."""
        return int(self._current().evaluator.workspace_bytes())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None}

    def _chosen_unit(self, name: str, given: str | None, usual: str | None, known: dict[str, float]) -> str:
        unit = usual if given is None else given
        if isinstance(self._model, Contents):
            unit = self._model.metadata.get(name, "")
            if given not in (None, unit):
                raise ValueError(f"{name} must be None or the {unit} of {self._name}; got {given!r}")
        if unit is not None and unit not in known:
            raise ValueError(f"the {name} of {self._name} must be one of {', '.join(known)}; got {unit!r}")
        return unit or _UNKNOWN_UNIT

    def _current(self) -> _Compiled:
        compiled = self._compiled
        if compiled is None or (compiled.watch is not None and compiled.watch.has_changed()):
            self._compiled = compiled = None  # Its workspace is freed before the next one is allocated.
            self._compiled = compiled = self._compile()
        return compiled

    def _compile(self) -> _Compiled:
        contents, watch = self._model, None if self._is_private else Watch(self._model)
        if not isinstance(contents, Contents):
            with torch.no_grad():
                contents = contents_of(self._members_of(self._model))
            contents.metadata.update(self._units)
        weights = [array for name, array in contents.arrays.items() if name.endswith(".weight")]
        widest = max(weights, key=Tensor.element_size, default=torch.empty(0))
        like = widest.new_empty(0, dtype=self._dtype, device=self._device)
        try:
            evaluator = torch.classes.kmlip._Evaluator(*contents, like, self._name)
        except ValueError as error:
            raise UnsupportedModelError(*error.args) from None
        return _Compiled(contents, evaluator, like.device, like.dtype, watch)


def _is_torch_archive(path: AnyPath) -> bool:
    with Path(path).open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def _exporter_of(model: Any) -> tuple[Any, Callable[[Any], list[Member]], tuple[Any, Any]]:
    """The module to watch, the function that exports it, and its units."""
    packages = [kind.__module__.partition(".")[0] for kind in type(model).__mro__]
    for package in ("hippynn", "torchani"):
        if package in packages:
            with adapting(package):
                exporter = importlib.import_module(f"kmlip.interop.{package}._export")
            return exporter.module_of(model) if package == "hippynn" else model, exporter.members_of, exporter.UNITS
    if "kmlip" not in packages or not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a path, or a model of kmlip, hippynn or TorchANI; got {type(model).__name__}")
    return model, own_models.members_of, own_models.UNITS
