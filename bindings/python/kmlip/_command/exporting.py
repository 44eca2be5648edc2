"""Writes a model as the safetensors file that kmlip.Potential and C++ programs run, on any backend."""

import argparse
from pathlib import Path

import kmlip


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("output", type=Path, metavar="OUT.safetensors")
    add("--overwrite", action="store_true", help="replace that file if it exists")


def run(options: argparse.Namespace) -> None:
    if options.output.is_file() and options.output.samefile(options.model):
        raise ValueError(f"{options.output} is the model itself, which could then no longer be trained")
    if options.output.is_file() and not options.overwrite:
        raise ValueError(f"{options.output} exists; add --overwrite to replace it")
    potential = kmlip.Potential(options.model)
    potential.save(options.output)
    print(f"Saved {options.output}: elements {potential.elements}, cutoff {potential.cutoff} {potential.length_unit}")
