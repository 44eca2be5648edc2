"""One layer's messages, from the radial network's input to the sums at each atom."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from e3nn.math import normalize2mom
from e3nn.nn._fc import _Layer
from torch import Tensor, nn

from kmlip._base.library import ops
from kmlip._ops.equivariant import Layout
from kmlip._ops.segments import Segments
from kmlip.interop._e3nn.graph import Edges, Elements, current_call
from kmlip.interop._e3nn.products import in_e3nn_layout, layout_of
from kmlip.nn._residual import is_plain


class RadialWeights(NamedTuple):
    """Weights that are not computed yet, since the convolution may need them for half of the edges or for none."""

    layers: Sequence[Any]  # The last is linear, with no bias.
    inputs: Tensor
    scale: Tensor | None = None  # (edges, 1)

    def __mul__(self, scale: Tensor) -> "RadialWeights":  # type: ignore[override]
        return self._replace(scale=scale if self.scale is None else self.scale * scale)

    def hidden(self, rows_of: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The two factors of the weights: a row for each edge, and the last layer's matrix.

        e3nn multiplies every row by two constants after each activation. Here they go into the next matrix instead.
        """
        values, factor = rows_of(self.inputs), 1.0
        for layer in self.layers[:-1]:
            if is_plain(layer, _Layer) and is_plain(layer.act, normalize2mom):
                values = layer.act.f(values @ (layer.weight * (factor / (layer.h_in * layer.var_in) ** 0.5)))
                factor = (1.0 if layer.act._is_id else layer.act.cst) * layer.var_out**0.5
            else:
                values, factor = layer(values if factor == 1 else values * factor), 1.0
        matrix = self.layers[-1](factor * torch.eye(values.shape[1], dtype=values.dtype, device=values.device))
        return values if self.scale is None else values * rows_of(self.scale), matrix


def summed_messages(
    product: nn.Module,
    features: Tensor,
    harmonics: Tensor,
    weights: Tensor | RadialWeights,
    receivers: Tensor,
    senders: Tensor,
) -> Tensor:
    """Σ product(features[sender], harmonics, weights) over the edges of each receiver."""
    layout, call = layout_of(product), current_call()
    if layout is None:
        if isinstance(weights, RadialWeights):
            weights = torch.mm(*weights.hidden(lambda rows: rows))
        messages: Tensor = product(features[senders], harmonics, weights)
        return messages.new_zeros(features.shape[0], messages.shape[1]).index_add(0, receivers, messages)

    edges = Edges.of(receivers, senders, len(features), may_halve=isinstance(weights, RadialWeights))
    harmonics = edges.rows_of(harmonics)
    if not isinstance(weights, RadialWeights):
        return in_e3nn_layout(features, harmonics, weights, layout, edges.pairs)
    hidden, matrix = weights.hidden(edges.rows_of)
    if product is call.first_product and call.elements and _saves_work(layout, edges, call.elements):
        return _sums_by_element(features, harmonics, hidden, matrix, layout, edges, call.elements)
    return in_e3nn_layout(features, harmonics, hidden @ matrix, layout, edges.pairs)


def _saves_work(layout: Layout, edges: Edges, elements: Elements) -> bool:
    """Compares the rows that the last radial layer would take in each way."""
    if any(degree > 0 for _, degree in layout.blocks) or edges.pairs.n_atoms != sum(elements.counts):
        return False
    n_components = sum(2 * path.degree + 1 for path in layout.paths)
    return edges.pairs.n_atoms * len(elements.counts) * n_components < edges.pairs._length * len(layout.paths)


def _sums_by_element(
    features: Tensor,
    harmonics: Tensor,
    hidden: Tensor,
    matrix: Tensor,
    layout: Layout,
    edges: Edges,
    elements: Elements,
) -> Tensor:
    """For scalar features that depend on the element alone, sums harmonics ⊗ hidden for each receiver and each element
    of its senders. The last radial layer and the features then act on those sums, and no edge has weights."""
    receivers, senders = edges.pairs.first, edges.pairs.second
    if edges.half is not None:
        degrees = torch.arange(harmonics.shape[1], device=harmonics.device).sqrt().floor()
        harmonics = torch.cat([harmonics, harmonics.where(degrees % 2 == 0, -harmonics)])
        hidden, receivers, senders = (
            hidden.repeat(2, 1),
            torch.cat([receivers, senders]),
            torch.cat([senders, receivers]),
        )
    n_atoms, n_elements = len(features), len(elements.counts)
    groups = Segments(receivers * n_elements + elements.groups.ids[senders], n_atoms * n_elements, check=False)
    sums = ops._segment_outer.default(harmonics, hidden, *groups._arguments())
    sums = sums.unflatten(0, (n_atoms, n_elements)).transpose(1, 2)
    by_degree = sums.split([2 * degree + 1 for degree in range(round(sums.shape[1] ** 0.5))], 1)
    blocks = features[elements.examples].split([n_channels for n_channels, _ in layout.blocks], 1)
    results = {}
    for path, columns in zip(layout.paths, matrix.split(layout.weight_widths, 1), strict=True):
        weights = (path.factor * blocks[path.block][:, None] * columns).flatten(0, 1)
        results[path.place or 0] = (
            torch.mm(by_degree[path.degree].reshape(-1, len(weights)), weights)
            .unflatten(0, (n_atoms, -1))
            .mT.flatten(1)
        )
    return torch.cat([results[place] for place in sorted(results)], 1)
