"""Turns the modules of a network into the entries of a model file. The exporters of all packages share this."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kmlip._ops.aev import Terms
from kmlip._potential.file import FORMAT, VERSION, Contents
from kmlip.nn._residual import is_plain


class UnsupportedModelError(ValueError):
    """The model has a part that the evaluator lacks."""


class Member(NamedTuple):
    """One model of an ensemble. Its entries have their names without the member's number."""

    elements: list[int]
    texts: dict[str, object]
    arrays: dict[str, Tensor]


class Parts:
    """Refuses the parts of a model that the evaluator lacks, by the names that they have in it."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model

    def refuse(self, module: object, what: str = "") -> UnsupportedModelError:
        name = next((name for name, each in self._model.named_modules() if each is module), "") or "the model"
        return UnsupportedModelError(
            f"the evaluator lacks a part of this model: {name} ({what or type(module).__name__})"
        )

    def expect(self, module: Any, *kinds: type) -> Any:
        """Returns the module if it has one of these types, and no hook or patch can change what it computes."""
        if type(module) not in kinds:
            raise self.refuse(module)
        if not is_plain(module, *kinds) or any(callable(getattr(type(module), name, None)) for name in vars(module)):
            raise self.refuse(module, f"{type(module).__name__} with a hook or a replaced method")
        return module

    def linear(self, name: str, layer: Any) -> dict[str, Tensor]:
        weight = self.expect(layer, nn.Linear).weight
        return {
            f"{name}.weight": weight,
            f"{name}.bias": weight.new_zeros(len(weight)) if layer.bias is None else layer.bias,
        }

    def activation(self, modules: Sequence[Any], celu_alphas: Mapping[type, float] = {}) -> dict[str, object]:
        """The one activation that all these modules compute. `celu_alphas` has other packages' classes of CELU."""
        first, *others = (self._activation(module, celu_alphas) for module in modules)
        for module, other in zip(modules[1:], others, strict=True):
            if other != first:
                raise self.refuse(module, f"{module} beside {modules[0]} in one network")
        return first

    def _activation(self, module: Any, celu_alphas: Mapping[type, float]) -> dict[str, object]:
        kind = type(self.expect(module, nn.Softplus, nn.SiLU, nn.CELU, nn.GELU, nn.Tanh, *celu_alphas))
        if kind in celu_alphas or (kind is nn.CELU and module.alpha > 0):
            return {"activation": "celu", "celu_alpha": float(celu_alphas.get(kind) or module.alpha)}
        is_usual_softplus = kind is nn.Softplus and (module.beta, module.threshold) == (1, 20)
        if is_usual_softplus or (kind is nn.GELU and module.approximate == "none") or kind in (nn.SiLU, nn.Tanh):
            return {"activation": kind.__name__.lower()}
        raise self.refuse(module, str(module))


class Layer(NamedTuple):
    """outer(activation(inner(x))) + skip(x). The first `inner` of a block is an interaction layer."""

    inner: Any
    outer: Any  # None stands for a plain layer, activation(inner(x)).
    skip: Any  # None stands for the identity.


class Block(NamedTuple):
    layers: list[Layer]
    head: Any  # None if the block's features give no energy.
    cutoff: float
    smoothing: float


def hipnn_member(
    parts: Parts, elements: list[int], blocks: Sequence[Block], references: Tensor, activation: dict[str, object]
) -> Member:
    """Layers of different widths are padded with zeros to the widest, which changes no result."""
    texts: dict[str, object] = {"kind": "hipnn", **activation, "n_interactions": len(blocks)}
    arrays: dict[str, Tensor] = {}
    for index, block in enumerate(blocks):
        name, interaction = f"block.{index}", block.layers[0].inner
        scales = [getattr(interaction, scale) for scale in ("vecscales", "quadscales") if hasattr(interaction, scale)]
        shared = {"cutoff": float(block.cutoff), "tensor_order": len(scales), "n_atom_layers": len(block.layers) - 1}
        is_alike = all(texts.setdefault(key, value) == value for key, value in shared.items())
        if not is_alike or len(interaction.int_weights) != len(blocks[0].layers[0].inner.int_weights):
            raise parts.refuse(interaction, "a block whose cutoff, order, sensitivities or depth are not the first's")
        if scales:
            texts[f"{name}.smoothing"] = float(block.smoothing)
        arrays |= dict(zip((f"{name}.vector_scales", f"{name}.quad_scales"), scales, strict=False))
        arrays[f"{name}.mu"], arrays[f"{name}.sigma"] = interaction.sensitivity.mu[0], interaction.sensitivity.sigma[0]
        arrays[f"{name}.int_weights"] = interaction.int_weights
        for k, layer in enumerate([block.layers[0]._replace(inner=interaction.selfint), *block.layers[1:]]):
            arrays |= _residual_arrays(parts, f"{name}.layer.{k}", layer, is_first=(index, k) == (0, 0))
        if block.head is None:
            arrays[f"{name}.head.weight"] = interaction.int_weights.new_zeros(1, 1)
            arrays[f"{name}.head.bias"] = interaction.int_weights.new_zeros(1)
        elif len(parts.expect(block.head, nn.Linear).weight) == 1:
            arrays |= parts.linear(f"{name}.head", block.head)
        else:
            raise parts.refuse(block.head, "several targets")
    width = max(len(array) for name, array in arrays.items() if name.endswith(".bias"))
    arrays = {name: _padded(name, array, width) for name, array in arrays.items()}
    return Member(elements, texts, arrays | {"reference_energies": references})


def _residual_arrays(parts: Parts, name: str, layer: Layer, is_first: bool) -> dict[str, Tensor]:
    arrays = parts.linear(f"{name}.inner", layer.inner)
    weight = layer.inner.weight
    if layer.outer is None:
        outer = {"outer.weight": torch.eye(len(weight)).to(weight), "outer.bias": weight.new_zeros(len(weight))}
        return arrays | {f"{name}.{key}": array for key, array in {**outer, "skip.weight": 0 * weight}.items()}
    if layer.skip is not None:
        if parts.expect(layer.skip, nn.Linear).bias is not None:
            raise parts.refuse(layer.skip, "a bias")
        arrays[f"{name}.skip.weight"] = layer.skip.weight
    elif is_first:
        arrays[f"{name}.skip.weight"] = torch.eye(weight.shape[1]).to(weight)
    return arrays | parts.linear(f"{name}.outer", layer.outer)


def _reads_elements(name: str) -> bool:
    """Whether the last axis of this array of a HIP-NN runs over the elements."""
    return name in ("block.0.int_weights", "block.0.layer.0.inner.weight", "block.0.layer.0.skip.weight")


def _padded(name: str, array: Tensor, width: int) -> Tensor:
    if name.endswith((".mu", ".sigma", ".head.bias")):
        return array
    last = 0 if _reads_elements(name) else width - array.shape[-1]
    has_outputs = array.dim() > 1 and not name.endswith(".head.weight")
    return nn.functional.pad(array, (0, last, 0, width - array.shape[-2]) if has_outputs else (0, last))


def ani_member(
    parts: Parts,
    elements: list[int],
    terms: Terms,
    networks: Sequence[Sequence[Any]],
    references: Tensor,
    activation: dict[str, object],
) -> Member:
    """`networks` has the linear layers of each element."""
    texts: dict[str, object] = {"kind": "ani", **activation, "cutoff": float(terms.cutoff)}
    texts |= {"aev.radial_cutoff": float(terms.radial_cutoff), "aev.angular_cutoff": float(terms.angular_cutoff)}
    texts["aev.cutoff_function"] = "smooth" if terms.smooth else "cosine"
    arrays = {f"aev.{name}": getattr(terms, name).flatten() for name in Terms._fields[:6]}
    for element, (*hidden, head) in enumerate(networks):
        if not hidden or len(parts.expect(head, nn.Linear).weight) != 1:
            raise parts.refuse(head, "several outputs" if hidden else "a network with no hidden layer")
        for k, layer in enumerate(hidden):
            arrays |= parts.linear(f"element.{element}.layer.{k}", layer)
        arrays |= parts.linear(f"element.{element}.head", head)
    return Member(elements, texts, arrays | {"reference_energies": references})


def contents_of(members: Sequence[Member]) -> Contents:
    """The units are left to the caller."""
    elements = members[0].elements
    metadata = {"format": FORMAT, "version": str(VERSION), "n_members": str(len(members))}
    metadata["elements"] = ",".join(map(str, elements))
    arrays: dict[str, Tensor] = {}
    for index, member in enumerate(members):
        metadata |= {f"{index}.{name}": str(text) for name, text in member.texts.items()}
        own = member.arrays if member.elements == elements else _in_order(member, elements)
        arrays |= {f"{index}.{name}": array.detach() for name, array in own.items()}
    for name, array in arrays.items():
        if array.dtype not in (torch.float32, torch.float64):
            raise UnsupportedModelError(f"the model must be float32 or float64; got {array.dtype} in {name}")
    return Contents(metadata, arrays)


def _in_order(member: Member, elements: list[int]) -> dict[str, Tensor]:
    """The arrays of a member that lists the same elements in another order."""
    order = [member.elements.index(element) for element in elements]
    arrays: dict[str, Tensor] = {}
    for name, array in member.arrays.items():
        if name.startswith("element."):
            _, element, rest = name.split(".", 2)
            columns = _aev_columns(member, order) if rest == "layer.0.weight" else slice(None)
            arrays[f"element.{order.index(int(element))}.{rest}"] = array[..., columns]
        elif name == "core_shortest":
            arrays[name] = array[order][:, order]
        else:
            arrays[name] = array[..., order] if name == "reference_energies" or _reads_elements(name) else array
    return arrays


def _aev_columns(member: Member, order: list[int]) -> list[int]:
    """For each column of the AEV of the reordered elements, the member's own."""
    n_radial = len(member.arrays["aev.radial_shifts"])
    n_angular = len(member.arrays["aev.angular_shifts"]) * len(member.arrays["aev.sections"])
    own_pairs = list(itertools.combinations_with_replacement(range(len(order)), 2))
    blocks = [(element * n_radial, n_radial) for element in order]
    for pair in itertools.combinations_with_replacement(order, 2):
        blocks.append((len(order) * n_radial + own_pairs.index((min(pair), max(pair))) * n_angular, n_angular))
    return [start + k for start, size in blocks for k in range(size)]
