"""The water frames of the environment matrix's benchmark, what is timed on them, and its check."""

import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ase.io
import numpy as np
import torch
from deepmd.pt.model.descriptor.env_mat import prod_env_mat
from deepmd.pt.model.model import get_model
from deepmd.pt.utils import env as deepmd_settings
from deepmd.pt.utils.nlist import extend_input_and_build_neighbor_list
from torch import Tensor

import kmlip
from harness.measure import checked_error

SEL, RCUT, RCUT_SMTH = [46, 92], 6.0, 0.5
_CHECKED_FRAMES = 2


class Water(NamedTuple):
    positions: Tensor
    types: Tensor
    cell: Tensor

    def checked_part(self) -> "Water":
        positions, types, cell = (part[:_CHECKED_FRAMES].detach() for part in self)
        return Water(positions.double(), types, cell.double())


@functools.cache
def _frames_in(data: Path) -> list[Any]:
    return list(ase.io.iread(data / "water.xyz"))


def water_for(n_frames: int, data: Path, dtype: torch.dtype, device: torch.device) -> Water:
    """The frames repeat where the file has too few."""
    frames = list(itertools.islice(itertools.cycle(_frames_in(data)), n_frames))
    positions, cell, types = (
        torch.tensor(np.stack(arrays), device=device)
        for arrays in zip(*((atoms.positions, atoms.cell[:], atoms.numbers == 1) for atoms in frames), strict=True)
    )
    return Water(positions.to(dtype), types.long(), cell.to(dtype))


class Matrix:
    """The timed calls. A gradient is for the atoms' positions, and also their images' on DeePMD-kit's table."""

    def __init__(self, work: Water, weights: Tensor | None = None) -> None:
        self._work = work
        self._mean = work.positions.new_zeros(2, sum(SEL), 4)
        self._deviation = self._mean + 1
        # Every slot of a row has the same weights, so that the order of almost equally distant neighbours is harmless.
        self._weights = torch.randn(*work.types.shape, 1, 4).to(self._mean) if weights is None else weights

    @functools.cached_property
    def _net_deriv(self) -> Tensor:
        return self._weights.repeat(1, 1, sum(SEL), 1)

    @functools.cached_property
    def _table(self) -> tuple[Tensor, Tensor]:
        return self._their_search(self._work)

    def ours(self, *, searches: bool) -> Tensor:
        positions = (self._work.positions if searches else self._table[0]).detach().requires_grad_()
        env = self._env(positions, self._work.cell) if searches else self._env(positions, None, nlist=self._table[1])
        return torch.autograd.grad(env.em, positions, self._net_deriv)[0]

    def theirs(self, *, searches: bool, triton: bool) -> Tensor:
        os.environ["DP_TRITON_INFER"] = str(int(triton))
        extended, nlist = self._their_search(self._work) if searches else self._table
        extended = extended.detach().requires_grad_()
        matrix = prod_env_mat(extended, nlist, self._work.types, self._mean, self._deviation, RCUT, RCUT_SMTH)[0]
        return torch.autograd.grad(matrix, extended, self._net_deriv)[0]

    def with_deriv(self) -> kmlip.EnvMat:
        return self._env(self._work.positions, self._work.cell, deriv=True)

    def gradient_from_deriv(self) -> Tensor:
        env = self.with_deriv()
        assert env.em_deriv is not None
        grad_slots = (self._weights[:_CHECKED_FRAMES, ..., None] * env.em_deriv[:_CHECKED_FRAMES]).sum(3)
        neighbors = env.nlist[:_CHECKED_FRAMES].clamp(min=0).flatten(1)[..., None].expand(-1, -1, 3)
        return grad_slots.sum(2).scatter_add(1, neighbors, -grad_slots.flatten(1, 2))

    def error_of(self, call: Callable[[], Tensor]) -> float:
        """The relative error on a few frames, against DeePMD-kit without Triton in float64."""

        def summed_over_images(gradient: Tensor) -> Tensor:
            return torch.unflatten(gradient[:_CHECKED_FRAMES], 1, (-1, self._work.types.shape[1])).sum(1)

        reference = Matrix(self._work.checked_part(), self._weights[:_CHECKED_FRAMES].double())
        return checked_error(
            "the gradient",
            summed_over_images(call()),
            summed_over_images(reference.theirs(searches=True, triton=False)),
            1e-3,
        )

    def _env(self, positions: Tensor, cell: Tensor | None, **options: Any) -> kmlip.EnvMat:
        options |= {"davg": self._mean, "dstd": self._deviation}
        return kmlip.env_mat(positions, self._work.types, cell, rcut=RCUT, rcut_smth=RCUT_SMTH, sel=SEL, **options)

    @staticmethod
    def _their_search(work: Water) -> tuple[Tensor, Tensor]:
        deepmd_settings.GLOBAL_PT_FLOAT_PRECISION = work.positions.dtype  # What DP_INTERFACE_PREC sets at import.
        try:
            extended, _, _, nlist = extend_input_and_build_neighbor_list(*work[:2], RCUT, SEL, box=work.cell)
        finally:
            deepmd_settings.GLOBAL_PT_FLOAT_PRECISION = torch.float64
        return extended, nlist


class Training:
    """A step of DeePMD-kit's se_e2_a model for water, in float64, on energies and forces."""

    def __init__(self, work: Water, enabled: bool) -> None:
        if deepmd_settings.DEVICE.type != work.positions.device.type:  # DeePMD-kit chose it when it was imported.
            advice = "Set DEVICE=cpu" if work.positions.is_cpu else "Unset DEVICE"
            raise RuntimeError(f"DeePMD-kit would train on {deepmd_settings.DEVICE}. {advice}.")
        self._work, self._enabled = work, enabled
        descriptor = {"type": "se_e2_a", "sel": SEL, "rcut": RCUT, "rcut_smth": RCUT_SMTH, "type_one_side": True}
        descriptor |= {"neuron": [25, 50, 100], "axis_neuron": 16, "seed": 1}
        fitting = {"neuron": [240, 240, 240], "seed": 1}
        self._model = get_model({"type_map": ["O", "H"], "descriptor": descriptor, "fitting_net": fitting})
        self._optimizer = torch.optim.Adam(self._model.parameters(), 1e-5, fused=True)

    def step(self) -> None:
        predicted = self._predict(self._work, self._enabled)
        self._optimizer.zero_grad()
        (predicted["energy"].square().mean() + predicted["force"].square().mean()).backward()
        self._optimizer.step()

    def error(self) -> float:
        forces = (self._predict(self._work.checked_part(), enabled)["force"] for enabled in (self._enabled, False))
        return checked_error("the force", next(forces), next(forces), 1e-9)

    def _predict(self, work: Water, enabled: bool) -> dict[str, Tensor]:
        os.environ["DP_TRITON_INFER"] = "0"
        if enabled:
            kmlip.interop.deepmd.enable()
        try:
            predicted: dict[str, Tensor] = self._model(*work)
        finally:
            kmlip.interop.deepmd.disable()
        return predicted
