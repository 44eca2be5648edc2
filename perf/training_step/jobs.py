"""Training steps as users run them, on frames of one size with made-up labels."""

import copy
from collections.abc import Mapping
from typing import Any

import hippynn
import numpy as np
import torch
from ase import Atoms
from hippynn.custom_kernels import set_custom_kernels
from hippynn.experiment.step_functions import standard_step_fn
from hippynn.graphs import inputs, loss, networks, physics, targets
from torch import Tensor

import kmlip
from harness.measure import checked_error
from training_step.network import ATOM_LAYERS, CUTOFF, FEATURES, INTERACTIONS, SENSITIVITIES

_TOLERANCE = 1e-3
_STEPS_TO_SETTLE = 3


def _stacked(frames: list[Atoms], name: str, device: torch.device) -> Tensor:
    values = torch.tensor(np.stack([getattr(atoms, name) for atoms in frames]), device=device)
    return values.float() if values.is_floating_point() else values


def _elements(frames: list[Atoms]) -> list[int]:
    return sorted({int(number) for atoms in frames for number in atoms.numbers})


def sizes_of(frames: list[Atoms]) -> tuple[int, int, int, int]:
    positions, cells = (_stacked(frames, name, torch.device("cpu")) for name in ("positions", "cell"))
    pairs = kmlip.neighbor_list(positions, CUTOFF, cells if frames[0].pbc.any() else None)
    return pairs.n_atoms, len(pairs.first), SENSITIVITIES, FEATURES


class CapturedJob:
    def __init__(self, frames: list[Atoms], device: torch.device) -> None:
        torch.manual_seed(0)
        sizes = {"n_features": FEATURES, "n_sensitivities": SENSITIVITIES, "tensor_order": 2}
        depths = {"n_interactions": INTERACTIONS, "n_atom_layers": ATOM_LAYERS}
        options: dict[str, Any] = sizes | depths
        self._model = kmlip.nn.Hipnn(_elements(frames), cutoff=CUTOFF, **options).to(device)
        self._atoms = {name: _stacked(frames, name, device).flatten(0, 1) for name in ("numbers", "positions")}
        self._atoms["batch"] = torch.arange(len(frames), device=device).repeat_interleave(len(frames[0]))
        self._atoms["forces"] = torch.randn_like(self._atoms["positions"])
        self._systems = {"energy": torch.randn(len(frames), device=device)}
        if frames[0].pbc.any():
            self._systems["cell"] = _stacked(frames, "cell", device)
        optimizer = torch.optim.Adam(self._model.parameters(), 1e-5, fused=True)
        self._step = kmlip.nn.CapturedStep(self._loss_of, optimizer, CUTOFF)

        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        for _ in range(_STEPS_TO_SETTLE):
            self.step()
        self.peak_bytes = torch.cuda.max_memory_allocated() - before

    def _loss_of(self, batch: Mapping[str, Tensor], pairs: kmlip.Pairs) -> tuple[Tensor, Tensor]:
        out = self._model(batch["numbers"], batch["positions"], batch.get("cell"), pairs=pairs)
        energy_loss = (out.energy - batch["energy"]).square().sum() / batch["n_systems"]
        return energy_loss + (out.forces - batch["forces"]).square().sum() / batch["n_atoms"], out.forces

    def step(self) -> Tensor:
        return self._step(self._atoms, self._systems)[1]

    def replay(self) -> None:
        assert self._step._recording is not None
        self._step._recording[0].replay()

    def error(self) -> float:
        """The relative error of the first frame's forces, against the model in float64 on the CPU."""
        n_atoms = int((self._atoms["batch"] == 0).sum())
        numbers, positions = (self._atoms[name][:n_atoms].cpu() for name in ("numbers", "positions"))
        cell = self._systems["cell"][0].cpu().double() if "cell" in self._systems else None
        expected = copy.deepcopy(self._model).cpu().double()(numbers, positions.double(), cell).forces
        return checked_error("the force", self.step()[:n_atoms].cpu(), expected, _TOLERANCE)


class HippynnJob:
    """The graph of hippynn's own tutorials, and the step that its `train_model` takes for each batch."""

    def __init__(self, frames: list[Atoms], device: torch.device, accelerated: bool, kernels: str) -> None:
        torch.manual_seed(0)
        hippynn.settings.WARN_LOW_DISTANCES = False
        options: dict[str, Any] = {"n_features": FEATURES, "n_sensitivities": SENSITIVITIES}
        options |= {"dist_soft_min": 0.75, "dist_soft_max": 5.5, "dist_hard_max": CUTOFF}
        options |= {"n_interaction_layers": INTERACTIONS, "n_atom_layers": ATOM_LAYERS}
        positions = inputs.PositionsNode(db_name="R")
        parents = inputs.SpeciesNode(db_name="Z"), positions
        network = networks.HipnnQuad(
            "network", parents, module_kwargs=options | {"possible_species": [0, *_elements(frames)]}
        )
        energy = targets.HEnergyNode("energy", network, db_name="E")
        forces = physics.GradientNode("forces", (energy.mol_energy, positions), sign=-1, db_name="F")
        error = loss.MSELoss.of_node(energy) + loss.MSELoss.of_node(forces)
        (self._model, self._loss, _), names = hippynn.experiment.assemble_for_training(error, {"error": error})
        self._loss.to(device)
        self._reference = copy.deepcopy(self._model.to(device)).double()
        if accelerated:
            kmlip.interop.hippynn.accelerate(self._model)
        arrays = {"Z": _stacked(frames, "numbers", device), "R": _stacked(frames, "positions", device)}
        arrays |= {"E": torch.randn(len(frames), 1, device=device), "F": torch.randn_like(arrays["R"])}
        self._inputs, self._targets = ([arrays[name] for name in names[kind]] for kind in ("inputs", "targets"))
        self._optimizer, self._kernels = torch.optim.Adam(self._model.parameters(), 1e-5), kernels
        set_custom_kernels(kernels)
        self.step()  # A peer autotunes on its first input, so that must be the timed one and not the check's small one.

    def step(self) -> None:
        given = [tensor.detach() for tensor in self._inputs]
        standard_step_fn(self._optimizer, self._model, self._loss, given, self._targets)

    def error(self) -> float:
        """The relative error of the first frames' forces, against hippynn's plain torch in float64."""

        def forces_of(model: Any, dtype: torch.dtype) -> Tensor:
            given = [each[:2].detach().to(dtype) if each.is_floating_point() else each[:2] for each in self._inputs]
            return next(output for output in model(*given) if output.dim() == 3)  # type: ignore[no-any-return]

        actual = forces_of(self._model, torch.float32)
        self._reference.load_state_dict(self._model.state_dict())
        set_custom_kernels("_pytorch_raw")
        expected = forces_of(self._reference, torch.float64)
        set_custom_kernels(self._kernels)
        return checked_error("the force", actual, expected, _TOLERANCE)
