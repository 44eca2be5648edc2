"""Stand-ins for two functions of DeePMD-kit's PyTorch back end, with their signatures."""

from typing import cast

import torch
from deepmd.pt.model.descriptor.env_mat import prod_env_mat as their_matrix
from deepmd.pt.utils.nlist import extend_input_and_build_neighbor_list as their_search
from deepmd.pt.utils.region import normalize_coord
from torch import Tensor

from kmlip._base.library import ops
from kmlip._ops.env_mat import env_mat

_BEYOND_ROUNDING = 1 + 1e-4


@torch.no_grad()
def _within(rcut: float, extended: Tensor, nlist: Tensor) -> Tensor:
    """DeePMD-kit keeps a neighbour at exactly the cutoff, as its own arithmetic rounds the distance, and attention
    counts that neighbour. So the search reaches a little further, and this drops what DeePMD-kit would."""
    neighbors = extended.gather(1, nlist.clamp(min=0).flatten(1).unsqueeze(2).expand(-1, -1, 3))
    vectors = neighbors.view(*nlist.shape, 3) - extended[:, : nlist.shape[1], None]
    return nlist.masked_fill(torch.linalg.norm(vectors, dim=-1) > rcut, -1)


def _search(
    coord: Tensor,
    atype: Tensor,
    rcut: float,
    sel: list[int] | int,
    mixed_types: bool = False,
    box: Tensor | None = None,
    cap_neighbors: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The positions, types and original atom indices of the atoms and their images, and the neighbour table."""
    if not cap_neighbors or atype.numel() == 0 or coord.element_size() < 4:
        plain = their_search(coord, atype, rcut, sel, mixed_types, box, cap_neighbors)
        return cast(tuple[Tensor, Tensor, Tensor, Tensor], plain)
    n_frames, n_atoms = atype.shape
    positions = coord.reshape(n_frames, n_atoms, 3)
    cell = None if box is None else box.to(coord.device, non_blocking=True).reshape(n_frames, 3, 3)
    positions = positions.clone() if cell is None else normalize_coord(positions, cell)
    sel = [sel] if isinstance(sel, int) else sel
    blocks = [sum(sel)] if mixed_types else sel
    n_types = torch.iinfo(torch.int64).max if mixed_types else len(sel)
    box = None if cell is None else cell.detach()
    table, shifts, status = ops._env_table.default(
        positions.detach(), atype, box, _BEYOND_ROUNDING * rcut, blocks, n_types
    )
    fault, *reaches = torch.cat([status[None], shifts.abs().flatten(1, 2).amax(1).amax(0)]).tolist()
    if fault:
        # The same search with a check raises the fault, and names its culprit.
        env_mat(positions, atype, cell, rcut=_BEYOND_ROUNDING * rcut, rcut_smth=0, sel=sum(sel) if mixed_types else sel)
    owners = torch.arange(n_atoms, device=coord.device)
    if cell is None:
        return positions, atype.clone(), owners.repeat(n_frames, 1), _within(rcut, positions, table)

    # A negative step wraps round to the end of its axis, so the home cell comes first.
    steps = [torch.arange(-reach, reach + 1, device="cpu").roll(-reach) for reach in reaches]
    images = torch.cartesian_prod(*steps).to(cell.dtype).to(cell.device, non_blocking=True)
    image_of = torch.zeros_like(table)
    for axis, along in enumerate(steps):
        image_of = image_of * len(along) + shifts[..., axis] % len(along)
    extended = (positions.unsqueeze(1) + torch.einsum("ia,fab->fib", images, cell).unsqueeze(2)).flatten(1, 2)
    nlist = _within(rcut, extended, table + n_atoms * image_of)
    return extended, atype.repeat(1, len(images)), owners.repeat(n_frames, len(images)), nlist


def _matrix(
    extended_coord: Tensor,
    nlist: Tensor,
    atype: Tensor,
    mean: Tensor,
    stddev: Tensor,
    rcut: float,
    rcut_smth: float,
    radial_only: bool = False,
    protection: float = 0.0,
    use_exp_switch: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The environment matrix, the vectors to the neighbours, and the values of the switching function."""
    if radial_only or use_exp_switch or nlist.numel() == 0 or extended_coord.element_size() < 4:
        options = (radial_only, protection, use_exp_switch)
        plain = their_matrix(extended_coord, nlist, atype, mean, stddev, rcut, rcut_smth, *options)
        return cast(tuple[Tensor, Tensor, Tensor], plain)
    positions = extended_coord.reshape(len(nlist), -1, 3)
    terms = (mean.to(positions.dtype), stddev.to(positions.dtype), rcut, rcut_smth, protection)
    results = ops.env_mat_of_table.default(positions, None, None, True, len(mean), False, nlist.long(), atype, *terms)
    em, rij, _, switches = results
    return em.to(torch.promote_types(em.dtype, mean.dtype)), rij, switches.unsqueeze(3)


# TorchScript compiles what this hook returns.
vars(_search)["__prepare_scriptable__"] = lambda: their_search
vars(_matrix)["__prepare_scriptable__"] = lambda: their_matrix

OURS = {their_search.__name__: _search, their_matrix.__name__: _matrix}
THEIRS = {function.__name__: function for function in (their_search, their_matrix)}
