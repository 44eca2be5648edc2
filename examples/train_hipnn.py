"""Trains HIP-NN: this is `kmlip train --model hipnn`, with all of its options. From Python, the same is

data = kmlip.data.read("train.xyz")
model = kmlip.nn.Hipnn(data.elements, cutoff=5.0, n_features=64, n_sensitivities=10, tensor_order=2)
kmlip.train.fit(model, data, output="run")
"""

import sys

from kmlip import _command


def main(arguments: list[str] | None = None) -> None:
    _command.main(["train", "--model=hipnn", *(sys.argv[1:] if arguments is None else arguments)])


if __name__ == "__main__":
    main()
