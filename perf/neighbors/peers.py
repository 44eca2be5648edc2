"""The installed neighbour libraries, each called in its fastest form. They take one system at a time, in float64."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from neighbors.workloads import CUTOFF, Structures

Search = Callable[
    [int], Sequence[Any]
]  # Searches one system. Returns the indices, in one array or two, then the shifts.


class Peer(NamedTuple):
    name: str
    search: Search
    starts: list[int]  # The first atom of each system.

    def search_all(self) -> None:
        for system in range(len(self.starts)):
            self.search(system)

    def rows_of(self) -> Callable[[int], Tensor]:
        found: dict[int, Tensor] = {}

        def rows(atom: int) -> Tensor:
            system = sum(start <= atom for start in self.starts) - 1
            if system not in found:
                found[system] = torch.column_stack([torch.as_tensor(array).long() for array in self.search(system)])
                found[system][:, :2] += self.starts[system]
            return found[system][found[system][:, 0] == atom, 1:]

        return rows


def installed_peers(structures: Structures) -> Iterator[Peer]:
    sizes = structures.sizes or (len(structures.positions),)
    starts = [0, *torch.tensor(sizes).cumsum(0).tolist()][:-1]
    frames = structures.positions.split(list(sizes))
    periodic = structures.cell is not None
    cells = (
        (frames[0].new_zeros(3, 3) if structures.cell is None else structures.cell).expand(len(sizes), 3, 3).unbind()
    )

    if find_spec("vesin") is not None:
        from vesin import NeighborList

        calculator = NeighborList(cutoff=CUTOFF, full_list=True, n_threads=torch.get_num_threads())
        yield Peer("vesin", lambda k: calculator.compute(frames[k], cells[k], periodic, "PS", copy=False), starts)

    if find_spec("matscipy") is not None and frames[0].is_cpu:
        from matscipy.neighbours import neighbour_list

        arguments = [
            {"positions": frame.numpy(), "cell": cell.numpy() if periodic else None, "pbc": [periodic] * 3}
            for frame, cell in zip(frames, cells, strict=True)
        ]
        yield Peer("matscipy", lambda system: neighbour_list("ijS", cutoff=CUTOFF, **arguments[system]), starts)
