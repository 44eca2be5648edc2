"""Trains one HIP-NN with kmlip and with hippynn, from the same weights and batches, and compares time and error.

kmlip then trains again, for as many steps as fit in the time that hippynn took. It needs a FILE, whose
frames have one size and are all open or all periodic.
"""

import argparse
import time
from collections.abc import Sequence
from importlib.util import find_spec

from torch.optim import Adam

import train_hipnn
from common.frames import DataError, Frame, Predict
from common.options import count, frames_of, settings_of
from common.training import Settings, adam_for, evaluate, training_steps

_WARM_UP_STEPS = 5


def timed_run(
    side: str, options: argparse.Namespace, frames: tuple[Sequence[Frame], Sequence[Frame]], settings: Settings
) -> float:
    from common.hippynn_twin import hippynn_twin

    def fresh() -> tuple[Predict, Adam]:
        model = train_hipnn.make_model(options, frames[0], settings)
        if side == "hippynn":
            predict, parameters = hippynn_twin(model, options)
            return predict, adam_for(parameters)
        return train_hipnn.predictor_of(model), adam_for(model.parameters())

    settings = settings._replace(captured_cutoff=None) if side == "hippynn" else settings
    # A few steps come first, so that compilation is not timed.
    list(training_steps(*fresh(), frames[0], settings._replace(steps=_WARM_UP_STEPS)))
    predict, optimizer = fresh()
    start = time.perf_counter()
    *_, (loss, _) = training_steps(predict, optimizer, frames[0], settings)
    loss.item()
    seconds = time.perf_counter() - start
    errors = evaluate(predict, frames[1], settings)
    print(f"{side:8} {settings.seed:4} {settings.steps:7} {seconds:8.1f} {errors}", flush=True)
    return seconds


def main(arguments: list[str] | None = None) -> None:
    parser = train_hipnn.make_parser(__doc__, saves=False)
    parser.add_argument("--seeds", type=count, default=3, metavar="N", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if not options.files:
        parser.error("give a FILE whose frames have one size")
    if find_spec("hippynn") is None:
        parser.error("the comparison needs hippynn: pip install hippynn")
    import hippynn

    hippynn.settings.WARN_LOW_DISTANCES = False
    try:
        frames = frames_of(options)
        kinds = {(len(frame.numbers), *frame.pbc.tolist()) for part in frames for frame in part}
        if len(kinds) > 1 or len(set(kinds.pop()[1:])) > 1:
            raise DataError("the frames must have one size, and be all open or all fully periodic")
        print(f"{'':8} {'seed':>4} {'steps':>7} {'seconds':>8} {'test RMSE':>32}")
        for seed in range(options.seed, options.seed + options.seeds):
            settings = settings_of(options)._replace(seed=seed)
            theirs, ours = (timed_run(side, options, frames, settings) for side in ("hippynn", "kmlip"))
            timed_run("kmlip", options, frames, settings._replace(steps=max(int(settings.steps * theirs / ours), 1)))
    except DataError as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")


if __name__ == "__main__":
    main()
