"""The DeepPot-SE potential."""

import math
from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor

from kmlip._ops.env_mat import env_mat
from kmlip._ops.pairs import Pairs
from kmlip._ops.segments import gather_rows, segment_sum
from kmlip.nn._element_networks import DescriptorModel, NetworkPerElement
from kmlip.nn._interaction import as_count
from kmlip.nn._model import Surroundings, copy_corner

_EMBEDDING, _AXES = (16, 32), 8
_USUAL_SEL = 40
_LEAST_SPREAD = 0.01


class DeepPot(DescriptorModel):
    """DeePMD's se_e2_a, with one embedding network for each element that a neighbour can have.

    The descriptor equals that of a table with `sel` slots while the neighbours fit. It is summed over pairs, so more
    neighbours than that count too, and the energy stays smooth.

    Args:
        elements: The atomic numbers that the model knows.
        cutoff, smooth_from: Where the switch ends, and where it starts.
        sel: About the most neighbours of each element that an atom has. It sets the scale of the descriptor.
        widths: The widths of the hidden fitting layers.
    """

    kind = "kmlip.nn.DeepPot"
    davg: Tensor
    dstd: Tensor

    def __init__(
        self,
        elements: Iterable[int],
        cutoff: float = 6.0,
        smooth_from: float = 0.5,
        sel: Iterable[int] | None = None,
        widths: Iterable[int] = (64, 64),
    ) -> None:
        super().__init__(elements, cutoff)
        n_elements = len(self.elements)
        if not 0 <= smooth_from < cutoff < math.inf:
            raise ValueError(f"0 <= smooth_from < cutoff must hold; got {smooth_from} and {cutoff}")
        self.smooth_from = float(smooth_from)
        self.sel = [_USUAL_SEL] * n_elements if sel is None else [as_count("each of sel", n, least=0) for n in sel]
        if len(self.sel) != n_elements or not sum(self.sel):
            raise ValueError(f"sel must hold a count for each of the {n_elements} elements, not all 0; got {self.sel}")
        self._arguments |= {"smooth_from": self.smooth_from, "sel": list(self.sel)}
        self._add_networks(_EMBEDDING[-1] * _AXES, widths)
        self.embeddings = NetworkPerElement(n_elements, [1, *_EMBEDDING])
        self.register_buffer("davg", torch.zeros(n_elements, 1, 4))
        self.register_buffer("dstd", torch.ones(n_elements, 1, 4))

    def _rows(self, central: Tensor, neighboring: Tensor, vectors: Tensor) -> Tensor:
        """The (pairs, 4) rows of the environment matrix. Each pair is a centre at the origin with one neighbour."""
        n_pairs = vectors.shape[0]
        env = env_mat(
            torch.cat([torch.zeros_like(vectors), vectors]).unsqueeze(0),
            torch.cat([central, neighboring]).unsqueeze(0),
            rcut=self.cutoff,
            rcut_smth=self.smooth_from,
            sel=1,
            davg=self.davg,
            dstd=self.dstd,
            nlist=torch.arange(n_pairs, 2 * n_pairs, device=vectors.device).view(1, n_pairs, 1),
        )
        return env.em.view(n_pairs, 4)

    def _describe(self, species: Tensor, atoms: Surroundings) -> Tensor:
        central, neighboring = atoms.pairs._at_both_ends(species)
        rows = self._rows(central, neighboring, atoms.vectors)
        embedded = self.embeddings(rows[:, :1], neighboring, atoms.may_read)

        # An empty slot has a row that depends only on the two elements, and is zero but for its first column. Each
        # atom starts with `sel` empty slots, and each of its pairs then replaces one.
        empty_row = -self.davg[:, :, 0] / self.dstd[:, :, 0]
        empty = torch.stack([empty_row * embed(empty_row) for embed in self.embeddings], 1)
        all_empty = torch.stack([count * empty[:, index] for index, count in enumerate(self.sel)]).sum(0)
        one_hot = (species.unsqueeze(1) == torch.arange(len(self.sel), device=species.device)).to(rows.dtype)
        counts = segment_sum(gather_rows(one_hot, atoms.pairs.by_second), atoms.pairs.by_first)
        replaced = (one_hot.unsqueeze(2) * counts.unsqueeze(1)).flatten(1) @ empty.flatten(0, 1)
        radial, angular = segment_sum(rows.unsqueeze(2) * embedded.unsqueeze(1), atoms.pairs.by_first).split([1, 3], 1)
        moments = torch.cat([radial + (one_hot @ all_empty - replaced).unsqueeze(1), angular], 1) / sum(self.sel)
        return (moments.mT @ moments[..., :_AXES]).flatten(1)

    def _normalise(self, species: Tensor, vectors: Tensor, pairs: Pairs) -> None:
        """Sets davg and dstd, so that an element's radial column has zero mean and all have unit spread.

        An element that has its statistics already keeps them.
        """
        central, neighboring = pairs._at_both_ends(species)
        rows = self._rows(central, neighboring, vectors)
        for kind in species.unique().tolist():
            if (self.dstd[kind] != 1).any():
                continue
            own = rows[central == kind]
            n_slots = max(int((species == kind).sum()) * sum(self.sel), len(own))
            mean, squares = own[:, 0].sum() / n_slots, own.square().sum(0) / n_slots
            self.davg[kind, 0, 0] = mean
            self.dstd[kind, 0, 0] = (squares[0] - mean**2).clamp(min=_LEAST_SPREAD**2).sqrt()
            self.dstd[kind, 0, 1:] = squares[1:].mean().clamp(min=_LEAST_SPREAD**2).sqrt()

    def _architecture_with(self, added: list[int]) -> dict[str, Any]:
        # Empty slots for the new elements would change every atom's descriptor.
        return super()._architecture_with(added) | {"sel": self.sel + [0] * len(added)}

    def _copy_weights_of(self, narrower: Self) -> None:
        own = self.state_dict()
        for name, values in narrower.state_dict().items():
            if name in own:
                copy_corner(own[name], values)
