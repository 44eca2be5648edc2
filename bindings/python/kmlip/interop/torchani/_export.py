"""Exports a TorchANI model to the evaluator."""

from typing import Any

import torch
import torchani
from torchani.nn._core import AtomicNetwork, TightCELU

from kmlip._potential.members import Member, Parts, ani_member
from kmlip.interop.torchani import _models, _modules

UNITS = ("hartree", "Å")


def members_of(model: Any) -> list[Member]:
    parts = Parts(model)

    def expect(module: Any, accelerated: type) -> Any:
        return parts.expect(module, accelerated, accelerated.__bases__[1])

    potential = expect(expect(model, _models.ANI).potentials["nnp"], _models.NNPotential)
    for each in model.potentials.values():
        if each._enabled != (each is potential):
            raise parts.refuse(each, "switched off" * (each is potential))
    parts.expect(model.species_converter, torchani.nn.SpeciesConverter)
    computer = expect(potential.aev_computer, _modules.AEVComputer)
    if obstacles := _modules.unsupported_parts_of(computer):
        raise parts.refuse(computer, ", ".join(obstacles))
    for search in (model.neighborlist, computer.neighborlist):
        if not _modules.is_known_search(search):
            raise parts.refuse(search)
    terms = _modules.terms_of(computer, computer.radial.eta)
    if terms is None or min(model.cutoff, potential.cutoff) < terms.cutoff:
        raise parts.refuse(computer, "half precision" if terms is None else "a cutoff beyond that of the search")

    shifter, container = parts.expect(model.energy_shifter, torchani.sae.SelfEnergy), potential.neural_networks
    references = shifter.self_energies.to(torch.float64) * shifter._enabled
    chosen = [container]
    if isinstance(container, torchani.nn.Ensemble):
        active = expect(container, _models.Ensemble).active_members_idxs
        chosen = [member for index, member in enumerate(container.members) if index in active]
        if not chosen or len(chosen) != len(active):
            raise parts.refuse(container, f"the active members {active}")
    members = []
    for member in chosen:
        networks = [parts.expect(each, AtomicNetwork) for each in expect(member, _models.ANINetworks).atomics.values()]
        activation = parts.activation([network.activation for network in networks], {TightCELU: 0.1})
        layers = [[*network.layers, network.final_layer] for network in networks]
        members.append(ani_member(parts, model.atomic_numbers.tolist(), terms, layers, references, activation))
    return members
