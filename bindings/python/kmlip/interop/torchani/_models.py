"""TorchANI's containers of networks, and the models above them. TorchScript compiles their plain forms instead.

A container is given a full AEV, whose gradient its caller may want, so it multiplies every column. A potential or a
model holds the AEV computer too, and computes only the columns of the elements that are present.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torchani
from torch import Tensor
from torchani.neighbors import Neighbors
from torchani.tuples import EnergiesScalars, SpeciesEnergies

from kmlip._base.library import is_traced
from kmlip._ops.aev import Terms
from kmlip.interop._swap import Swapped
from kmlip.interop.torchani import _modules
from kmlip.interop.torchani._modules import renamed
from kmlip.interop.torchani._networks import Columns, Elements, atom_outputs, is_plain_network
from kmlip.nn._residual import is_plain


class _Plan(NamedTuple):
    """One batch's work for a container."""

    networks: list[list[Any]]
    elements: Elements
    is_ensemble: bool

    def energies(self, aevs: Tensor, atomic: bool, by_member: bool, columns: Columns | None = None) -> Tensor:
        values = atom_outputs(self.networks, self.elements, aevs, columns)
        values = values if atomic else values.sum(2)
        return values if by_member and self.is_ensemble else values.mean(0)


def _plan_for(container: Any, species: Tensor) -> _Plan | None:
    """None leaves the call to TorchANI, which also raises for what is wrong."""
    # A tracer would record the sizes of the elements as constants, and autocast has TorchANI's own rules of dtype.
    if is_traced() or torch.is_autocast_enabled(species.device.type) or species.dim() != 2:
        return None
    members, is_ensemble = [container], isinstance(container, torchani.nn.Ensemble)
    if is_ensemble:
        active = container.active_members_idxs
        members = [member for index, member in enumerate(container.members) if index in active]
        if not members or len(members) != len(active) or not all(is_plain(each, *_MEMBERS) for each in members):
            return None
    by_member = [list(member.atomics.values()) for member in members]
    if any(member.out_dim != 1 for member in members) or len(set(map(len, by_member))) != 1:
        return None
    elements = Elements(species, len(by_member[0]))
    networks = [[member[index] for member in by_member] for index in elements.sizes]
    if not (networks and elements.are_valid and all(is_plain_network(each) for row in networks for each in row)):
        return None
    return _Plan(networks, elements, is_ensemble)


def _energies_of_present_elements(
    potential: Any,
    species: Tensor,
    geometry: Tensor,
    describe: Callable[[Terms, Tensor], Tensor],
    atomic: bool,
    by_member: bool,
) -> Tensor | None:
    """What the potential's networks give for its AEV, or None if the user's own code could see that AEV."""
    computer, container = potential.aev_computer, potential.neural_networks
    if not (is_plain(computer, _modules.AEVComputer) and is_plain(container, ANINetworks, Ensemble)):
        return None
    if "compute_from_neighbors" in vars(computer) or _modules.unsupported_parts_of(computer):
        return None
    terms, plan = _modules.terms_of(computer, geometry), _plan_for(container, species)
    if terms is None or plan is None or terms.n_species != plan.elements.n_species:
        return None
    columns = plan.elements.columns_in(terms)
    aevs = describe(terms._replace(n_species=len(plan.networks)), plan.elements.renumbered())
    return plan.energies(aevs, atomic, by_member, columns)


class _Container(Swapped):
    def forward(
        self, elem_idxs: Tensor, aevs: Tensor | None = None, atomic: bool = False, ensemble_values: bool = False
    ) -> Tensor:
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            fits = aevs is not None and isinstance(elem_idxs, Tensor) and elem_idxs.shape == aevs.shape[:-1]
            plan = _plan_for(self, elem_idxs) if fits else None
            if aevs is not None and plan is not None:
                return plan.energies(aevs, atomic, ensemble_values)
        energies: Tensor = self._plain_forward(elem_idxs, aevs, atomic, ensemble_values)  # type: ignore[operator]
        return energies


class ANINetworks(_Container, torchani.nn.ANINetworks):  # type: ignore[misc]
    _plain_forward = renamed(torchani.nn.ANINetworks.forward, "_plain_forward")


class Ensemble(_Container, torchani.nn.Ensemble):  # type: ignore[misc]
    _plain_forward = renamed(torchani.nn.Ensemble.forward, "_plain_forward")


class NNPotential(Swapped, torchani.potentials.NNPotential):  # type: ignore[misc]
    _plain_from_neighbors = renamed(torchani.potentials.NNPotential.compute_from_neighbors, "_plain_from_neighbors")

    def compute_from_neighbors(
        self,
        elem_idxs: Tensor,
        coords: Tensor,
        neighbors: Neighbors,
        charge: int = 0,
        atomic: bool = False,
        ensemble_values: bool = False,
        ghost_flags: Tensor | None = None,
    ) -> EnergiesScalars:
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            describe = partial(_modules.features_of_neighbors, positions=coords, neighbors=neighbors)
            vectors = neighbors.diff_vectors
            energies = _energies_of_present_elements(self, elem_idxs, vectors, describe, atomic, ensemble_values)
            if energies is not None:
                return EnergiesScalars(energies)
        return self._plain_from_neighbors(elem_idxs, coords, neighbors, charge, atomic, ensemble_values, ghost_flags)


class ANI(Swapped, torchani.arch.ANI):  # type: ignore[misc]
    _plain_forward = renamed(torchani.arch.ANI.forward, "_plain_forward")

    def forward(
        self,
        species_coordinates: tuple[Tensor, Tensor],
        cell: Tensor | None = None,
        pbc: Tensor | None = None,
        charge: int = 0,
        atomic: bool = False,
        ensemble_values: bool = False,
        _molecule_idxs: Tensor | None = None,
    ) -> SpeciesEnergies:
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            arguments = (species_coordinates, cell, pbc, charge, atomic, ensemble_values)
            result = _without_a_list(self, *arguments) if _molecule_idxs is None and _needs_no_list(self) else None
            if result is not None:
                return result
        return self._plain_forward(species_coordinates, cell, pbc, charge, atomic, ensemble_values, _molecule_idxs)


def _needs_no_list(model: Any) -> bool:
    """Whether the networks are the only potential, and TorchANI's own search would give them all their pairs."""
    potential = model.potentials["nnp"]
    if [each for each in model.potentials.values() if each._enabled] != [potential]:
        return False
    is_replaced = any("compute_from_neighbors" in vars(each) for each in (model, potential))
    if is_replaced or not is_plain(potential, NNPotential):
        return False
    computer, reach = potential.aev_computer, min(model.cutoff, potential.cutoff)
    if not is_plain(computer, _modules.AEVComputer) or reach < computer.radial.cutoff:
        return False
    return _modules.is_known_search(model.neighborlist) and _modules.is_known_search(computer.neighborlist)


def _without_a_list(
    model: Any,
    inputs: tuple[Tensor, Tensor],
    cell: Tensor | None,
    pbc: Tensor | None,
    charge: int,
    atomic: bool,
    by_member: bool,
) -> SpeciesEnergies | None:
    numbers, positions = inputs
    model._check_inputs(numbers, positions, charge)
    species, potential = model.species_converter(numbers, nop=not model.periodic_table_index), model.potentials["nnp"]
    describe = partial(_modules.features_of_systems, positions=positions, cell=cell, pbc=pbc)
    energies = _energies_of_present_elements(potential, species, positions, describe, atomic, by_member)
    if energies is None:
        return None
    energies = energies.to(torch.promote_types(energies.dtype, positions.dtype))
    if by_member and not isinstance(potential.neural_networks, Ensemble):
        energies = energies.unsqueeze(0)
    if model.energy_shifter._enabled:
        energies = energies + model.energy_shifter(species, atomic=atomic)
    return SpeciesEnergies(species, energies)


_MEMBERS = (torchani.nn.ANINetworks, ANINetworks)

SWAPS: dict[type, type] = {kind.__bases__[1]: kind for kind in (ANINetworks, Ensemble, NNPotential, ANI)}
