"""Tries the tile sizes on this machine, and writes the fastest to a table that the build takes as KMLIP_TILES.

It changes one size at a time, and keeps a change only where every result keeps its bits and the gain repeats.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from harness import measure
from harness.results import markdown_table
from kmlip._base.storage import write_whole
from tuning.workloads import Call, workloads_of

_FORMAT, _VERSION = "kmlip-tiles", 1
_CHOICES = Path(__file__).parents[1] / "backends/tile_choices.json"
_LEAST_GAIN = 1.03
_N_ROUNDS = 3
_MS_PER_TIMING = 60


def choices_for(device: torch.device) -> dict[str, list[int]]:
    choices: dict[str, list[int]] = json.loads(_CHOICES.read_text())["host" if device.type == "cpu" else "device"]
    return choices


def exchange(device: torch.device, name: str, size: int | None = None) -> int:
    return int(torch.ops.kmlip._exchange_tile_size(device, name, size))


def best_of(current: int, choices: Sequence[int], time_with: Callable[[int], float]) -> tuple[int, float]:
    """Returns the size to keep and its speed-up. Each round times every size, so that drift favours none of them."""
    rounds = [{size: time_with(size) for size in choices} for _ in range(_N_ROUNDS)]
    gains = {size: [times[current] / times[size] for times in rounds] for size in choices}
    best = max(choices, key=lambda size: min(gains[size]))
    return (best, statistics.median(gains[best])) if min(gains[best]) >= _LEAST_GAIN else (current, 1.0)


def tune(device: torch.device, name: str, choices: Sequence[int], calls: Sequence[Call]) -> tuple[int, float]:
    current, expected = exchange(device, name), [call() for call in calls]
    for size in choices:
        exchange(device, name, size)
        for call, right in zip(calls, expected, strict=True):
            if not all(map(torch.equal, call(), right)):
                raise RuntimeError(f"{name} = {size} changes a result, which is a fault in kmlip")
    del expected

    def time_with(size: int) -> float:
        exchange(device, name, size)
        return statistics.geometric_mean(measure.time_of(call, device, _MS_PER_TIMING).median_ms for call in calls)

    best, gain = best_of(current, choices, time_with)
    exchange(device, name, best)
    return best, gain


def table_in(path: Path) -> dict[str, Any]:
    """Loads the table if it exists, so that its entries for other libraries are kept, or starts an empty one."""
    if not path.exists():
        return {"format": _FORMAT, "version": _VERSION, "libraries": {}}
    table = json.loads(path.read_bytes())
    if not isinstance(table, dict) or (table.get("format"), table.get("version")) != (_FORMAT, _VERSION):
        raise ValueError(f"it is not a table of tile sizes in format {_VERSION}")
    return {"libraries": {}, **table}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path, help="the JSON file to write or to add to")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default the CPU, and the GPU if kmlip has one")
    options = parser.parse_args(arguments)
    gpu_library = measure.gpu_library()
    libraries = {"cpu": "host", **({"cuda": gpu_library} if gpu_library else {})}
    if options.device and options.device not in libraries:
        parser.error("--device cuda needs a GPU, and kmlip built for it")
    try:
        table = table_in(options.table)
        tempfile.TemporaryFile(dir=options.table.parent).close()
    except (OSError, ValueError) as error:
        parser.error(f"cannot write to {options.table}: {error}")

    for device in map(torch.device, [options.device] if options.device else libraries):
        rows = []
        for name, choices in choices_for(device).items():
            print(f"{device}: {name}", end=" ", file=sys.stderr, flush=True)
            built = exchange(device, name)
            best, gain = tune(device, name, choices, workloads_of(name.split("_")[0], device))
            print(f"{best}, {gain:.2f}×", file=sys.stderr)
            rows.append((name, built, best, gain))
        print(measure.device_name(device), markdown_table(["size", "built", "chosen", "gain"], rows), sep="\n\n")
        sizes = {name: chosen for name, _, chosen, _ in rows}
        table["libraries"][libraries[device.type]] = {"hardware": measure.device_name(device), "sizes": sizes}
        write_whole(options.table, f"{json.dumps(table, indent=2)}\n".encode())
    print(f"\nBuild kmlip again with KMLIP_TILES={options.table.absolute()}")


if __name__ == "__main__":
    main()
