"""Trains DeepPot-SE: this is `kmlip train --model deep-pot`, with all of its options. From Python, the same is

data = kmlip.data.read("train.xyz")
model = kmlip.nn.DeepPot(data.elements)
kmlip.train.fit(model, data, output="run")
"""

import sys

from kmlip import _command
from kmlip.nn import DeepPot

__all__ = ["DeepPot", "main"]


def main(arguments: list[str] | None = None) -> None:
    _command.main(["train", "--model=deep-pot", *(sys.argv[1:] if arguments is None else arguments)])


if __name__ == "__main__":
    main()
