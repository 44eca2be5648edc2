"""Compiles a trained HIP-NN, with its search and its forces, into a package that a C++ program runs with no Python.

The package takes numbers (atoms,), positions (atoms, 3), cell (3, 3) and pbc (3,), for any number of atoms. It gives
the energy (1,) and the forces. examples/hosts/torch shows its use.
"""

import argparse
import io
from pathlib import Path

import torch
from torch import Tensor
from torch._inductor import aoti_compile_and_package
from torch.fx.experimental.proxy_tensor import make_fx

import kmlip
from kmlip._base.storage import write_whole
from kmlip._command import ending_in_a_message
from kmlip._command.options import device_of

# Tracing assumes that equal sizes are always equal, so this number of atoms must differ from every layer's width.
_TRACED_ATOMS = 211


def export(model: kmlip.nn.Hipnn, path: Path) -> None:
    like = next(model.requires_grad_(False).parameters())

    @torch.no_grad()
    def predict(numbers: Tensor, positions: Tensor, cell: Tensor, pbc: Tensor) -> tuple[Tensor, Tensor]:
        pairs = kmlip.neighbor_list(positions, model.cutoff, cell[None], pbc[None], species=numbers)
        prediction = model(numbers, positions, cell, pairs=pairs)
        return prediction.energy, prediction.forces

    numbers = model.elements[:1].repeat(_TRACED_ATOMS)
    box = 30 * torch.eye(3).to(like), torch.ones(3, dtype=torch.bool, device=like.device)
    example = (numbers, 30 * torch.rand(_TRACED_ATOMS, 3).to(like), *box)
    # The forces are traced first, since torch.export does not follow autograd.grad.
    traced = make_fx(predict, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*example)
    atoms = {0: torch.export.Dim("atoms", max=2**31 - 1)}
    program = torch.export.export(traced, example, dynamic_shapes=(atoms, atoms, None, None))
    facts = {"dtype": str(like.dtype).removeprefix("torch."), "device": like.device.type}
    package = io.BytesIO()
    aoti_compile_and_package(program, package_path=package, inductor_configs={"aot_inductor.metadata": facts})
    write_whole(path, package.getbuffer())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="what `kmlip train` or Hipnn.save wrote")
    parser.add_argument("package", type=Path, help="the .pt2 file to write")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the GPU, where kmlip can use one")
    options = parser.parse_args(arguments)
    if options.package.suffix != ".pt2" or not options.package.parent.is_dir():
        parser.error(f"the package must be a .pt2 file in a folder that exists; got {options.package}")
    with ending_in_a_message(parser):
        model = kmlip.nn.Hipnn.load(options.model).to(device_of(options.device))
        export(model, options.package)
    print(f"Saved {options.package}")


if __name__ == "__main__":
    main()
