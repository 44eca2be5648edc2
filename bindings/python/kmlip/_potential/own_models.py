"""Exports kmlip's own models to the evaluator."""

from typing import Any

from torch import nn

from kmlip._potential.members import Block, Layer, Member, Parts, ani_member, hipnn_member
from kmlip.nn import AEV, Ani, Ensemble, Hipnn, HipnnInteraction
from kmlip.nn._core import ZblCore
from kmlip.nn._element_networks import NetworkPerElement
from kmlip.nn._hipnn import _Residual

UNITS = ("eV", "Å")


def members_of(model: Any) -> list[Member]:
    parts = Parts(model)
    models = parts.expect(model, Ensemble).members if isinstance(model, Ensemble) else [model]
    return [_member_of(parts, parts.expect(each, Hipnn, Ani)) for each in models]


def _member_of(parts: Parts, model: Any) -> Member:
    member = _hipnn(parts, model) if type(model) is Hipnn else _ani(parts, model)
    if model.cutoff < member.texts["cutoff"]:
        raise parts.refuse(model, f"a cutoff of {model.cutoff}, below that of its layers")
    if model.core is not None and not model.core.is_bypassed:
        member.arrays["core_shortest"] = parts.expect(model.core, ZblCore).shortest
    return member


def _hipnn(parts: Parts, model: Any) -> Member:
    blocks = []
    for block, head in zip(model.blocks, model.heads[1:], strict=True):
        layers = [Layer(parts.expect(each, _Residual).base_layer, each.res_layer, each.adjust_layer) for each in block]
        interaction = parts.expect(layers[0].inner, HipnnInteraction)
        blocks.append(Block(layers, head, interaction.cutoff, interaction.smoothing))
    weight, bias = parts.linear("", model.heads[0]).values()
    references = model.reference_energies + weight[0] + bias
    return hipnn_member(parts, model.elements.tolist(), blocks, references, {"activation": "softplus"})


def _ani(parts: Parts, model: Any) -> Member:
    networks = [list(parts.expect(each, nn.Sequential)) for each in parts.expect(model.networks, NetworkPerElement)]
    for network in networks:
        if len(network) % 2 == 0:
            raise parts.refuse(network[-1])
    activation = parts.activation([module for network in networks for module in network[1::2]] or [nn.SiLU()])
    terms, linear_layers = parts.expect(model.aev, AEV)._terms(), [network[::2] for network in networks]
    return ani_member(parts, model.elements.tolist(), terms, linear_layers, model.reference_energies, activation)
