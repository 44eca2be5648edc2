"""Trains an ANI potential: this is `kmlip train --model ani`, with all of its options. From Python, the same is

data = kmlip.data.read("train.xyz")
model = kmlip.nn.Ani(data.elements)
kmlip.train.fit(model, data, output="run")
"""

import sys

from kmlip import _command
from kmlip.nn import Ani

__all__ = ["Ani", "main"]


def main(arguments: list[str] | None = None) -> None:
    _command.main(["train", "--model=ani", *(sys.argv[1:] if arguments is None else arguments)])


if __name__ == "__main__":
    main()
