"""Exports the HIP-NN or HIP-NN-TS of a hippynn graph to the evaluator."""

from typing import Any

import torch
from hippynn.graphs import GraphModule, Predictor
from hippynn.graphs.nodes.base import InputNode
from hippynn.layers import algebra, hiplayers, indexers, physics, targets
from hippynn.layers.hiplayers.sensitivity import CosCutoff
from hippynn.layers.pairs import periodic
from hippynn.networks import hipnn

from kmlip._potential.members import Block, Layer, Member, Parts, hipnn_member
from kmlip.interop.hippynn import _finders, _layers

UNITS = (None, None)  # A graph has those of its training data, and does not record them.


def _plain_and_accelerated(*accelerated: type) -> tuple[type, ...]:
    return (*accelerated, *(kind.__bases__[1] for kind in accelerated))


_NETWORKS = (hipnn.Hipnn, hipnn.HipnnVec, hipnn.HipnnQuad)
_FINDERS = (*_plain_and_accelerated(*_finders.FINDERS), periodic.StaticImagePeriodicPairIndexer)
_INTERACTIONS = _plain_and_accelerated(_layers.InteractLayer, _layers.InteractLayerVec, _layers.InteractLayerQuad)
# These only rearrange the inputs and the energy, or take its derivatives.
_PASSIVE = (algebra.Idx, indexers.PaddingIndexer, indexers.AtomDeIndexer, indexers.CellScaleInducer, physics.PerAtom)
_DERIVATIVES = (physics.Gradient, physics.MultiGradient, physics.StressForce)


def module_of(source: Any) -> Any:
    """The graph of a Predictor, or one that computes a node. It shares their modules."""
    if isinstance(source, Predictor):
        return source.graph
    if hasattr(source, "parents"):
        return GraphModule([node for node in source.get_all_parents() if isinstance(node, InputNode)], [source])
    return source


def members_of(graph: Any) -> list[Member]:
    parts = Parts(graph)
    nodes = parts.expect(graph, GraphModule).forward_output_list
    known = (*_NETWORKS, *_FINDERS, *_PASSIVE, *_DERIVATIVES, indexers.OneHotSpecies, targets.HEnergy)
    for node in nodes:
        module = graph.get_module(node)
        if module is not node.torch_module:
            raise parts.refuse(module, f"not the module that the node {node.name} now has")
        if type(module) not in known:
            raise parts.refuse(module, f"{type(module).__name__}, of the node {node.name}")
        parts.expect(module, *known)

    def only(meaning: str, *kinds: type) -> Any:
        found = [node for node in nodes if type(node.torch_module) in kinds]
        if len(found) != 1:
            raise parts.refuse(graph, f"{len(found)} {meaning} in place of one; pass the node of the energy")
        return found[0]

    network, energy = only("networks", *_NETWORKS), only("energies", targets.HEnergy)
    encoder, finder = only("species encoders", indexers.OneHotSpecies), only("pair finders", *_FINDERS)
    features, *geometry = network.parents
    is_one_hot = [parent.parents[:1] for parent in features.parents] == [(encoder.encoding,)]
    if not is_one_hot or any(tuple(each.parents) != (finder,) for each in geometry) or energy.parents[0] is not network:
        raise parts.refuse(network.torch_module, "inputs other than the one-hot species and the finder's pairs")
    member = _member_of(parts, _elements_of(parts, encoder.torch_module), network.torch_module, energy.torch_module)
    reach = getattr(finder.torch_module, "dist_hard_max", None) or finder.torch_module.hard_dist_cutoff
    if reach is not None and reach < member.texts["cutoff"]:
        raise parts.refuse(finder.torch_module, f"a search to {reach}, short of the network's cutoff")
    return [member]


def _elements_of(parts: Parts, encoder: Any) -> list[int]:
    elements: list[int] = encoder.species_set.tolist()
    if encoder.species_map[elements].tolist() != list(range(len(elements))):
        raise parts.refuse(encoder, "a map of the species that does not follow their set")
    return elements[1:]  # The first stands for padding.


def _member_of(parts: Parts, elements: list[int], network: Any, energy: Any) -> Member:
    parts.expect(energy.summer, indexers.MolSummer)
    # The heads read the features in order, from the one-hot ones on, and those of the last blocks may have none.
    first_head, *heads = [None] * energy.first_is_interacting + list(energy.layers) + [None] * len(network.blocks)
    blocks, activations = [], [] if network.resnet else [network.activation]
    for block, head in zip(network.blocks, heads, strict=False):
        layers = [_layer_of(parts, each) if network.resnet else Layer(each, None, None) for each in block]
        activations += [each.activation for each in block if network.resnet]
        interaction = parts.expect(layers[0].inner, *_INTERACTIONS)
        gaussians = parts.expect(
            interaction.sensitivity, hiplayers.InverseSensitivityModule, hiplayers.GaussianSensitivityModule
        )
        cutoff = parts.expect(gaussians.cutoff, CosCutoff).hard_max_dist
        blocks.append(Block(layers, head, cutoff, getattr(interaction, "cusp_reg", 0)))
    references = torch.zeros(len(elements), dtype=torch.float64)
    if first_head is not None:
        weight, bias = parts.linear("", first_head).values()
        if len(weight) != 1:
            raise parts.refuse(first_head, "several targets")
        references = weight[0].double() + bias
    return hipnn_member(parts, elements, blocks, references, parts.activation(activations))


def _layer_of(parts: Parts, wrapper: Any) -> Layer:
    parts.expect(wrapper, *_plain_and_accelerated(_layers.ResNetWrapper))
    return Layer(wrapper.base_layer, wrapper.res_layer, wrapper.adjust_layer if wrapper.needs_size_adjust else None)
